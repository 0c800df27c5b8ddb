"""Many nodes at once: Slurm's files and forwarding trees, fan-out, and node choice."""
