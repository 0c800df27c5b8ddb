"""The daemon's side of the hub: the connection, and the upload of the history."""
