"""What a scheduler's accounting knows of a job, and how that completes the job's runs."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import asdict, replace

from agent.formats import hostlist
from agent.records import JobRecord, Run
from agent.runs.figures import MAX_PAUSE_SECONDS, span_of
from agent.runs.ids import array_of
from agent.runs.job_line import JobLine
from agent.runs.periods import Period
from agent.runs.run import OUTCOME_FIELDS

MAX_CONTROLLER_SKEW_SECONDS = 10.0  # between the controller and a node

Wanted = Period | list[str]  # the jobs of a period, or those with these ids


class Details(Struct, frozen=True, kw_only=True):
    """Fields of `job_ended`."""

    array_id: str | None
    het_id: str | None
    name: str | None
    nodes: int | None
    time_limit_seconds: int | None
    state: str | None  # None until it has ended
    exit_code: int | None
    exit_signal: int | None
    account: str | None = None
    partition: str | None = None


class Accounted(Struct, frozen=True, kw_only=True):
    """One attempt of a job, or the tasks of an array that have not started."""

    job: str
    uid: str
    submit_time: float
    start_time: float | None
    end_time: float | None
    tasks: int = 1
    cluster: str | None = None
    hosts: str | None = None  # a hostlist
    details: Details


def with_accounting(
    runs: Sequence[Run], entries: Sequence[Accounted]
) -> tuple[list[Run], Accounted | None]:
    """The runs, each with what its entry adds, and the latest of those entries."""
    of_job = defaultdict(list)
    for entry in entries:
        of_job[entry.job].append(entry)
    found = [entry_of(run.job, span_of(run), of_job[run.job.job]) for run in runs]
    latest = max(filter(None, found), key=lambda entry: entry.submit_time, default=None)
    pairs = zip(runs, found, strict=True)
    return [_completed(run, entry) if entry else run for run, entry in pairs], latest


def entry_of(
    job: JobRecord | JobLine, span: tuple[float, float] | None, entries: Sequence[Accounted]
) -> Accounted | None:
    """The entry with the run's owner and time. An id can come again, or be another cluster's."""
    if job.scheduler != "slurm" or not span:
        return None
    middle = sum(span) / 2

    def distance(entry: Accounted) -> float:
        start = entry.start_time or float("inf")
        return max(0.0, start - middle, middle - (entry.end_time or middle))

    own = (each for each in entries if job.uid in (None, each.uid))
    nearest = min(own, key=distance, default=None)
    return nearest if nearest and distance(nearest) <= MAX_CONTROLLER_SKEW_SECONDS else None


def _completed(run: Run, entry: Accounted) -> Run:
    """Fills the run's unknown fields from sacct. An exit status with no state is replaced."""
    own, told = asdict(run.job), asdict(entry.details)
    if own["state"] or run.running or not told["state"]:
        told = {name: value for name, value in told.items() if name not in OUTCOME_FIELDS}
    new = {
        name: value for name, value in told.items() if name in OUTCOME_FIELDS or own[name] is None
    }
    return replace(run, job=replace(run.job, **new))


def array_size(entry: Accounted, entries: Sequence[Accounted]) -> int:
    """How many tasks the array of `entry` has, by all the `entries` that the array's id gives."""
    tasks = {
        each.details.array_id: each.tasks
        for each in entries
        if each.uid == entry.uid
        and array_of(each.details.array_id or "") == array_of(entry.details.array_id or "")
        and abs(each.submit_time - entry.submit_time) <= MAX_PAUSE_SECONDS
    }
    return sum(tasks.values())


def hosts_of(entry: Accounted) -> list[str]:
    """The nodes that it was given; none if that cannot be read."""
    with suppress(ValueError):
        return hostlist.expand(entry.hosts or "")
    return []
