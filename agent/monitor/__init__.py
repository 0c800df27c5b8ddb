"""Runs the tracker and the collectors, and makes the snapshot that every answer comes from."""
