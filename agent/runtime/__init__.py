"""What keeps slow or failing work from harming the daemon: threads, child programs, isolation."""
