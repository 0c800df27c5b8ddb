"""Cluster-wide work: Slurm's config files, forwarding trees, fan-out and node selection."""
