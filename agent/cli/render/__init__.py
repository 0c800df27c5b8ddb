"""Tables, drawings and progress bars for a terminal."""
