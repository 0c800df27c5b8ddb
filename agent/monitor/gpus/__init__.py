"""Runs the GPUs' reader while it is needed, and keeps what it finds."""
