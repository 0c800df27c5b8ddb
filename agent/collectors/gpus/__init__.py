"""Reads the GPUs, in a child process. It knows processes and their cgroups, but nothing of jobs."""
