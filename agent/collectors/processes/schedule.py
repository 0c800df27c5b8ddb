"""Which jobs' processes are to be read now, and when the next are due."""

import math
from collections.abc import Sequence
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

from agent.collectors.processes.budget import RESERVE, TIGHT, Budget
from agent.collectors.processes.watched import WatchedJob

LEAD_SECONDS = 1.0  # a job is read so long before a tick, so that its sample is up to date


class Timing(NamedTuple):
    interval: float  # between two readings of a job
    tick_interval: float
    ticked_at: float

    def before_nearest_tick(self, at: float) -> float:
        first = self.ticked_at - min(LEAD_SECONDS, self.tick_interval / 4)
        return first + self.tick_interval * round((at - first) / self.tick_interval)


class Plan(NamedTuple):
    due: list[WatchedJob]
    next_at: float  # infinite if there is no job


def plan(jobs: Sequence[WatchedJob], budget: Budget, timing: Timing, now: float) -> Plan:
    """A job is large if its share of the budget does not pay for all the readings that it wants."""
    is_tight = budget.left(now, TIGHT) < 0
    pauses = [(job, job.wanted_pause(timing.interval, is_tight=is_tight)) for job in jobs]
    share = budget.largest_share((job.cost / (pause or 1) for job, pause in pauses), now)
    small: list[tuple[float, WatchedJob]] = []
    large: list[tuple[float, WatchedJob]] = []
    for job, wanted in pauses:
        at = job.due_at(pause := max(wanted, job.cost / share))
        if pause >= timing.tick_interval and math.isfinite(at):
            at = timing.before_nearest_tick(at)
        (large if pause > wanted else small).append((at, job))

    # Those that are nearly due come along, which saves a wakeup for each.
    soon = now + min(LEAD_SECONDS, timing.interval) / 4
    due, next_at = list[WatchedJob](), math.inf
    for group, kept in ((small, 0.0), (large, RESERVE)):
        group.sort(key=itemgetter(0))
        next_at = min(next_at, max(group[0][0], budget.ready_at(now, kept)) if group else math.inf)
        spent, left = (
            accumulate((job.cost for _, job in group), initial=0.0),
            budget.left(now, kept),
        )
        due += (
            job for (at, job), cost in zip(group, spent, strict=False) if at <= soon and cost < left
        )
    return Plan(due if next_at <= now else [], next_at)
