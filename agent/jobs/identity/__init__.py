"""Whose a job is, what it is called, and what it was given."""
