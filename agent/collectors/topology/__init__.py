"""The node's sockets, cores and GPUs, from hwloc, sysfs or a file, as one `Topology`."""
