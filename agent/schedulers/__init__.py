"""What is particular to each scheduler: one `Scheduler` record in one file or folder."""
