"""Divides the meter's energy between the jobs, one tick at a time. What is left is the idle part.

A job that has had the node alone gets all of it. Any other gets the energy of its own GPUs, and of
the rest the share that its CPUs are of the node's.
"""

from collections.abc import Mapping, Sequence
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
    gpu_watts_by_job: Mapping[str, float]
    cpus: int | None


@dataclass(slots=True)
class JobEnergy:
    joules: float = 0.0
    seconds: float = 0.0  # that `joules` covers
    source: str | None = None
    has_shared: bool = False
    held: Allocation | None = None  # None while it holds no part of the node
    has_gpus: bool = False
    # Since the last tick:
    held_seconds: float = 0.0
    held_cpu_seconds: float | None = 0.0
    # As of the last tick:
    watts: float | None = None
    gpu_watts: float = 0.0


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
            own.held = job.held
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
        if own.watts is not None:
            own.joules += own.watts * own.held_seconds
            own.seconds += own.held_seconds
            self._ended.append(own)
        return own

    def tick(self, metered: Metered | None, now: float) -> None:
        self._pass_time(now)
        seconds, self.ticked_at = now - self.ticked_at, now
        for own in self.jobs.values():
            own.watts = None
        if metered and seconds > 0:
            self._divide(metered, seconds)
        for own in self.jobs.values():
            own.held_seconds, own.held_cpu_seconds = 0.0, 0.0
        self._ended.clear()

    def _divide(self, metered: Metered, seconds: float) -> None:
        for key, own in self.jobs.items():
            last = 0.0 if own.held else own.gpu_watts  # its GPUs are no longer read
            own.gpu_watts = metered.gpu_watts_by_job.get(key, last) * metered.has_gpus
        everyone = [*self.jobs.values(), *self._ended]
        of_gpus = sum(own.gpu_watts * own.held_seconds for own in everyone)
        rest = max(0.0, metered.joules - of_gpus)
        gpu_scale = (metered.joules - rest) / of_gpus if of_gpus else 0  # the two meters can differ
        held = sum(own.held_cpu_seconds or 0 for own in everyone)
        cpu_seconds = metered.cpus and max(metered.cpus * seconds, held)
        for own in self.jobs.values():
            if not own.held_seconds or (own.has_gpus and not metered.has_gpus):
                continue
            if not own.has_shared:
                joules = metered.joules * own.held_seconds / seconds
            elif own.held_cpu_seconds is not None and cpu_seconds:
                joules = gpu_scale * own.gpu_watts * own.held_seconds
                joules += rest * own.held_cpu_seconds / cpu_seconds
            else:
                continue
            own.joules += joules
            own.seconds += own.held_seconds
            own.watts, own.source = joules / own.held_seconds, metered.source
        self._given_joules += sum((own.watts or 0) * own.held_seconds for own in everyone)
        self.metered_joules += metered.joules
        # If ended jobs were given too much, the idle part stands still until that is made good.
        self.idle_joules = max(self.idle_joules, self.metered_joules - self._given_joules)

    def _pass_time(self, now: float) -> None:
        seconds, self._counted_to = now - self._counted_to, now
        for own in self.jobs.values():
            if own.held:
                own.held_seconds += seconds
                if own.held.millicpus is None or own.held_cpu_seconds is None:
                    own.held_cpu_seconds = None
                else:
                    own.held_cpu_seconds += own.held.millicpus / 1000 * seconds
