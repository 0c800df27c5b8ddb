"""The daemon's budget of open files."""

import resource

from agent.cgroups.files import COUNTERS, LIMITS

MAX_DESCRIPTORS = 65536
RESERVED = 256  # for clients and all else; the rest are for open cgroup files and pidfds


def raise_limit() -> int:
    """Raise the limit as far as is allowed and of use. Returns how many files may be kept open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MAX_DESCRIPTORS)), hard))
    return budget(hard)


def budget(limit: int) -> int:
    return min(limit, MAX_DESCRIPTORS) - RESERVED


def wanted(steps: int, jobs: int) -> int:
    """How many files ticks would keep open, on cgroup v2 with no huge pages."""
    return (steps + jobs) * (len(COUNTERS) + len(LIMITS)) + jobs
