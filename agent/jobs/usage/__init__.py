"""From the counters of cgroups to the records of jobs and steps."""
