"""Runs, put together from the lines of any number of nodes."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from agent.records import JobEnded, JobRecord, Point, Run, StepRecord
from agent.runs.document import (
    MAX_ENDED_STEPS,
    AnyJob,
    AnyStep,
    Document,
    ended_as,
    with_latest_steps,
)
from agent.runs.grouping import grouped
from agent.runs.ids import matches
from agent.runs.log_files import Tally
from agent.runs.log_reader import read_lines, time_of
from agent.runs.run import KINDS, checked, is_end, key_of, preferred, record_of
from agent.runs.timeline import Timeline

MAX_RECORDS = 100_000  # the jobs and steps that are held for one report

_RECORDS_AT_ONCE = 20_000


class _Envelope(msgspec.Struct, gc=False):
    timestamp: Any = None
    host: str | None = None


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


class _Piece(msgspec.Struct, array_like=True):
    host: str | None
    job_key: str
    cluster: str | None
    contents: bytes  # as JSON, which has no limit on an integer


# The job's record comes first, and its clock is the timeline's.
_decode_contents = msgspec.json.Decoder(tuple[list[AnyJob | AnyStep], list[list[Any]]]).decode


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

    def document(self, job_key: str) -> Document | None:
        job = self.best.get(job_key)
        if not isinstance(job, JobRecord):
            return None
        if self.end and not is_end(job):
            job = ended_as(job, self.end)
        steps = tuple(each for each in self.best.values() if isinstance(each, StepRecord))
        self.timeline.follow_clock(job)
        return Document(job=job, steps=steps, timeline=self.timeline.points)


def runs_in(
    paths: Sequence[str],
    ids: Collection[str],
    tally: Tally,
    advance: Callable[[int], None] | None = None,
) -> list[Run]:
    """Each run of the jobs with these ids on each node, oldest first.

    One whose end is in no line is `running`. Raises `ValueError` if there are too many records.
    """
    found: dict[tuple[str | None, str], _Lines] = defaultdict(_Lines)
    held = 0
    for host, record in read_lines(paths, _parsers(), tally, advance, _in_each_line(ids)):
        if matches(record, ids):
            lines = found[host, record.job_key]
            if (held := held + (key_of(record) not in lines.best)) > MAX_RECORDS:
                raise ValueError(f"its runs and steps are over the limit of {MAX_RECORDS:,}")
            lines.add(record)
    documents = ((host, lines.document(key)) for (host, key), lines in found.items())
    runs = (document.run(host) for host, document in documents if document)
    return sorted(runs, key=lambda run: (run.job.start_time or 0, run.host or ""))


def documents_in(
    paths: Sequence[str], tally: Tally, advance: Callable[[int], None] | None = None
) -> Iterator[tuple[str | None, Document]]:
    """Every run, with its host. The files are read to their ends before the first is given."""
    pieces = _pieces(read_lines(paths, _parsers(), tally, advance))
    for group in grouped(pieces, _Piece, key=lambda piece: f"{piece.host} {piece.job_key}"):
        of_cluster: dict[str | None, _Lines] = defaultdict(_Lines)
        # Two clusters can have a host and a key in common, and an early line may name no cluster.
        for piece in sorted(group, key=lambda piece: piece.cluster is None):
            lines = of_cluster[piece.cluster or next(iter(of_cluster), None)]
            records, points = _decode_contents(piece.contents)
            timeline = [Point(*point) for point in points]  # it is checked with its document
            for record in records:
                lines.add(record)
            if timeline:
                lines.timeline.follow_clock(records[0])
                lines.timeline.add(timeline)
        for document in filter(None, (own.document(piece.job_key) for own in of_cluster.values())):
            yield piece.host, with_latest_steps(document, MAX_ENDED_STEPS)


def _pieces(records: Iterator[tuple[str | None, JobRecord | StepRecord]]) -> Iterator[_Piece]:
    """What each run has in a stretch of the lines. Most samples need not go to the disk."""
    while True:
        found: dict[tuple[str | None, str, str | None], _Lines] = defaultdict(_Lines)
        for host, record in islice(records, _RECORDS_AT_ONCE):
            found[host, record.job_key, record.cluster].add(record)
        if not found:
            return
        for (host, key, cluster), lines in found.items():
            kept = sorted(lines.best.values(), key=lambda each: key_of(each) != key)
            lines.timeline.follow_clock(kept[0])
            contents = (
                [*kept, *filter(None, [lines.end])],
                list(map(astuple, lines.timeline.points)),
            )
            yield _Piece(host, key, cluster, msgspec.json.encode(contents))


def _parsers() -> dict[bytes, Callable[[bytes], tuple[str | None, JobRecord | StepRecord]]]:
    return {
        event.encode(): partial(_parse, msgspec.json.Decoder(kind).decode)
        for event, kind in KINDS.items()
    }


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
