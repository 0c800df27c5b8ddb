"""What is kept of past jobs, and the sums and advice that are made from it."""
