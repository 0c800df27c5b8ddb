"""Runs the collectors and makes the `Snapshot`. Queries and diagnosis are functions of one."""
