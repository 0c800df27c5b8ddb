"""The GPUs: reads them in a child process, checks their health, and gives their use to jobs."""
