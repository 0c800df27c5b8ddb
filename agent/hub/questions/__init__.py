"""What the hub is asked. Each question reads jobs only through a `View`."""
