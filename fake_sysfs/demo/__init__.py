"""`make run`: the daemon on a bundled node that moves, and a hub with jobs from the lab."""
