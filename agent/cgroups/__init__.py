"""Cgroups: their mounts, files and paths, and how they come and go. Nothing here knows of jobs."""
