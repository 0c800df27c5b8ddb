"""Each job's programs and threads, read from `/proc` off the event loop and within a budget."""
