"""Puts together one run of a job on one node, from its records."""

from collections.abc import Iterable
from itertools import compress
from typing import Any, TypeVar

import msgspec
from msgspec.structs import astuple, replace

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
    UseRecord,
)
from agent.runs.efficiency import Measured, seconds_between
from agent.runs.unseen_end import close_job, close_step

KINDS: dict[str, type[JobRecord | StepRecord]] = {
    str(kind.__struct_config__.tag): kind
    for kind in (JobStarted, JobSample, JobEnded, StepStarted, StepSample, StepEnded)
}
OUTCOME_FIELDS = ("state", "exit_code", "exit_signal")
MAX_FIGURE = 1e21  # above any sum of a few of the kernel's counters

R = TypeVar("R", bound=JobRecord | StepRecord)

_MAX_TIME = 1e11
_NUMBERS = {int, float}


def record_of(fields: dict[str, Any]) -> JobRecord | StepRecord:
    """Decodes a stored record, in which a missing field is None. Raises `ValueError`."""
    if (kind := KINDS.get(str(fields.get("event")))) is None:
        raise ValueError("it is not a record of a job or a step")
    return checked(msgspec.convert(dict.fromkeys(kind.__struct_fields__) | fields, kind))


def checked(record: R) -> R:
    """A decoded record, with `millicpus` filled in. Raises `ValueError` for a wild figure."""
    if not record.job_key and isinstance(record, JobRecord):
        raise ValueError("it has no job_key")
    values = astuple(record)
    for name, value in compress(zip(record.__struct_fields__, values, strict=True), values):
        if type(value) in _NUMBERS and not 0 <= value <= _MAX_TIME:
            limit = _MAX_TIME if name.endswith(("_time", "wall_seconds")) else MAX_FIGURE
            if not 0 <= value <= limit:
                raise ValueError(f"{name} is not within 0 and {limit:.3g}")
    if record.cpus is not None and not record.millicpus:
        return replace(record, millicpus=1000 * record.cpus)
    return record


def rank(record: Measured | UseRecord, *, is_end: bool) -> tuple[int, float, bool]:
    """Of the records with one key, the highest counts: in a log, in a sum and in the history.

    That is a complete end, or else the longest that was seen, or else the latest reading. The
    latest is the one at the greatest age, since the clock may have been set back.
    """
    if (wall := getattr(record, "wall_seconds", None)) is not None:
        return 3 if getattr(record, "complete", False) else 2, wall, is_end
    if (age := seconds_between(record.start_time, record.read_time)) is not None:
        return 1, round(age, 3), is_end
    return 0, record.read_time or 0, is_end


def preferred(earlier: R, later: R) -> R:
    """Which of two records with one key counts. Of two that rank the same, the earlier does."""
    is_better = rank(later, is_end=is_end(later)) > rank(earlier, is_end=is_end(earlier))
    return later if is_better else earlier


def key_of(record: JobRecord | StepRecord) -> str:
    return record.step_key if isinstance(record, StepRecord) else record.job_key


def is_end(record: JobRecord | StepRecord) -> bool:
    return isinstance(record, (JobEnded, StepEnded))


def run_of(
    host: str | None,
    job: JobRecord,
    steps: Iterable[StepRecord],
    timeline: tuple[Point, ...] = (),
    steps_left_out: int = 0,
) -> Run:
    """Makes a run from the last record of the job and of each of its steps."""
    in_order = sorted(steps, key=lambda step: (step.start_time or 0, step.step or ""))
    running = not is_end(job)
    return Run(
        host=host,
        running=running,
        job=job if isinstance(job, JobEnded) else close_job(job),
        steps=tuple(s if isinstance(s, StepEnded) else close_step(s) for s in in_order),
        running_steps=tuple(s.step_key for s in in_order if running and not is_end(s)),
        steps_left_out=steps_left_out,
        timeline=timeline,
    )
