"""Text and numbers as people and other programs write them: units, hostlists, times and lines."""
