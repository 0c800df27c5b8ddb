"""The traffic of the node's shared file systems and networks."""
