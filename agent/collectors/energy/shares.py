"""Divides the meter's energy between the jobs, one tick at a time. What is left is the idle part.

A job that has had the node alone gets all of it. Any other gets the energy of its own GPUs, and of
the rest the share that its CPUs are of the node's.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agent.collectors.energy.stretches import Stretches
from agent.jobs.identity.allocation import Allocation
from agent.jobs.snapshot import LiveJob
from agent.records import JobRecord


class Metered(NamedTuple):
    """What the node drew since the last tick."""

    own_joules: float  # of the meter itself
    latest_watts: float | None  # of a meter that gives power
    added_watts: float  # of the GPUs, if the meter leaves them out
    added_seconds: float  # in which those were read
    source: str
    has_gpus: bool
    gpu_watts_by_job: Mapping[str, float] | None  # None if the GPUs were not being read
    cpus: int  # that are online; 0 if that is not known

    @property
    def joules(self) -> float:
        return self.own_joules + self.added_watts * self.added_seconds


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
    is_settled: bool = False  # it has left the node, and was given its last seconds
    # As of the last tick:
    gpu_watts: float = 0.0
    # These two are known only if it was there for all of that tick.
    watts_alone: float | None = None
    watts_shared: float | None = None

    @property
    def joules_at_last_power(self) -> float | None:
        """What its last seconds count for, since the meter is read only on ticks."""
        watts = self.watts_shared if self.has_shared else self.watts_alone
        return None if watts is None else watts * self.held_seconds

    def hold(self, seconds: float, millicpus: int | None) -> None:
        self.held_seconds += seconds
        if millicpus is None:
            self.held_cpu_seconds = None
        elif self.held_cpu_seconds is None:  # a Prolog declares a job before its cgroup has them
            self.held_cpu_seconds = millicpus / 1000 * self.held_seconds
        else:
            self.held_cpu_seconds += millicpus / 1000 * seconds


@dataclass
class Shares:
    ticked_at: float
    jobs: dict[str, JobEnergy] = field(default_factory=dict)
    metered_joules: float = 0.0
    idle_joules: float = 0.0
    _given_joules: float = 0.0
    _ended: list[JobEnergy] = field(default_factory=list)  # since the last tick
    _counted_to: float = 0.0
    _holders: frozenset[str] | None = None  # the keys of the jobs on the node, once they are known
    _stretches: Stretches = field(default_factory=Stretches)

    def follow(self, jobs: Sequence[LiveJob], now: float) -> None:
        if self._holders is not None:  # the first jobs were found before the meter was first read
            self._pass_time(now)
        self.jobs = {job.key: self.jobs.get(job.key) or JobEnergy() for job in jobs}
        self._set_holders(holders := frozenset(job.key for job in jobs if job.held))
        for job in jobs:
            own = self.jobs[job.key]
            own.held, own.has_tasks = job.held, job.has_tasks is not False
            if job.held:
                own.has_shared |= len(holders) > 1
                own.has_gpus = bool(job.held.gpu_ids)

    def restore(self, last: JobRecord) -> None:
        """Add what the agent's previous run had counted."""
        own = self.jobs.setdefault(last.job_key, JobEnergy())
        own.joules += last.energy_joules or 0
        own.seconds += last.energy_seen_seconds or 0
        own.source = own.source or last.energy_source
        own.has_shared |= last.energy_basis != "measured"

    def end(self, key: str, now: float) -> JobEnergy | None:
        self._pass_time(now)
        if (own := self.jobs.pop(key, None)) is None:
            return None
        self._set_holders(self._holders and self._holders - {key})
        own.held = None
        if (joules := own.joules_at_last_power) is not None:
            self._give(own, joules)
            self._ended.append(own)
        return own

    def tick(self, metered: Metered | None, now: float) -> None:
        self._pass_time(now)
        seconds, self.ticked_at, watts = now - self.ticked_at, now, None
        for own in self.jobs.values():
            if not own.held and (joules := own.joules_at_last_power) is not None:
                self._give(own, joules)
                own.is_settled = True
            own.watts_alone = own.watts_shared = None
        if metered and seconds > 0:
            self._divide(metered, seconds)
            watts = metered.own_joules / seconds
        for own in self.jobs.values():
            own.held_seconds, own.held_cpu_seconds, own.is_settled = 0.0, 0.0, False
        self._stretches = self._stretches.following(watts)
        self._ended.clear()

    def _divide(self, metered: Metered, seconds: float) -> None:
        for key, own in self.jobs.items():
            last = 0.0 if own.held else own.gpu_watts  # its GPUs are no longer read
            own.gpu_watts = (metered.gpu_watts_by_job or {}).get(key, last)
        share_of = _sharing(metered, [*self.jobs.values(), *self._ended], seconds)
        for own in self.jobs.values():
            if own.is_settled or not own.held_seconds or (own.has_gpus and not metered.has_gpus):
                continue
            alone: float | None
            if math.isclose(own.held_seconds, seconds):
                alone, shared = metered.joules, share_of(own, None)
                own.watts_alone, own.watts_shared = alone / seconds, shared and shared / seconds
            else:
                alone = self._in_part(metered, own.held_seconds)
                shared = alone and share_of(own, alone / own.held_seconds)
            if (joules := shared if own.has_shared else alone) is not None:
                self._give(own, joules)
                own.source = metered.source
        self.metered_joules += metered.joules
        # If jobs were given too much, the idle part stands still until that is made good.
        self.idle_joules = max(self.idle_joules, self.metered_joules - self._given_joules)

    def _in_part(self, metered: Metered, seconds: float) -> float | None:
        """What the node drew while a job was there for so many seconds of the tick."""
        joules = self._stretches.joules_in(seconds, metered.own_joules, metered.latest_watts)
        return joules and joules + metered.added_watts * min(seconds, metered.added_seconds)

    def _set_holders(self, keys: frozenset[str] | None) -> None:
        self._stretches.has_changed |= self._holders not in (None, keys)
        self._holders = keys

    def _give(self, own: JobEnergy, joules: float) -> None:
        own.joules += joules
        own.seconds += own.held_seconds
        self._given_joules += joules

    def _pass_time(self, now: float) -> None:
        seconds, self._counted_to = now - self._counted_to, now
        self._stretches.add(seconds, is_idle=self._holders == frozenset())
        for own in self.jobs.values():
            if own.held:
                own.hold(seconds, own.held.millicpus)


