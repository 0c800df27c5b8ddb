"""Makes the runs that count in a period, from lines that may come in any order and repeated."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from msgspec import Struct

from agent.runs.grouping import grouped
from agent.runs.job_line import JobLine
from agent.runs.periods import Hours, Period, hours_in, nearest
from agent.runs.run import rank

MAX_CLOCK_SKEW_SECONDS = 60.0  # between the nodes of one job

_LINES_AT_ONCE = 20_000
_SHARED_FACTS = ("cluster", "uid", "user", "account", "partition")


class Counted(Struct, array_like=True, gc=False):
    """One run of a job on one node."""

    line: JobLine  # the one that counts
    has_end: bool
    hours: Hours | None  # None if it lies outside the period
    is_over: bool = False  # also if its end will never be written


class _Lines:
    """Those of one run that may yet be needed: the best, and the samples nearest to each edge."""

    def __init__(self, first: JobLine) -> None:
        self.best = first
        self.end: JobLine | None = None
        self.samples: list[JobLine] = []

    def add(self, line: JobLine, edges: Sequence[float]) -> None:
        if rank(line, is_end=line.is_end) > rank(self.best, is_end=self.best.is_end):
            self.best = line
        if line.is_end:
            self.end = line
        elif edges:
            self.samples.append(line)
            if len(self.samples) > 16:
                self.thin_out(edges)

    def thin_out(self, edges: Sequence[float]) -> None:
        self.samples = [each for edge in edges for each in nearest(self.samples, edge) if each]

    def kept(self) -> Iterable[JobLine]:
        return {id(each): each for each in (self.best, self.end, *self.samples) if each}.values()


def jobs_in(lines: Iterable[JobLine], period: Period) -> Iterator[list[Counted]]:
    """For each job id, its runs in the period. No run is given before every line is taken."""
    names: dict[tuple[str | None, str | None], str] = {}  # a short job's lines can lack the user

    def noted(line: JobLine) -> JobLine:
        if line.user and line.uid:
            names[line.cluster, line.uid] = line.user
        return line

    needed = _thinned(map(noted, lines), period.edges)
    by_key = grouped(needed, JobLine, key=lambda line: f"{line.job_key} {line.host}")
    runs = (run for own in by_key for run in _runs_of(own, period))
    for group in grouped(runs, Counted, key=lambda run: run.line.job):
        _share_facts(own := list(group))
        for line in (run.line for run in own):
            line.user = line.user or names.get((line.cluster, line.uid))
        if within := [run for run in own if run.hours]:
            yield within


def _thinned(lines: Iterator[JobLine], edges: Sequence[float]) -> Iterator[JobLine]:
    """Less most of the samples, which need not go to the disk."""
    while batch := list(islice(lines, _LINES_AT_ONCE)):
        runs: dict[object, _Lines] = {}
        for line in batch:
            key = line.job_key, line.host, line.cluster
            (runs.get(key) or runs.setdefault(key, _Lines(line))).add(line, edges)
        for run in runs.values():
            run.thin_out(edges)
            yield from run.kept()


def _runs_of(lines: Iterable[JobLine], period: Period) -> Iterator[Counted]:
    """One, unless two clusters have a host and a key in common. An early line may name none."""
    runs: dict[str | None, _Lines] = {}
    edges = period.edges
    for line in lines:
        (runs.get(line.cluster) or runs.setdefault(line.cluster, _Lines(line))).add(line, edges)
    if len(runs) > 1 and (unnamed := runs.pop(None, None)):
        for line in unnamed.kept():
            next(iter(runs.values())).add(line, edges)
    for run in runs.values():
        if run.end and not run.best.is_end:  # a restarted agent's end can have older figures
            run.best.account = run.best.account or run.end.account
            run.best.partition = run.best.partition or run.end.partition
        yield Counted(
            run.best,
            run.end is not None,
            hours_in(period, run.best, run.samples),
            run.end is not None,
        )


def _share_facts(runs: Sequence[Counted]) -> None:
    """Often only one node of a Slurm job is told its account and its partition."""
    lines = [run.line for run in runs if run.line.scheduler in ("slurm", "declared")]
    for fact in _SHARED_FACTS if len(lines) > 1 else ():
        lacking = [line for line in lines if getattr(line, fact) is None]
        told = [line for line in lines if getattr(line, fact) is not None] if lacking else []
        for line in lacking if told else ():
            values = {getattr(other, fact) for other in told if _are_one_job(line, other)}
            if len(values) == 1:
                setattr(line, fact, values.pop())


def _are_one_job(line: JobLine, other: JobLine) -> bool:
    """Root may be only the owner of a prologue."""
    if (
        len({line.cluster, other.cluster} - {None}) > 1
        or len({line.uid, other.uid} - {None, "0"}) > 1
    ):
        return False
    (start, end), (other_start, other_end) = line.span, other.span
    return max(start, other_start) <= min(end, other_end) + MAX_CLOCK_SKEW_SECONDS
