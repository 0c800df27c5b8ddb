"""The one formula for how much of its CPUs and its memory a job or a step has used."""

from typing import Protocol

from agent.records import UseRecord
from agent.runs.allocations import held_for

MIN_ENERGY_COVERAGE = 0.9  # of a run's time; with less, its energy counts as unmeasured


class Measured(Protocol):
    """The fields of a closing record that its efficiency rests on."""

    @property
    def start_time(self) -> float | None: ...
    @property
    def read_time(self) -> float | None: ...
    @property
    def wall_seconds(self) -> float | None: ...
    @property
    def suspended_seconds(self) -> float | None: ...
    @property
    def millicpus(self) -> float | None: ...
    @property
    def cpu_seconds(self) -> float | None: ...
    @property
    def cpu_efficiency_percent(self) -> float | None: ...
    @property
    def complete(self) -> bool: ...


def percent(part: float | None, whole: float | None) -> float | None:
    return round(100 * part / whole, 1) if part is not None and whole and whole > 0 else None


def cpu_efficiency(
    cpu_seconds: float | None, cpus: float | None, seconds: float | None, suspended: float | None
) -> float | None:
    """The percentage of `cpus` that was busy over `seconds`, of which `suspended` do not count."""
    return percent(cpu_seconds, (_awake(seconds, suspended) or 0) * (cpus or 0))


def mem_efficiency(needed_peak: int | None, allocated: int | None) -> float | None:
    return percent(needed_peak, allocated)


def seconds_between(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None else max(0.0, end - start)


def wall_seconds(record: Measured) -> float | None:
    """Its length. If its end is still to come or was not seen, that is up to its last reading."""
    wall = record.wall_seconds
    return seconds_between(record.start_time, record.read_time) if wall is None else wall


def active_seconds(record: Measured) -> float | None:
    """Its length, less the time for which it was suspended."""
    return _awake(wall_seconds(record), record.suspended_seconds)


def cpus_given(record: Measured | UseRecord) -> float | None:
    """Its present allocation, which may be a fraction of a CPU."""
    return record.millicpus and record.millicpus / 1000


def mean_cpus(record: Measured) -> float | None:
    """How many CPUs it held on average. Only a job has earlier allocations."""
    earlier, seconds = getattr(record, "earlier_allocations", None), wall_seconds(record)
    if not (earlier and seconds):
        return cpus_given(record)
    held = held_for(seconds, "cpus", cpus_given(record), earlier)
    return held and held / seconds


def cpus_busy(record: Measured) -> float | None:
    """How many CPUs it kept busy on average, while it was not suspended."""
    if record.wall_seconds is not None and not record.complete:
        # Its CPU time covers only a part of its length. Its efficiency is that of the same part.
        cpus, share = mean_cpus(record), record.cpu_efficiency_percent
        return cpus * share / 100 if cpus and share is not None else None
    active = active_seconds(record)
    return record.cpu_seconds / active if record.cpu_seconds is not None and active else None


def busy_percent(record: Measured) -> float | None:
    return percent(cpus_busy(record), mean_cpus(record))


def _awake(seconds: float | None, suspended: float | None) -> float | None:
    return None if seconds is None else max(0.0, seconds - (suspended or 0))
