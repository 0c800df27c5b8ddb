"""What the runs of a job say about its next submission."""
