"""The daemon's routes, who may see what, the metrics port, and the relay to the hub."""
