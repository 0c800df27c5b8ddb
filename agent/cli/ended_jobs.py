"""The records that `jobs --ended` lists; with `--sort`, each has its hours in the period."""

import argparse
from collections.abc import Iterator
from typing import Any

import msgspec

from agent.cli import complain
from agent.cli.period_runs import PeriodRuns, samples_of
from agent.client import Fields
from agent.records import JobEnded, JobRecord
from agent.runs.counting import SHARED_FACTS, Counted
from agent.runs.grouping import sorted_on_disk
from agent.runs.ids import as_written, matches
from agent.runs.job_line import JobLine
from agent.runs.periods import Hours, hours_in
from agent.runs.run import record_of
from agent.runs.unseen_end import close_job
from agent.runs.usage import rounded

_HOURS = {
    "cpu_hours_allocated": "cpu_held",
    "cpu_hours_used": "cpu_used",
    "cpu_hours_unused": "cpu_unused",
    "mem_gib_hours_allocated": "mem_held",
    "gpu_hours_allocated": "gpu_held",
    "gpu_hours_used": "gpu_used",
    "gpu_hours_unused": "gpu_unused",
}


class EndedJobs(PeriodRuns):
    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__(args)
        self.count = 0
        self.last_page: Fields = {"filtered": False}  # of the daemon's answer

    def records(self) -> Iterator[Fields]:
        """The oldest end first."""
        for job, hours in self._of_logs() if self._args.files else self._of_history():
            self.count += 1
            shown = _HOURS.items() if self._args.sort else ()
            yield job | {name: rounded(getattr(hours, figure)) for name, figure in shown}

    def _of_history(self) -> Iterator[tuple[Fields, Hours | None]]:
        for page in self.history(self._args.job):
            self.last_page = page
            for job in page["jobs"]:
                line = msgspec.convert(job, JobLine)
                hours = hours_in(self.period, line, list(samples_of(job, page)))
                if hours:
                    yield {"host": page["host"], **job}, hours

    def _of_logs(self) -> Iterator[tuple[Fields, Hours | None]]:
        ids = self._args.job and set(map(as_written, self._args.job.split(",")))

        def is_wanted(runs: list[Counted]) -> bool:
            """Whether any run has a wanted id: only one node may know a task's array id."""
            return not ids or any((end := self._end(run)) and matches(end, ids) for run in runs)

        wanted = (
            run for runs in filter(is_wanted, self.jobs(with_whole_lines=True)) for run in runs
        )
        keyed = ((f"{run.line.span[1]:032.9f} {run.line.host or ''}", run) for run in wanted)
        for run in sorted_on_disk(keyed, Counted):
            if end := self._end(run):
                yield {"host": run.line.host, **msgspec.to_builtins(end)}, run.hours

    def _end(self, run: Counted) -> JobEnded | None:
        """The run's closing record, with what the job's other nodes know of it."""
        line = run.line
        shared = {name: getattr(line, name) for name in SHARED_FACTS}
        try:
            record = record_of(
                msgspec.json.decode(line.whole_line or b"", type=dict[str, Any]) | shared
            )
        except ValueError as error:
            complain(f"left out job {line.job} on {line.host}: {error}")
            self.status = 1
            return None
        assert isinstance(record, JobRecord)
        return record if isinstance(record, JobEnded) else close_job(record)
