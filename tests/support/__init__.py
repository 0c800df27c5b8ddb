"""What the tests share: fake nodes, the real command, and other projects' data."""
