"""The sets of CPUs and of GPUs that scontrol prints."""

from agent.node.cpus import parse_cpu_list

# Slurm prints a set into a buffer of 128 bytes, and cuts a longer one short without a sign. By
# 25.05.8 it no longer does that to CPUs.
_CUT_LENGTH = 127


def parse_bitmap(text: str) -> frozenset[int] | None:
    """The numbers of ``0-3,8``. None if there are none, or they may be cut short."""
    try:
        return None if len(text) == _CUT_LENGTH else parse_cpu_list(text) or None
    except ValueError:
        return None
