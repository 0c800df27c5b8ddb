"""The sources of figures other than the jobs' cgroups: one interface, and one list."""
