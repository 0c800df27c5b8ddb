"""The jobs and steps on the node: finding them, their life cycle, and their records."""
