"""What a report and its advice work out from the runs of a job."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple, TypeVar

from agent.records import JobEnded, Point, Run, StepEnded
from agent.runs.efficiency import Measured, active_seconds, cpus_busy

MAX_PAUSE_SECONDS = 30 * 86400  # between the runs of one submission
MAX_SILENCE_SECONDS = 3600.0  # after this, a run that has no end is taken to be over
IDLE_CPUS = 0.02  # with fewer CPUs and GPUs busy than this, a job does nothing

_FINAL_STATES = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY")
_MIN_INTERVAL_SECONDS = 1.0  # between closer readings, a rate is mostly noise

N = TypeVar("N", int, float)


class Interval(NamedTuple):
    start: float
    end: float
    cpus_busy: float | None
    mem_needed_bytes: int | None
    gpus_busy: float | None = None


def span_of(run: Run) -> tuple[float, float] | None:
    job = run.job
    times = (
        job.start_time,
        job.end_time or job.read_time,
        run.timeline[0].time if run.timeline else None,
    )
    known = sorted([time for time in times if time is not None])
    return (known[0], known[-1]) if known else None


def intervals_of(run: Run) -> list[Interval]:
    """The intervals between the points of the run's timeline."""
    job, points = run.job, list(run.timeline)
    if job.start_time is not None and points and job.start_time < points[0].time:
        points.insert(0, Point(job.start_time, 0.0, None, 0.0, 0.0))
    intervals, first, peak = [], next(iter(points), None), None
    for point in points[1:]:
        assert first
        peak = highest(peak, point.mem_needed_bytes or None)
        if (seconds := point.time - first.time) >= _MIN_INTERVAL_SECONDS:
            cpus = _rate(first.cpu_seconds, point.cpu_seconds, seconds)
            seen = (point.gpu_seen_seconds or 0) - (first.gpu_seen_seconds or 0)
            gpus = _rate(first.gpu_seconds, point.gpu_seconds, seen) if seen > 0 else None
            intervals.append(Interval(first.time, point.time, cpus, peak, gpus))
            first, peak = point, None
    return intervals


def _rate(before: float | None, after: float | None, seconds: float) -> float | None:
    return None if before is None or after is None else max(0.0, after - before) / seconds


def attempts_of(runs: Iterable[Run]) -> list[list[Run]]:
    """The runs with one id, oldest first. Those that overlap are a job's parts on several nodes,
    unless they differ in their owner or their scheduler.
    """
    attempts: list[_Attempt] = []
    current: list[_Attempt] = []
    spans = ((span_of(run) or (0, 0), run) for run in runs)
    for (start, end), run in sorted(spans, key=itemgetter(0)):
        current = [each for each in current if not start > each.until > 0]
        marks = _marks(run.job)
        if (attempt := next((each for each in current if each.may_have(marks)), None)) is None:
            attempts.append(attempt := _Attempt())
            current.append(attempt)
        attempt.add(run, marks, end)
    return [attempt.runs for attempt in attempts]


class _Attempt:
    def __init__(self) -> None:
        self.runs: list[Run] = []
        self.until = 0.0
        self._marks: dict[str, str] = {}

    def may_have(self, marks: dict[str, str]) -> bool:
        return marks.items() <= (marks | self._marks).items()

    def add(self, run: Run, marks: dict[str, str], end: float) -> None:
        self.runs.append(run)
        self.until, self._marks = max(self.until, end), self._marks | marks


def _marks(job: JobEnded) -> dict[str, str]:
    """What tells its job from another with that id. Root may be only the owner of a prologue."""
    values = ("scheduler", job.scheduler), ("uid", job.uid)
    return {name: value for name, value in values if value and value not in ("declared", "0")}


def is_another_job(earlier: Sequence[Run], later: Sequence[Run]) -> bool:
    """Whether two attempts with one id are of different jobs, and not of one that was requeued."""
    jobs = [run.job for run in earlier]
    was_final = any(job.state in _FINAL_STATES for job in jobs)
    is_first_run = any(run.job.request and run.job.request.restarts == 0 for run in later)
    differs = _differ("name", earlier, later) or _differ("uid", earlier, later)
    return (was_final and is_first_run) or differs or is_another_submission(earlier, later)


def is_another_submission(earlier: Sequence[Run], later: Sequence[Run]) -> bool:
    """Whether an id has come again, as when the scheduler's counter wraps."""
    # HTCondor can run each job of a cluster as its slot's own user.
    has_one_owner = later[0].job.scheduler != "htcondor"
    if _differ("scheduler", earlier, later) or (has_one_owner and _differ("uid", earlier, later)):
        return True
    ends = [span[1] for span in map(span_of, earlier) if span]
    starts = [span[0] for span in map(span_of, later) if span]
    return bool(ends and starts) and min(starts) - max(ends) > MAX_PAUSE_SECONDS


def _differ(field: str, earlier: Sequence[Run], later: Sequence[Run]) -> bool:
    before, after = (
        {getattr(run.job, field) for run in runs} - {None, "declared"} for runs in (earlier, later)
    )
    return bool(before and after) and before.isdisjoint(after)


def held_at_once(runs: Sequence[Run], figure: Callable[[JobEnded], float | None]) -> float | None:
    """What one attempt was given. A node that it left and came back to counts once."""
    of_host: dict[str | None, list[tuple[Run, float]]] = defaultdict(list)
    for run in runs:
        if (amount := figure(run.job)) is None:
            return None
        of_host[run.host].append((run, amount))
    return sum(own[0][1] if len(own) == 1 else _peak_held(own) for own in of_host.values())


def _peak_held(amounts: Iterable[tuple[Run, float]]) -> float:
    changes = []
    for run, amount in amounts:
        start, end = span_of(run) or (0, math.inf)
        changes += [(start, False, amount), (end, True, -amount)]
    return max(accumulate(change for *_, change in sorted(changes)))


def cpus_busy_of(records: Sequence[Measured]) -> float | None:
    """The mean busy CPUs of one attempt, which is as long as its longest run."""
    seconds = [active_seconds(record) or 0 for record in records]
    longest, rates = max(seconds), list(map(cpus_busy, records))
    shares = [own / longest if longest else 1 for own in seconds]
    return total(rate and rate * share for rate, share in zip(rates, shares, strict=True))


def total(figures: Iterable[N | None]) -> N | None:
    """The sum, or None if any figure is None."""
    listed: Sequence[N | None] = list(figures)
    return None if None in listed else sum(filter(None, listed))


def known_total(figures: Sequence[N | None]) -> N | None:
    """The sum of those that are known, or None if none is."""
    return sum(filter(None, figures)) if figures.count(None) < len(figures) else None


def highest(first: int | None, second: int | None) -> int | None:
    """The higher figure, or None if both are None."""
    return first if second is None or (first is not None and first > second) else second


def peak_at_once(steps: Iterable[tuple[StepEnded, float]]) -> float:
    """The highest sum of the amounts of steps that ran together. An unknown time may be any."""
    changes = [(0.0, False, 0.0)]
    for step, amount in steps:
        changes += [
            (step.start_time or 0, True, amount),
            (step.end_time or math.inf, False, -amount),
        ]
    return max(accumulate(change for *_, change in sorted(changes)))
