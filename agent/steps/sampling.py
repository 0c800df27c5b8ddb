"""A tick's reading of the running steps' cgroups, within the budget of open files."""

import heapq
from collections.abc import Sequence

from agent.steps.cgroup import Cgroup
from agent.steps.cgroup_files import OF_LIMITS, OF_USAGE
from agent.steps.model import Step

STEPS_IN_A_TURN = 160


def read_steps(steps: Sequence[Step], descriptors: int) -> None:
    """Use changes all the time and limits seldom, so use has the first call on `descriptors`."""
    cgroups = _cgroups_of(steps)
    if files_of(len(steps), len(cgroups)) <= descriptors:
        for cgroup in cgroups:
            cgroup.check_limits()
    else:
        for cgroup in cgroups:
            cgroup.release_limits()
        _read_limits_in_turn(steps)
    for step in steps:
        step.sample()


def files_of(steps: int, cgroups: int) -> int:
    """The most that ticks would keep open. `cgroups` are the steps' and their jobs'."""
    return steps * len(OF_USAGE) + cgroups * len(OF_LIMITS)


def _read_limits_in_turn(steps: Sequence[Step]) -> None:
    """By name, with their jobs': the steps that have waited longest, and any in trouble."""
    waited = {step: step.cgroup.limits_read_at for step in steps if step.cgroup}
    due = heapq.nsmallest(STEPS_IN_A_TURN, waited, key=waited.__getitem__)
    for cgroup in _cgroups_of([*due, *filter(Step.trouble, steps)]):
        cgroup.read_limits()


def _cgroups_of(steps: Sequence[Step]) -> set[Cgroup]:
    return {cgroup for step in steps for cgroup in (step.cgroup, step.job.cgroup) if cgroup}
