"""What a program costs, and the table of results."""

import os
import subprocess
import sys
from typing import NamedTuple

from tests.support.running import ENV


class Cost(NamedTuple):
    seconds: float  # of CPU, its children's too
    peak: int  # bytes


# A child starts with its parent's peak of memory, so it is given a small parent.
_PARENT = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0), (os.POSIX_SPAWN_DUP2, 1, 2)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
"""


def cost_of(argv, statuses=(0,)):
    status, seconds, peak = subprocess.check_output(
        [sys.executable, "-S", "-c", _PARENT, *argv], env=ENV
    ).split()
    assert os.waitstatus_to_exitcode(int(status)) in statuses, argv
    return Cost(float(seconds), int(peak))


def best_of(*commands, turns=5, statuses=(0,)):
    """Each one's lowest cost. They take turns, since a shared machine's speed comes and goes."""
    rounds = [[cost_of(argv, statuses) for argv in commands] for _ in range(turns)]
    return [min(costs) for costs in zip(*rounds, strict=True)]


class Report:
    """Prints a row of a Markdown table for each result."""

    def __init__(self):
        self.missed = 0
        print("| Measure | Result | Target | From |\n|---|---|---|---|", flush=True)

    def add(self, measure, value, detail=""):
        self._row(measure, value, "none", True, detail)

    def at_most(self, measure, value, target, detail=""):
        self._row(measure, value, f"at most {target:g}", value <= target, detail)

    def _row(self, measure, value, target, is_met, detail):
        self.missed += not is_met
        print(
            f"| {measure} | {value:.3g} | {target}{'' if is_met else ': **missed**'} | {detail} |",
            flush=True,
        )
