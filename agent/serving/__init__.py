"""What the daemon and the hub share to answer on a Unix socket."""
