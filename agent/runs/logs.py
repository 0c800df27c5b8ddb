"""The runs of one job, put together from the lines of any number of nodes."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from agent.records import JobEnded, JobRecord, Run, StepRecord
from agent.runs.ids import matches
from agent.runs.log_files import Tally
from agent.runs.log_reader import read_lines, time_of
from agent.runs.run import KINDS, checked, is_end, key_of, preferred, record_of, run_of
from agent.runs.timeline import Timeline
from agent.runs.unseen_end import close_job

MAX_RECORDS = 100_000  # the jobs and steps that are held for one report

_OUTCOME = ("state", "exit_code", "exit_signal")


class _Envelope(msgspec.Struct, gc=False):
    timestamp: Any = None
    host: str | None = None


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


@dataclass
class _Lines:
    """What has been found of one run."""

    best: dict[str, JobRecord | StepRecord] = field(default_factory=dict)  # by their keys
    end: JobEnded | None = None
    timeline: Timeline = field(default_factory=Timeline)

    def add(self, record: JobRecord | StepRecord) -> None:
        key = key_of(record)
        self.best[key] = preferred(self.best[key], record) if key in self.best else record
        if isinstance(record, JobRecord):
            self.timeline.add_reading(record)
        if isinstance(record, JobEnded):
            self.end = preferred(self.end, record) if self.end else record

    def run(self, host: str | None, job_key: str) -> Run | None:
        """The run, by its last sample if a restarted agent wrote an end with older figures."""
        job = self.best.get(job_key)
        if not isinstance(job, JobRecord):
            return None
        if self.end and not is_end(job):
            job = replace(close_job(job), **{name: asdict(self.end)[name] for name in _OUTCOME})
        steps = (each for each in self.best.values() if isinstance(each, StepRecord))
        self.timeline.follow_clock(job)
        return run_of(host, job, steps, self.timeline.points)


def runs_in(
    paths: Sequence[str],
    ids: Collection[str],
    tally: Tally,
    advance: Callable[[int], None] | None = None,
) -> list[Run]:
    """Each run of the jobs with these ids on each node, oldest first.

    One whose end is in no line is `running`. Raises `ValueError` if there are too many records.
    """
    parsers = {
        event.encode(): partial(_parse, msgspec.json.Decoder(kind).decode)
        for event, kind in KINDS.items()
    }
    found: dict[tuple[str | None, str], _Lines] = defaultdict(_Lines)
    held = 0
    for host, record in read_lines(paths, parsers, tally, advance, _in_each_line(ids)):
        if matches(record, ids):
            lines = found[host, record.job_key]
            if (held := held + (key_of(record) not in lines.best)) > MAX_RECORDS:
                raise ValueError(f"its runs and steps are over the limit of {MAX_RECORDS:,}")
            lines.add(record)
    runs = filter(None, (lines.run(*key) for key, lines in found.items()))
    return sorted(runs, key=lambda run: (run.job.start_time or 0, run.host or ""))


def _in_each_line(ids: Collection[str]) -> bytes:
    """A text that every line of these jobs has, by which the others are skipped unparsed."""
    first, last = (re.split(r"[^\w.-]", end(ids), flags=re.ASCII)[0] for end in (min, max))
    while not last.startswith(first):
        first = first[:-1]
    return f'"{first}'.encode()


def _parse(
    decode: Callable[[bytes], Any], text: bytes
) -> tuple[str | None, JobRecord | StepRecord]:
    try:
        record = checked(decode(text))
    except msgspec.ValidationError:  # it may only lack a field
        record = record_of(msgspec.json.decode(text, type=dict[str, Any]))
    envelope = _decode_envelope(text)
    if record.read_time is None and not is_end(record):  # such as a job that is only declared
        record = replace(record, read_time=time_of(envelope.timestamp))
    return envelope.host, record
