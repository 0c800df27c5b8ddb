"""Divides the meter's energy between the jobs, one tick at a time. What is left is the idle part.

A job that has had the node alone gets all of it. Any other gets the energy of its own GPUs, and of
the rest the share that its CPUs are of the node's.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agent.jobs.identity.allocation import Allocation
from agent.jobs.snapshot import LiveJob
from agent.records import JobRecord


class Metered(NamedTuple):
    """What the node drew since the last tick."""

    joules: float
    source: str
    has_gpus: bool
    gpu_watts_by_job: Mapping[str, float] | None  # None if the GPUs were not being read
    cpus: int  # that are online; 0 if that is not known


@dataclass(slots=True)
class JobEnergy:
    joules: float = 0.0
    seconds: float = 0.0  # that `joules` covers
    source: str | None = None
    has_shared: bool = False
    held: Allocation | None = None  # None while it holds no part of the node
    has_gpus: bool = False
    has_tasks: bool = True
    # Since the last tick:
    held_seconds: float = 0.0
    held_cpu_seconds: float | None = 0.0
    # As of the last tick:
    gpu_watts: float = 0.0
    # These two are known only if it was there for all of that tick.
    watts_alone: float | None = None
    watts_shared: float | None = None


@dataclass
class Shares:
    ticked_at: float
    jobs: dict[str, JobEnergy] = field(default_factory=dict)
    metered_joules: float = 0.0
    idle_joules: float = 0.0
    _given_joules: float = 0.0
    _ended: list[JobEnergy] = field(default_factory=list)  # since the last tick
    _counted_to: float = 0.0

    def follow(self, jobs: Sequence[LiveJob], now: float) -> None:
        self._pass_time(now)
        self.jobs = {job.key: self.jobs.get(job.key) or JobEnergy() for job in jobs}
        is_shared = sum(job.held is not None for job in jobs) > 1
        for job in jobs:
            own = self.jobs[job.key]
            own.held, own.has_tasks = job.held, job.has_tasks is not False
            if job.held:
                own.has_shared |= is_shared
                own.has_gpus = bool(job.held.gpu_ids)

    def restore(self, last: JobRecord) -> None:
        """Add what the agent's previous run had counted."""
        own = self.jobs.setdefault(last.job_key, JobEnergy())
        own.joules += last.energy_joules or 0
        own.seconds += last.energy_seen_seconds or 0
        own.source = own.source or last.energy_source
        own.has_shared |= last.energy_basis != "measured"

    def end(self, key: str, now: float) -> JobEnergy | None:
        """The meter is read only on ticks, so a job's last seconds count at its last power."""
        self._pass_time(now)
        if (own := self.jobs.pop(key, None)) is None:
            return None
        if (watts := own.watts_shared if own.has_shared else own.watts_alone) is not None:
            self._give(own, watts * own.held_seconds)
            self._ended.append(own)
        return own

    def tick(self, metered: Metered | None, now: float) -> None:
        self._pass_time(now)
        seconds, self.ticked_at = now - self.ticked_at, now
        for own in self.jobs.values():
            own.watts_alone = own.watts_shared = None
        if metered and seconds > 0:
            self._divide(metered, seconds)
        for own in self.jobs.values():
            own.held_seconds, own.held_cpu_seconds = 0.0, 0.0
        self._ended.clear()

    def _divide(self, metered: Metered, seconds: float) -> None:
        for key, own in self.jobs.items():
            last = 0.0 if own.held else own.gpu_watts  # its GPUs are no longer read
            own.gpu_watts = (metered.gpu_watts_by_job or {}).get(key, last)
        share_of = _sharing(metered, [*self.jobs.values(), *self._ended], seconds)
        for own in self.jobs.values():
            if not own.held_seconds or (own.has_gpus and not metered.has_gpus):
                continue
            alone, shared = metered.joules * own.held_seconds / seconds, share_of(own)
            if (joules := shared if own.has_shared else alone) is not None:
                self._give(own, joules)
                own.source = metered.source
            if math.isclose(own.held_seconds, seconds):
                own.watts_alone, own.watts_shared = alone / seconds, shared and shared / seconds
        self.metered_joules += metered.joules
        # If ended jobs were given too much, the idle part stands still until that is made good.
        self.idle_joules = max(self.idle_joules, self.metered_joules - self._given_joules)

    def _give(self, own: JobEnergy, joules: float) -> None:
        own.joules += joules
        own.seconds += own.held_seconds
        self._given_joules += joules

    def _pass_time(self, now: float) -> None:
        seconds, self._counted_to = now - self._counted_to, now
        for own in self.jobs.values():
            if own.held:
                own.held_seconds += seconds
                if own.held.millicpus is None or own.held_cpu_seconds is None:
                    own.held_cpu_seconds = None
                else:
                    own.held_cpu_seconds += own.held.millicpus / 1000 * seconds


def _sharing(
    metered: Metered, jobs: Sequence[JobEnergy], seconds: float
) -> Callable[[JobEnergy], float | None]:
    """Returns what gives the joules of a job that shares the node."""
    are_gpus_in_use = any(own.held and own.has_gpus and own.has_tasks for own in jobs)
    # The work of a GPU that was not read must not be charged to its job's neighbours.
    is_known = not (metered.has_gpus and are_gpus_in_use and metered.gpu_watts_by_job is None)
    of_gpus = sum(own.gpu_watts * own.held_seconds for own in jobs) * metered.has_gpus
    rest = max(0.0, metered.joules - of_gpus)
    gpu_scale = (metered.joules - rest) / of_gpus if of_gpus else 0  # two meters can disagree
    cpu_seconds = max(metered.cpus * seconds, sum(own.held_cpu_seconds or 0 for own in jobs))

    def share_of(own: JobEnergy) -> float | None:
        if own.held_cpu_seconds is None or not (is_known and metered.cpus):
            return None
        of_own_gpus = gpu_scale * own.gpu_watts * own.held_seconds
        return of_own_gpus + rest * own.held_cpu_seconds / cpu_seconds

    return share_of
