"""The runs of one job, put together from the lines of any number of nodes."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec

from agent.history.reader import Tally, read_lines
from agent.history.timeline import point_of, with_point
from agent.jobs.closing import close_job, close_step
from agent.jobs.names import job_names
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

_KINDS = (JobStarted, JobSample, JobEnded, StepStarted, StepSample, StepEnded)


def runs_in(
    paths: Sequence[str],
    job: str,
    tally: Tally | None = None,
    advance: Callable[[int], None] | None = None,
) -> list[Run]:
    """Each run of `job` on each node, oldest first. One whose end is in no line is `running`."""
    parsers = {str(k.__struct_config__.tag).encode(): partial(_parse, k) for k in _KINDS}
    needle = b'"' + re.split(r"[^\w.-]", job, flags=re.ASCII)[0].encode()
    jobs: dict[Any, JobRecord] = {}
    steps: dict[Any, dict[str, StepRecord]] = {}
    lines: dict[Any, tuple[Point, ...]] = {}
    for host, record in read_lines(paths, parsers, tally or Tally(), advance, needle):
        if job not in job_names(record.job, record.array_id):
            continue
        key = host, record.job_key
        if isinstance(record, JobRecord):
            jobs[key] = max(jobs.get(key, record), record, key=_rank)
            lines[key] = with_point(lines.get(key, ()), point_of(record))
        elif isinstance(record, StepRecord):
            own = steps.setdefault(key, {})
            own[record.step_key] = max(own.get(record.step_key, record), record, key=_rank)
    runs = []
    for key, last in jobs.items():
        held = sorted(steps.get(key, {}).values(), key=lambda step: step.start_time or 0)
        running = not isinstance(last, JobEnded)
        runs.append(
            Run(
                host=key[0],
                running=running,
                job=last if isinstance(last, JobEnded) else close_job(last),
                steps=tuple(s if isinstance(s, StepEnded) else close_step(s) for s in held),
                running_steps=tuple(
                    s.step_key for s in held if running and not isinstance(s, StepEnded)
                ),
                timeline=lines[key],
            )
        )
    return sorted(runs, key=lambda run: (run.job.start_time or 0, run.host or ""))


def _parse(kind: type[UseRecord], text: bytes) -> tuple[str | None, UseRecord]:
    fields = msgspec.json.decode(text, type=dict[str, Any])
    record = msgspec.convert(dict.fromkeys(kind.__struct_fields__) | fields, kind)
    return msgspec.convert(fields.get("host"), str | None), record


def _rank(record: UseRecord) -> tuple[bool, float, bool]:
    is_end = isinstance(record, JobEnded | StepEnded)
    return getattr(record, "complete", False), record.read_time or 0, is_end
