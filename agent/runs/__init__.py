"""A run is one job on one node. This part makes runs from records, and figures from runs."""
