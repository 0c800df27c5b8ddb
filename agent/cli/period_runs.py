"""Gathers the runs of a period from logs or from the daemon, and says what may be missing."""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator

import msgspec

from agent.cli import complain, logs
from agent.cli.period import period_of
from agent.cli.query import ask, ask_pages
from agent.client import Fields
from agent.formats.words import ONLY_YOUR_JOBS, UNKNOWN, counted
from agent.records import Gap
from agent.runs import node_lives
from agent.runs.counting import Counted, jobs_in
from agent.runs.job_line import JobLine
from agent.runs.log_reader import read_lines, time_of
from agent.runs.periods import Period
from agent.runs.usage import Selection

_JOB_EVENTS = (b"job_started", b"job_sample", b"job_ended")
_HOLES_NAMED = 5
_GAPS = {
    "new": "the history began only at {until}",
    "age": "the history no longer has the jobs that ended up to {until}; see history.keep",
    "size": "the history was full, and dropped jobs that ended up to {until}; see history.max_size",
    "replaced": "the history was begun anew at {until}",
    "outage": "the history could not be written from about {since} to {until}",
    "down": "no agent ran from about {since} to {until}",
}

_decode_line = msgspec.json.Decoder(JobLine).decode


class PeriodRuns:
    """`status` is the command's exit status, once `jobs` or `history` has been read to its end."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.status = 0
        self.period = period_of(args)
        self.selection = Selection(args.user, args.account, args.partition, args.cluster)
        self._args = args
        self._nodes = node_lives.NodeLives()

    def jobs(self, *, with_whole_lines: bool = False) -> Iterator[list[Counted]]:
        """The selected runs of each job id."""
        lines = self._from_logs(with_whole_lines) if self._args.files else self._from_daemon()
        unfinished = 0
        for runs in jobs_in(lines, self.period):
            runs = [run for run in runs if self.selection.has(run.line)]
            for run in runs if self._args.files else ():
                run.is_over = run.is_over or self._nodes.is_over(run.line)
            if self._args.ended:
                unfinished += sum(not run.is_over for run in runs)
                runs = [run for run in runs if run.is_over]
            yield runs
        if unfinished and self._args.files:
            complain(f"--ended left out {counted(unfinished, 'run')} with no end so far")

    def history(self, job: str | None = None) -> Iterator[Fields]:
        """The daemon's pages."""
        period, user = self.period, self.selection.user
        since = period.since if period.since in period.edges else None
        edges = ",".join(map(str, period.edges)) or None
        user = None if user == UNKNOWN else user
        problems = set()
        for page in ask_pages(self._args, "history", job=job, user=user, since=since, edges=edges):
            problems.add(page["problem"])
            yield page
        for problem in filter(None, problems):
            self._lacks(problem)
        for gap in msgspec.convert(page["gaps"], list[Gap]):
            self._tell_of(gap)

    def _from_daemon(self) -> Iterator[JobLine]:
        running = ask(self._args, "jobs")  # first, so that a job which ends meanwhile is not lost
        yield from (msgspec.convert(job, JobLine) for job in running["jobs"])
        for page in () if self._args.root else self.history():
            yield from (msgspec.convert(job, JobLine) for job in page["jobs"])
            for job in (*running["jobs"], *page["jobs"]):
                yield from samples_of(job, page)
        if running["filtered"]:
            complain(ONLY_YOUR_JOBS)
        if running["problem"]:
            self._lacks(running["problem"])

    def _from_logs(self, with_whole_lines: bool) -> Iterator[JobLine]:
        nodes = self._nodes

        def parse(text: bytes) -> JobLine:
            line = _decode_line(text)
            line.whole_line = text if with_whole_lines else None
            # A stored line of a job that was only declared can lack `read_time`.
            if line.read_time is None and (not line.is_end or line.start_time is None):
                line.read_time = time_of(line.timestamp)
            nodes.add_time(line.host, line.end_time or line.read_time or 0)
            return line

        parsers: dict[bytes, Callable[[bytes], JobLine | None]] = {
            **dict.fromkeys(_JOB_EVENTS, parse),
            **dict.fromkeys(node_lives.EVENTS, nodes.add_node_line),
        }
        with logs.reading(self._args) as (tally, advance):
            yield from filter(None, read_lines(self._args.files, parsers, tally, advance))
        self.status |= tally.may_lack_jobs
        self._check_logs_cover(self.period)

    def _check_logs_cover(self, period: Period) -> None:
        holes = self._nodes.holes(period) if period.edges else []
        for host, since, until in holes[:_HOLES_NAMED]:
            times = f"from {_date(since)} to {_date(until)}" if since else f"before {_date(until)}"
            self._lacks(f"the logs lack the lines of {host or 'every node'} {times}")
        if len(holes) > _HOLES_NAMED:
            self._lacks(f"the logs have {counted(len(holes) - _HOLES_NAMED, 'more such hole')}")
        if drops := [time for time in self._nodes.drops if time >= period.since]:
            self._lacks(f"an agent dropped starts or ends, first at {_date(min(drops))}")

    def _tell_of(self, gap: Gap) -> None:
        """Reports a gap in the period, or with no period, in what the history should have."""
        period = self.period
        if gap.until < period.since or (gap.since or 0) >= period.until:
            return
        why = _GAPS[gap.cause].format(since=_date(gap.since or 0), until=_date(gap.until))
        if gap.cause == "new" and period.edges:
            complain(why)
        elif period.edges or gap.cause in ("size", "outage", "down"):
            self._lacks(why)

    def _lacks(self, why: str) -> None:
        complain(f"jobs may be missing: {why}")
        self.status = 1


def samples_of(job: Fields, page: Fields) -> Iterable[JobLine]:
    """The job as it was at each of the page's points of its timeline."""
    for point in page["points"].get(job["job_key"], ()):
        sample = {"event": "job_sample", "read_time": point["time"], "complete": False}
        yield msgspec.convert(
            job | point | sample | {"end_time": None, "wall_seconds": None}, JobLine
        )


def _date(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(min(when, 1e11)))
