"""Gathers the runs of a period from logs or from the daemon, and says what may be missing."""

import argparse
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import msgspec

from agent.cli import complain, logs
from agent.cli.period import period_of
from agent.cli.query import ask, ask_pages
from agent.client import Fields
from agent.errors import NoRouteError
from agent.formats.words import NO_HUB, ONLY_YOUR_JOBS, counted, date_and_time, whose_jobs
from agent.records import Gap, Point
from agent.runs import log_coverage
from agent.runs.counting import Counted, jobs_in
from agent.runs.gaps import describe_gaps
from agent.runs.job_line import JobLine, sample_at
from agent.runs.log_reader import read_lines, time_of
from agent.runs.periods import Period
from agent.runs.usage import Group, Grouping, Selection, usage_of

_JOB_EVENTS = (b"job_started", b"job_sample", b"job_ended")
_HOLES_NAMED = 5

_decode_line = msgspec.json.Decoder(JobLine).decode


class PeriodRuns:
    """`status` is the command's exit status, once `jobs` or `history` has been read to its end."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.status = 0
        self.period = period_of(args)
        self.selection = Selection(args.user, args.account, args.partition, args.cluster)
        self._args = args
        self._nodes = log_coverage.LogCoverage()

    def usage(self, by: Grouping) -> list[Group]:
        """A hub makes the sums itself, with the same code."""
        if not (self._args.files or self._args.root):
            with suppress(NoRouteError):
                return self._from_hub(by)
        return usage_of(self.jobs(), by)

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
        asked, problems = self._parameters(), set()
        asked |= {"job": job, "edges": ",".join(map(str, self.period.edges)) or None}
        for page in ask_pages(self._args, "history", **asked):
            problems.add(page["problem"])
            yield page
        for problem in filter(None, problems):
            self._lacks(problem)
        self._tell_of(page["gaps"])

    def _parameters(self) -> Fields:
        edges = {name: at for name, at in self.period._asdict().items() if math.isfinite(at)}
        return edges | self.selection._asdict()

    def _from_hub(self, by: Grouping) -> list[Group]:
        ended = "yes" if self._args.ended else None
        answer = ask(self._args, "usage", by=by, ended=ended, **self._parameters())
        if answer["problem"]:
            self._lacks(answer["problem"])
        self._tell_of(answer["gaps"])
        if answer["filtered"]:
            complain(whose_jobs(answer))
        return msgspec.convert(answer["groups"], list[Group])

    def _from_daemon(self) -> Iterator[JobLine]:
        running = ask(self._args, "jobs")  # first, so that a job which ends meanwhile is not lost
        yield from (msgspec.convert(job, JobLine) for job in running["jobs"])
        for page in () if self._args.root else self.history():
            yield from (msgspec.convert(job, JobLine) for job in page["jobs"])
            for job in (*running["jobs"], *page["jobs"]):
                yield from samples_of(job, page)
        if running["filtered"]:
            complain(ONLY_YOUR_JOBS)
        if not (running["schedulers"] or running["running"] or self._args.root):
            complain(NO_HUB)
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
            **dict.fromkeys(log_coverage.EVENTS, nodes.add_node_line),
        }
        with logs.reading(self._args) as (tally, advance):
            yield from filter(None, read_lines(self._args.files, parsers, tally, advance))
        self.status |= tally.may_lack_jobs
        self._check_logs_cover(self.period)

    def _check_logs_cover(self, period: Period) -> None:
        holes = self._nodes.holes(period) if period.edges else []
        for host, since, until in holes[:_HOLES_NAMED]:
            times = (
                f"from {date_and_time(since)} to {date_and_time(until)}"
                if since
                else f"before {date_and_time(until)}"
            )
            self._lacks(f"the logs lack the lines of {host or 'every node'} {times}")
        if len(holes) > _HOLES_NAMED:
            self._lacks(f"the logs have {counted(len(holes) - _HOLES_NAMED, 'more such hole')}")
        if drops := [time for time in self._nodes.drops if time >= period.since]:
            self._lacks(f"an agent dropped starts or ends, first at {date_and_time(min(drops))}")

    def _tell_of(self, gaps: object) -> None:
        beginnings, missing = describe_gaps(msgspec.convert(gaps, list[Gap]), self.period)
        for each in beginnings:
            complain(each)
        for why in missing:
            self._lacks(why)

    def _lacks(self, why: str) -> None:
        complain(f"jobs may be missing: {why}")
        self.status = 1


def samples_of(job: Fields, page: Fields) -> Iterable[JobLine]:
    """The job as it was at each of the page's points of its timeline."""
    points = msgspec.convert(page["points"].get(job["job_key"], ()), list[Point])
    line = msgspec.convert(job, JobLine)
    return [sample_at(point, line) for point in points]
