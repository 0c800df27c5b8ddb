"""The records of one run as they are sent and stored, and how two versions of them are joined."""

import zlib
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agent.formats.units import MIB
from agent.records import (
    JobEnded,
    JobRecord,
    JobSample,
    JobStarted,
    Point,
    Run,
    StepEnded,
    StepRecord,
    StepSample,
    StepStarted,
)
from agent.runs.run import OUTCOME_FIELDS, checked, is_end, preferred, record_of, run_of
from agent.runs.timeline import MAX_POINTS, Timeline
from agent.runs.unseen_end import close_job

MAX_BYTES = 16 * MIB  # as JSON
MAX_PACKED_BYTES = MIB
MAX_ENDED_STEPS = 1000  # of one job, so that it cannot push everyone else's jobs out

AnyJob = JobStarted | JobSample | JobEnded
AnyStep = StepStarted | StepSample | StepEnded


class Document(Struct, frozen=True, kw_only=True):
    """The last record of a job on one node, and of each of its steps."""

    job: JobRecord
    steps: tuple[StepRecord, ...] = ()
    timeline: tuple[Point, ...] = ()
    steps_left_out: int = 0

    def run(self, host: str | None) -> Run:
        return run_of(host, self.job, self.steps, self.timeline, self.steps_left_out)


class _Tagged(Document, frozen=True, kw_only=True):
    job: AnyJob
    steps: tuple[AnyStep, ...] = ()


class _OnlyTimeline(Struct):
    timeline: tuple[Point, ...] = ()


_decode = msgspec.json.Decoder(_Tagged).decode
_decode_timeline = msgspec.json.Decoder(_OnlyTimeline).decode


def pack(document: Document) -> bytes:
    """Compressed JSON. If that would be too large, the older half of the steps is left out."""
    text = msgspec.json.encode(document)
    packed = zlib.compress(text)
    if document.steps and (len(text) > MAX_BYTES or len(packed) > MAX_PACKED_BYTES):
        return pack(with_latest_steps(document, len(document.steps) // 2))
    return packed


def unpack(packed: bytes) -> Document:
    """Also of an older or a newer release. Raises `ValueError`."""
    try:
        text = (stream := zlib.decompressobj()).decompress(packed, MAX_BYTES)
        if not stream.eof:
            raise ValueError(f"it is cut short, or over the limit of {MAX_BYTES // MIB} MiB")
        try:
            found = _decode(text)
        except msgspec.ValidationError:  # it may only lack a field
            found = _with_missing_fields(msgspec.json.decode(text, type=dict[str, Any]))
    except (zlib.error, RecursionError) as error:
        raise ValueError(str(error)) from None
    if len(found.timeline) > 10 * MAX_POINTS:
        raise ValueError(f"its timeline is over the limit of {10 * MAX_POINTS} points")
    return Document(
        job=checked(found.job),
        steps=tuple(map(checked, found.steps)),
        timeline=found.timeline,
        steps_left_out=found.steps_left_out,
    )


def timeline_in(packed: bytes) -> tuple[Point, ...]:
    """Of a document that `unpack` once accepted. One that has been damaged since has none."""
    try:
        return _decode_timeline(zlib.decompress(packed)).timeline
    except (zlib.error, ValueError):
        return ()


def _with_missing_fields(fields: dict[str, Any]) -> _Tagged:
    job = record_of(msgspec.convert(fields.get("job"), dict[str, Any]))
    steps = map(record_of, msgspec.convert(fields.get("steps", ()), list[dict[str, Any]]))
    return msgspec.convert(fields | {"job": job, "steps": list(steps)}, _Tagged)


def with_latest_steps(document: Document, count: int) -> Document:
    if (excess := len(document.steps) - count) <= 0:
        return document
    steps = sorted(document.steps, key=lambda step: (not is_end(step), step.read_time or 0))
    left_out = document.steps_left_out + excess
    return replace(document, steps=tuple(steps[excess:]), steps_left_out=left_out)


def ended_as(sample: JobRecord, end: JobEnded) -> JobEnded:
    """The sample's figures with the outcome of `end`. A restarted agent's end can be older."""
    return replace(close_job(sample), **{name: getattr(end, name) for name in OUTCOME_FIELDS})


def joined(stored: Document, new: Document) -> Document:
    """All that is known of a run. Neither the order nor a repeat changes which record counts."""
    is_better = preferred(stored.job, new.job) is not stored.job
    is_update = is_better or (new.job == stored.job and len(new.timeline) > len(stored.timeline))
    better, other = (new, stored) if is_update else (stored, new)
    job = better.job
    if isinstance(other.job, JobEnded) and not is_end(job):
        job = ended_as(job, other.job)
    document = replace(better, job=job, timeline=_timeline(other, better))
    if better.steps_left_out:  # its node has counted them all
        return document
    steps = {step.step_key: step for step in better.steps}
    for step in other.steps:
        steps[step.step_key] = preferred(steps.get(step.step_key, step), step)
    most = max(MAX_ENDED_STEPS, len(better.steps))
    return with_latest_steps(replace(document, steps=tuple(steps.values())), most)


def _timeline(earlier: Document, later: Document) -> tuple[Point, ...]:
    """The later one has all of the run, unless it comes from a new history or a later log."""
    if not (earlier.timeline and later.timeline):
        return later.timeline or earlier.timeline
    if later.timeline[0].time <= earlier.timeline[-1].time:
        return later.timeline
    timeline = Timeline()
    for document in (earlier, later):
        timeline.follow_clock(document.job)
        timeline.add(document.timeline)
    return timeline.points
