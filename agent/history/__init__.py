"""The node's own store of past jobs, and of what a restart must know of the running ones."""
