"""The node's jobs and steps. `tracker.py` is the way in, and `snapshot.py` what comes out."""
