"""The daemon: sampling on a schedule, lines out, the socket, and systemd."""
