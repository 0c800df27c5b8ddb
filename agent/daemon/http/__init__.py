"""The HTTP server on the Unix socket and the metrics port, and its routes."""
