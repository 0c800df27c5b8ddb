"""Sums what jobs held and used, by a group such as their user."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from agent.formats.words import UNKNOWN
from agent.runs.counting import Counted
from agent.runs.efficiency import MIN_ENERGY_COVERAGE, percent, wall_seconds
from agent.runs.figures import MAX_PAUSE_SECONDS
from agent.runs.job_line import JobLine
from agent.runs.periods import Hours

Grouping = Literal["user", "account", "partition", "cluster", "program"]


class Group(Struct, frozen=True, kw_only=True):
    """Each sum is over the runs that have that figure, and None if none has."""

    name: str | None
    jobs: int
    runs: int  # one for each node of a job, and again after a requeue
    runs_unfinished: int
    runs_end_missed: int  # those that are over, and count only up to their last reading
    runs_unmeasured: int  # those that lack their CPUs, their time or their use
    runs_unlimited: int  # those with a known need of memory, and no known limit
    cpu_hours_allocated: float | None
    cpu_hours_used: float | None
    cpu_hours_unused: float | None
    cpu_efficiency_percent: float | None
    mem_gib_hours_allocated: float | None
    mem_gib_hours_used: float | None
    mem_efficiency_percent: float | None
    gpu_hours_allocated: float | None
    gpu_hours_used: float | None
    gpu_hours_unused: float | None
    gpu_hours_unmeasured: float | None
    gpu_efficiency_percent: float | None
    runs_gpus_unmeasured: int  # those that held GPUs, and have no figure for their use
    energy_kwh: float | None
    carbon_kg: float | None
    runs_energy_unmeasured: int  # those with no figure, or one of only a part
    runs_energy_apportioned: int  # those whose figure is a share of their node's
    runs_carbon_unknown: int  # those with energy, on a node with no carbon factor


class Selection(NamedTuple):
    """The jobs that are wanted. None is any, and a dash those for which it is not known."""

    user: str | None = None  # a name or a uid
    account: str | None = None
    partition: str | None = None
    cluster: str | None = None

    def has(self, line: JobLine) -> bool:
        return not any(self) or all(
            wanted in (None, name_of(line, by) or UNKNOWN) or (by == "user" and wanted == line.uid)
            for by, wanted in zip(self._fields, self, strict=True)
        )


def name_of(line: JobLine, by: str) -> str | None:
    name: str | None = getattr(line, by)
    return name or (line.uid if by == "user" else None)


def usage_of(jobs: Iterable[Sequence[Counted]], by: Grouping) -> list[Group]:
    """Sums the runs of each job id by group. The most unused CPU-hours come first."""
    return groups_of(sums_of(jobs, by))


def sums_of(jobs: Iterable[Sequence[Counted]], by: Grouping) -> defaultdict[str | None, "Sums"]:
    sums: defaultdict[str | None, Sums] = defaultdict(Sums)
    for runs in jobs:
        for run in runs:
            sums[name_of(run.line, by)].add(run)
        # An id comes again on another cluster, for another owner, and when the counter wraps.
        last_seen: dict[tuple[str | None, ...], float] = {}
        for line in sorted((run.line for run in runs), key=lambda line: line.span):
            name, (start, end) = name_of(line, by), line.span
            before = last_seen.get(job := (name, line.cluster, line.uid), -math.inf)
            sums[name].counts["jobs"] += start - before > MAX_PAUSE_SECONDS
            last_seen[job] = max(before, end)
    return sums


def groups_of(sums: Mapping[str | None, "Sums"]) -> list[Group]:
    return sorted((own.group(name) for name, own in sums.items()), key=_order)


def _order(group: Group) -> tuple[float, str]:
    return 1 if group.cpu_hours_unused is None else -group.cpu_hours_unused, group.name or ""


class Sums:
    """Those of different jobs add up. An amount of hours that no run has is left out."""

    COUNTS = (
        "jobs",
        "runs",
        "unfinished",
        "end_missed",
        "unmeasured",
        "unlimited",
        "gpus_unmeasured",
        "energy_unmeasured",
        "energy_apportioned",
        "carbon_unknown",
    )
    HOURS = (*Hours._fields, "cpu_part", "cpu_whole", "mem_part", "mem_whole")

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.hours: dict[str, float] = defaultdict(float)

    def add(self, run: Counted) -> None:
        assert run.hours
        own, counts, hours = run.hours, self.counts, self.hours
        counts["runs"] += 1
        counts["unfinished"] += not run.has_end
        counts["end_missed"] += run.is_over and run.line.wall_seconds is None
        counts["unmeasured"] += own.cpu_unused is None
        counts["unlimited"] += own.mem_held is None and own.mem_needed is not None
        counts["gpus_unmeasured"] += bool(own.gpu_held) and own.gpu_seen is None
        counts["energy_unmeasured"] += not _has_energy(run.line)
        counts["energy_apportioned"] += run.line.energy_basis == "apportioned"
        counts["carbon_unknown"] += own.energy_kwh is not None and own.carbon_kg is None
        for name, amount in zip(own._fields, own, strict=True):
            if amount is not None:
                hours[name] += amount
        # A share is of the runs that have both of its figures.
        if own.cpu_held is not None and own.cpu_busy is not None:
            hours["cpu_part"] += own.cpu_busy
            hours["cpu_whole"] += own.cpu_held
        if own.mem_held is not None and own.mem_needed is not None:
            hours["mem_part"] += own.mem_needed
            hours["mem_whole"] += own.mem_held

    def group(self, name: str | None) -> Group:
        counts, exact = self.counts, self.hours.get

        def hours(figure: str) -> float | None:
            return rounded(exact(figure))

        held, seen = exact("gpu_held"), exact("gpu_seen", 0)
        return Group(
            name=name,
            jobs=counts["jobs"],
            runs=counts["runs"],
            runs_unfinished=counts["unfinished"],
            runs_end_missed=counts["end_missed"],
            runs_unmeasured=counts["unmeasured"],
            runs_unlimited=counts["unlimited"],
            cpu_hours_allocated=hours("cpu_held"),
            cpu_hours_used=hours("cpu_used"),
            cpu_hours_unused=hours("cpu_unused"),
            cpu_efficiency_percent=percent(exact("cpu_part"), exact("cpu_whole")),
            mem_gib_hours_allocated=hours("mem_held"),
            mem_gib_hours_used=hours("mem_needed"),
            mem_efficiency_percent=percent(exact("mem_part"), exact("mem_whole")),
            gpu_hours_allocated=hours("gpu_held"),
            gpu_hours_used=hours("gpu_used"),
            gpu_hours_unused=hours("gpu_unused"),
            gpu_hours_unmeasured=held and rounded(held - seen),
            gpu_efficiency_percent=percent(seen - exact("gpu_unused", 0), seen),
            runs_gpus_unmeasured=counts["gpus_unmeasured"],
            energy_kwh=hours("energy_kwh"),
            carbon_kg=hours("carbon_kg"),
            runs_energy_unmeasured=counts["energy_unmeasured"],
            runs_energy_apportioned=counts["energy_apportioned"],
            runs_carbon_unknown=counts["carbon_unknown"],
        )


def _has_energy(line: JobLine) -> bool:
    seen, least = line.energy_seen_seconds, MIN_ENERGY_COVERAGE * (wall_seconds(line) or 0)
    return line.energy_joules is not None and (seen is None or seen >= least)


def rounded(hours: float | None) -> float | None:
    return None if hours is None else round(hours, 6) + 0.0  # which makes a 0 of -0.0
