"""The request that would have served all of a user's recent jobs of one name.

Each job would have been served by its own request, changed as its own report advises. So the
greatest of those, resource by resource, is as safe for each job as that advice is.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from agent.advice.evidence import MIN_SECONDS, has_failed, ran_out_of_memory
from agent.advice.report import report_of
from agent.advice.requests import (
    AMOUNTS,
    Change,
    Request,
    as_options,
    greatest,
    in_amounts,
    in_options,
    written_size,
)
from agent.advice.submission import Scope, asked_by, told
from agent.formats.words import counted, duration
from agent.records import Run
from agent.runs.efficiency import wall_seconds
from agent.runs.ids import array_of

MAX_JOBS = 20
MAX_AGE_SECONDS = 30 * 86400
FALSE_START_SHARE = 0.5  # of the memory and the time that would do for the others


class Similar(Struct, frozen=True):
    """One of those jobs, or a whole array, as the hub gives it."""

    runs: list[Run]
    may_lack_nodes: bool = False
    array_tasks: int | None = None


class Recent(Struct, frozen=True, kw_only=True):
    jobs: list[str]  # those that it rests on, the latest first
    text: str
    options: tuple[str, ...]
    cpus: int | None  # on each node, as are the next two
    mem_bytes: int | None
    gpus: int | None
    seconds: int | None


class _Job(NamedTuple):
    runs: list[Run]
    amounts: Change
    options: Change | None  # None if the terms of its request are not known

    @property
    def id(self) -> str:
        return array_of(told(self.runs, "array_id") or "") or self.runs[0].job.job

    @property
    def ran_out(self) -> bool:
        return any(ran_out_of_memory(run) or run.job.state == "TIMEOUT" for run in self.runs)

    @property
    def is_false_start(self) -> bool:
        """Whether it was stopped, or too short, to show what the work needs."""
        is_short = all((wall_seconds(run.job) or math.inf) < MIN_SECONDS for run in self.runs)
        return not self.ran_out and (is_short or all(map(has_failed, self.runs)))

    @property
    def has_known_end(self) -> bool:
        return bool(told(self.runs, "state")) or told(self.runs, "exit_code") is not None


def recent_advice(own: Sequence[Run], similar: Iterable[Similar], settings: Any) -> Recent | None:
    """For the job with the runs `own`. Only jobs with as many nodes and tasks are like it."""
    nodes, _ = shape = _shape(own)
    alike = [job for each in similar if _shape((job := _judged(each, settings)).runs) == shape]
    whole = [job for job in alike if not job.is_false_start]
    # Advice that left out the very job of the report could be too little for it.
    is_among = any(run.job.job_key == own[-1].job.job_key for job in alike for run in job.runs)
    if len(whole) < 2 or not is_among:
        return None
    for_whole = _greatest(whole, [job.amounts for job in whole])
    jobs = [job for job in alike if not (job.is_false_start and _fits(job, for_whole))]
    amounts, options = _greatest(jobs, [job.amounts for job in jobs]), _options(jobs)
    if not (wanted := " ".join(options) or _in_words(amounts, has_nodes=nodes > 1)):
        return None
    return Recent(
        jobs=[job.id for job in jobs],
        text=_say(told(own, "name"), jobs, len(alike) - len(jobs), wanted),
        options=options,
        **{name: amounts.get(name) for name in AMOUNTS},
    )


def _shape(runs: Sequence[Run]) -> tuple[int, int]:
    """Its nodes and its tasks."""
    asked, hosts = asked_by(runs), {run.host for run in runs if run.job.job == runs[-1].job.job}
    return asked.nodes or len(hosts), asked.details.tasks or 1


def _judged(job: Similar, settings: Any) -> _Job:
    scope = Scope(None if job.may_lack_nodes else True, job.array_tasks)
    parts = report_of(job.runs, scope, settings).parts
    return _Job([part.run for part in parts], in_amounts(parts), in_options(parts))


def _greatest(jobs: Sequence[_Job], changes: Sequence[Change]) -> Request:
    return greatest(changes, max(run.job.threads_per_core or 1 for job in jobs for run in job.runs))


def _fits(job: _Job, amounts: Request) -> bool:
    """Whether what it used was well within these. Samples could miss a short job's peak."""
    return all(
        used <= FALSE_START_SHARE * amounts.get(name, math.inf)
        for run in job.runs
        for name, used in (
            ("seconds", wall_seconds(run.job) or 0),
            ("mem_bytes", run.job.mem_needed_peak_bytes or 0),
            ("mem_bytes", run.job.mem_peak_bytes or (0 if has_failed(run) else math.inf)),
        )
    )


def _options(jobs: Sequence[_Job]) -> tuple[str, ...]:
    """Empty, unless all the jobs put their requests in the same terms."""
    changes = [job.options for job in jobs if job.options and job.has_known_end]
    if len(changes) < len(jobs) or len({frozenset(change.had) for change in changes}) > 1:
        return ()
    return as_options(_greatest(jobs, changes))


def _in_words(amounts: Request, *, has_nodes: bool) -> str:
    forms: dict[str, Any] = {
        "cpus": lambda count: counted(count, "CPU"),
        "mem_bytes": lambda size_bytes: f"{written_size(size_bytes)} of memory",
        "gpus": lambda count: counted(count, "GPU"),
    }
    of_node = ", ".join(form(amounts[name]) for name, form in forms.items() if name in amounts)
    time = f"a time limit of {duration(amounts['seconds'])}" if "seconds" in amounts else ""
    return " and ".join(filter(None, (of_node and of_node + " on each node" * has_nodes, time)))


def _say(name: str, jobs: Sequence[_Job], false_starts: int, wanted: str) -> str:
    these = f"{'both' if len(jobs) == 2 else 'all'} of the last {len(jobs)} jobs named {name}"
    is_sure = all(job.has_known_end for job in jobs)
    sentences = [
        f"{'For' if is_sure else 'If they completed, then for'} {these}, ask for {wanted}.",
        "Use this, and not one job's advice, if their work varies.",
    ]
    if ran_out := sum(job.ran_out for job in jobs):
        sentences.append(f"{ran_out} ran out of memory or time, and may need still more.")
    if false_starts:
        sentences.append(f"That leaves out {false_starts} that stopped early, and used less.")
    return " ".join(sentences)
