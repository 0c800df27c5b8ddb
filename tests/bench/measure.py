"""What a program costs, and the table of results."""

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
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
"""


def cost_of(argv):
    status, seconds, peak = subprocess.check_output(
        [sys.executable, "-S", "-c", _PARENT, *argv], env=ENV
    ).split()
    assert int(status) == 0, argv
    return Cost(float(seconds), int(peak))


class Report:
    """Prints a row of a Markdown table for each result."""

    def __init__(self):
        self.missed = 0
        print("| Measure | Result | Target | From |\n|---|---|---|---|", flush=True)

    def at_most(self, measure, value, target, detail=""):
        self._row(measure, value, f"at most {target:g}", value <= target, detail)

    def at_least(self, measure, value, target, detail=""):
        self._row(measure, value, f"at least {target:g}", value >= target, detail)

    def _row(self, measure, value, target, is_met, detail):
        self.missed += not is_met
        print(
            f"| {measure} | {value:.3g} | {target}{'' if is_met else ': **missed**'} | {detail} |",
            flush=True,
        )