def _sharing(
    metered: Metered, jobs: Sequence[JobEnergy], seconds: float
) -> Callable[[JobEnergy, float | None], float | None]:
    """Returns what gives the joules of a job that shares the node.

    That takes the node's watts in the job's part of the tick, or None for the whole tick.
    """
    are_gpus_in_use = any(own.held and own.has_gpus and own.has_tasks for own in jobs)
    # The work of a GPU that was not read must not be charged to its job's neighbours.
    is_known = not (metered.has_gpus and are_gpus_in_use and metered.gpu_watts_by_job is None)
    of_gpus = sum(own.gpu_watts * own.held_seconds for own in jobs) * metered.has_gpus
    gpu_scale = min(1, metered.joules / of_gpus) if of_gpus else 0  # two meters can disagree
    gpu_watts = gpu_scale * sum(own.gpu_watts for own in jobs if own.held)
    without_gpus = metered.own_joules if metered.added_watts else 0.0
    mean_rest = max(without_gpus, metered.joules - of_gpus) / seconds
    cpus = max(metered.cpus, sum(own.held_cpu_seconds or 0 for own in jobs) / seconds)

    def share_of(own: JobEnergy, watts: float | None) -> float | None:
        if own.held_cpu_seconds is None or not (is_known and metered.cpus):
            return None
        rest = mean_rest if watts is None else max(0.0, watts - gpu_watts)
        return gpu_scale * own.gpu_watts * own.held_seconds + rest * own.held_cpu_seconds / cpus

    return share_of
