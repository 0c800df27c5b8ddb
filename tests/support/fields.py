"""The fields of a step's record that tests check together."""

CPU = ("cpus", "cpus_source", "cpu_scaling")
MEMORY = ("mem_allocated_bytes", "mem_source", "mem_scaling")
FIGURES = ("cpus", "cpus_source", "mem_allocated_bytes", "mem_source")
