"""Makes the runs that count in a period, from lines that may come in any order and repeated."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from msgspec import Struct

from agent.runs.grouping import grouped
from agent.runs.job_line import JobLine
from agent.runs.periods import Hours, Period, hours_in, nearest
from agent.runs.run import rank

MAX_CLOCK_SKEW_SECONDS = 60.0  # between the nodes of one job

_LINES_AT_ONCE = 20_000
SHARED_FACTS = ("cluster", "uid", "user", "account", "partition")

_Names = dict[tuple[str | None, str | None], str]  # by cluster and uid: a line can lack the user


class Counted(Struct, array_like=True, gc=False):
    """One run of a job on one node."""

    line: JobLine  # the one that counts
    has_end: bool
    hours: Hours | None  # None if it lies outside the period
    is_over: bool = False  # also if its end will never be written


def jobs_in(lines: Iterable[JobLine], period: Period) -> Iterator[list[Counted]]:
    """For each job id, its runs in the period. No run is given before every line is taken."""
    names: _Names = {}
    needed = _thinned(iter(lines), period.edges, names)
    by_key = grouped(needed, JobLine, key=lambda line: f"{line.job_key} {line.host}")
    runs = (_counted(own, period) for group in by_key for own in _by_cluster(group, period))
    for group in grouped(runs, Counted, key=lambda run: run.line.job):
        own = list(group)
        share_facts(run.line for run in own)
        for run in own:
            run.line.user = run.line.user or names.get((run.line.cluster, run.line.uid))
        if within := [run for run in own if run.hours]:
            yield within


def _thinned(lines: Iterator[JobLine], edges: Sequence[float], names: _Names) -> Iterator[JobLine]:
    """Leaves out most samples, which need not go to the disk, and adds users' names to `names`."""
    while True:
        runs: dict[object, list[JobLine]] = defaultdict(list)
        for line in islice(lines, _LINES_AT_ONCE):
            runs[line.job_key, line.host, line.cluster].append(line)
            if line.user and line.uid:
                names[line.cluster, line.uid] = line.user
        if not runs:
            return
        for own in runs.values():
            yield from _needed(own, edges)


def _needed(lines: list[JobLine], edges: Sequence[float]) -> Iterable[JobLine]:
    """Of one run's lines: the one that counts, the last end, and the samples around each edge."""
    kept = [_best(lines), *[line for line in lines if line.is_end][-1:]]
    if edges:
        kept += nearest([line for line in lines if not line.is_end], edges)
    return {id(line): line for line in kept}.values()


def _best(lines: list[JobLine]) -> JobLine:
    rivals = [line for line in lines if line.wall_seconds is not None] or lines
    if len(rivals) == 1:
        return rivals[0]
    return max(rivals, key=lambda line: rank(line, is_end=line.is_end))


def _by_cluster(lines: Iterable[JobLine], period: Period) -> Iterable[list[JobLine]]:
    """The lines of one run, or of several if two clusters have a host and a key in common."""
    runs: dict[str | None, list[JobLine]] = defaultdict(list)
    for line in lines:
        (own := runs[line.cluster]).append(line)
        if len(own) > _LINES_AT_ONCE:
            own[:] = _needed(own, period.edges)
    if len(runs) > 1:  # an early line may name no cluster
        unnamed = runs.pop(None, [])
        next(iter(runs.values())).extend(unnamed)
    return runs.values()


def _counted(lines: list[JobLine], period: Period) -> Counted:
    best, ends = _best(lines), [line for line in lines if line.is_end]
    if ends and not best.is_end:  # a restarted agent's end can have older figures
        best.account = best.account or ends[-1].account
        best.partition = best.partition or ends[-1].partition
    samples = [line for line in lines if not line.is_end]
    return Counted(best, bool(ends), hours_in(period, best, samples), bool(ends))


def share_facts(runs: Iterable[JobLine]) -> None:
    """Copies facts between a job's runs: often only one node is told the account."""
    lines = [line for line in runs if line.scheduler in ("slurm", "declared")]
    for fact in SHARED_FACTS if len(lines) > 1 else ():
        lacking = [line for line in lines if getattr(line, fact) is None]
        told = [line for line in lines if getattr(line, fact) is not None] if lacking else []
        for line in lacking if told else ():
            values = {getattr(other, fact) for other in told if _are_one_job(line, other)}
            if len(values) == 1:
                setattr(line, fact, values.pop())


def _are_one_job(line: JobLine, other: JobLine) -> bool:
    """Whether two runs overlap and agree. Root may be only the owner of a prologue."""
    if (
        len({line.cluster, other.cluster} - {None}) > 1
        or len({line.uid, other.uid} - {None, "0"}) > 1
    ):
        return False
    (start, end), (other_start, other_end) = line.span, other.span
    return max(start, other_start) <= min(end, other_end) + MAX_CLOCK_SKEW_SECONDS
