"""Where the daemon's lines go: the log, through a bounded buffer, and the followers."""
