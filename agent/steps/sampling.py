"""A tick's reading of the running steps' cgroups, within the budget of open files."""

import heapq
from collections.abc import Sequence
from operator import attrgetter

from agent.steps.cgroup import Cgroup
from agent.steps.cgroup_files import OF_LIMITS, OF_USAGE
from agent.steps.model import Step

CGROUPS_IN_A_TURN = 256


def read_steps(steps: Sequence[Step], descriptors: int) -> None:
    """Use changes all the time and limits seldom, so use has the first call on `descriptors`."""
    cgroups = {cgroup for step in steps for cgroup in (step.cgroup, step.job.cgroup) if cgroup}
    if files_of(len(steps), len(cgroups)) <= descriptors:
        for cgroup in cgroups:
            cgroup.check_limits()
    else:
        _read_limits_in_turn(cgroups)
    for step in steps:
        step.sample()


def files_of(steps: int, cgroups: int) -> int:
    """The most that ticks would keep open. `cgroups` are the steps' and their jobs'."""
    return steps * len(OF_USAGE) + cgroups * len(OF_LIMITS)


def _read_limits_in_turn(cgroups: set[Cgroup]) -> None:
    """By name: those that have waited longest, and any whose problem may have passed."""
    due = set(heapq.nsmallest(CGROUPS_IN_A_TURN, cgroups, key=attrgetter("limits_read_at")))
    for cgroup in cgroups:
        cgroup.release_limits()
        if cgroup in due or cgroup.reader.problem:
            cgroup.read_limits()
