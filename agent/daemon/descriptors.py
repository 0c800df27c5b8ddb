"""The daemon's budget of open files."""

import resource

from agent.cgroups.files import USAGE

MOST = 65536
RESERVED = 256  # for clients and all else; the rest keep the node's and the steps' files open


def raise_limit() -> int:
    """Raise the limit as far as is allowed and of use. Returns how many files may be kept open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MOST)), hard))
    return budget(hard)


def budget(limit: int) -> int:
    return min(limit, MOST) - RESERVED


def wanted(steps: int, jobs: int) -> int:
    """The most files that ticks would keep open."""
    return (steps + jobs) * len(USAGE)
