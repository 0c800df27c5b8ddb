"""Gives the use of the GPUs to jobs and steps. docs/gpus.md has the rules."""
