"""What exists: turns cgroups and declarations into observations."""
