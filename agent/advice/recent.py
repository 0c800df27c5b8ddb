"""The request that would have served all of a user's recent jobs of one name.

Each job would have been served by its own request, changed as its own report advises. So the
greatest of those, resource by resource, is as safe for each job as that advice is.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from agent.advice.evidence import MIN_SECONDS, has_failed, ran_out_of_memory
from agent.advice.options import memory_per_unit, rounded_up, written
from agent.advice.report import report_of
from agent.advice.rule import Finding
from agent.advice.submission import Asked, Scope, asked_by, told
from agent.formats import slurm_syntax
from agent.formats.units import MIB, parse_size
from agent.formats.words import counted, duration
from agent.records import Run
from agent.runs.efficiency import wall_seconds
from agent.runs.ids import array_of

MAX_JOBS = 20
MAX_AGE_SECONDS = 30 * 86400
FALSE_START_SHARE = 0.5  # of the memory and the time that would do for the others

# What a finding's evidence calls each amount, on one node.
_ADVISED = {
    "cpus": "advised_cpus",
    "mem_bytes": "advised_mem_bytes",
    "gpus": "advised_gpus",
    "seconds": "advised_seconds",
}

_ABSENT_IS_LEAST = ("gpus", "--nodes=", "--ntasks=")
_MEMORY_AND_CPUS = {
    "mem_bytes": "cpus",
    "--mem=": "--cpus-per-task=",
    "--mem-per-gpu=": "--cpus-per-task=",
}

# Amounts by the first names, or options by their text up to the value: ``--mem=``.
_Request = dict[str, int]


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


class _Change(NamedTuple):
    had: _Request
    enough: _Request


class _Job(NamedTuple):
    runs: list[Run]
    amounts: _Change
    options: _Change | None  # None if the terms of its request are not known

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
    if len(whole := [job for job in alike if not job.is_false_start]) < 2:
        return None
    for_whole = _greatest([job.amounts for job in whole])
    jobs = [job for job in alike if not (job.is_false_start and _fits(job, for_whole))]
    amounts, options = _greatest([job.amounts for job in jobs]), _options(jobs)
    if not (wanted := " ".join(options) or _in_words(amounts, has_nodes=nodes > 1)):
        return None
    return Recent(
        jobs=[job.id for job in jobs],
        text=_say(told(own, "name"), jobs, len(alike) - len(jobs), wanted),
        options=options,
        **{name: amounts.get(name) for name in _ADVISED},
    )


def _shape(runs: Sequence[Run]) -> tuple[int, int]:
    """Its nodes and its tasks."""
    asked, hosts = asked_by(runs), {run.host for run in runs if run.job.job == runs[-1].job.job}
    return asked.nodes or len(hosts), asked.details.tasks or 1


def _judged(job: Similar, settings: Any) -> _Job:
    scope = Scope(None if job.may_lack_nodes else True, job.array_tasks)
    report = report_of(job.runs, scope, settings)
    parts = [part for each in report.current for part in report.jobs[each][-1]]
    runs, had = [part.run for part in parts], _amounts([part.run for part in parts])
    own = _own_options(asked_by(runs), had)
    # Each part has the findings on its own node, and so may need more than another.
    amounts = _each_greatest([had | _advised_amounts(part.findings) for part in parts])
    options = _each_greatest([own | _advised_options(part.findings) for part in parts])
    return _Job(runs, _Change(had, amounts), _Change(own, options) if own else None)


def _amounts(runs: Sequence[Run]) -> _Request:
    found: dict[str, list[int | None]] = {
        "cpus": [run.job.cpus for run in runs],
        "mem_bytes": [run.job.mem_allocated_bytes for run in runs],
        "gpus": [max(run.job.gpus or 0 for run in runs)],
        "seconds": [told(runs, "time_limit_seconds")],
    }
    return {name: max(filter(None, own)) for name, own in found.items() if all(own)}


def _own_options(asked: Asked, had: _Request) -> _Request:
    details = asked.details
    if not (asked.has_form and asked.request) or details.cpus_per_gpu or details.exclusive:
        return {}
    memory, size_bytes = memory_per_unit(asked) or ("--mem", had.get("mem_bytes"))
    is_hidden = memory == "--mem-per-gpu" and details.mem_is_default  # as in `memory_option`
    own = {
        "--nodes=": asked.nodes if (asked.nodes or 1) > 1 else None,
        "--ntasks=": details.tasks if (details.tasks or 1) > 1 else None,
        "--ntasks-per-node=": details.tasks_per_node,
        "--cpus-per-task=": asked.cpus_per_task,
        f"{memory}=": None if is_hidden else size_bytes,
        details.gpu_option or "": had.get("gpus") if asked.nodes == 1 else None,
        "--time=": asked.time_limit_seconds,
    }
    return {option: value for option, value in own.items() if option and value}


def _advised_amounts(findings: Sequence[Finding]) -> _Request:
    found = [{name: each.evidence.get(_ADVISED[name]) for name in _ADVISED} for each in findings]
    return _each_greatest([{k: v for k, v in each.items() if v is not None} for each in found])


def _advised_options(findings: Sequence[Finding]) -> _Request:
    return _each_greatest([dict(map(_parsed, finding.options)) for finding in findings])


def _parsed(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if name == "--time":
        return f"{name}=", slurm_syntax.parse_time(value) or 0
    if name.startswith("--mem"):
        return f"{name}=", parse_size(value) * MIB
    option = text.rstrip("0123456789")
    return option, int(text.removeprefix(option))


def _each_greatest(requests: Sequence[_Request]) -> _Request:
    names = dict.fromkeys(name for request in requests for name in request)
    return {name: max(request.get(name, 0) for request in requests) for name in names}


def _greatest(changes: Sequence[_Change]) -> _Request:
    """Of each resource that is known of all the jobs."""
    found = _each_greatest([change.enough for change in changes])
    found = {
        name: value
        for name, value in found.items()
        if name in _ABSENT_IS_LEAST or all(name in change.enough for change in changes)
    }
    # With more CPUs than it had, a job may need more memory, but no more than any job was given.
    for memory, cpus in _MEMORY_AND_CPUS.items():
        most = max(change.had.get(memory, 0) for change in changes)
        for had, enough in changes if memory in found and cpus in found else ():
            if found[cpus] > had.get(cpus, math.inf):
                scaled = rounded_up(enough[memory] * found[cpus] / had[cpus])
                found[memory] = max(found[memory], min(scaled, most))
    return found


def _fits(job: _Job, amounts: _Request) -> bool:
    """Whether what it used, before it was stopped, was well within these."""
    return all(
        (used or 0) <= FALSE_START_SHARE * amounts.get(name, math.inf)
        for run in job.runs
        for name, used in (
            ("seconds", wall_seconds(run.job)),
            ("mem_bytes", run.job.mem_needed_peak_bytes or run.job.mem_peak_bytes),
        )
    )


def _options(jobs: Sequence[_Job]) -> tuple[str, ...]:
    """Empty, unless all the jobs put their requests in the same terms."""
    changes = [job.options for job in jobs if job.options and job.has_known_end]
    if len(changes) < len(jobs) or len({frozenset(change.had) for change in changes}) > 1:
        return ()
    return tuple(f"{name}{_written(name, value)}" for name, value in _greatest(changes).items())


def _written(option: str, value: int) -> str:
    if option == "--time=":
        return slurm_syntax.format_time(math.ceil(value / 60))
    return written(math.ceil(value / MIB) * MIB) if option.startswith("--mem") else str(value)


def _in_words(amounts: _Request, *, has_nodes: bool) -> str:
    forms: dict[str, Any] = {
        "cpus": lambda count: counted(count, "CPU"),
        "mem_bytes": lambda size_bytes: f"{_written('--mem', size_bytes)} of memory",
        "gpus": lambda count: counted(count, "GPU"),
    }
    of_node = ", ".join(form(amounts[name]) for name, form in forms.items() if name in amounts)
    time = f"a time limit of {duration(amounts['seconds'])}" if "seconds" in amounts else ""
    return " and ".join(filter(None, (of_node and of_node + " on each node" * has_nodes, time)))


def _say(name: str, jobs: Sequence[_Job], false_starts: int, wanted: str) -> str:
    these = f"the last {len(jobs)} jobs named {name}"
    is_sure = all(job.has_known_end for job in jobs)
    sentences = [
        f"{'For' if is_sure else 'If they completed, then for'} all of {these}, ask for {wanted}.",
        "Use this, and not one job's advice, if their work varies.",
    ]
    if ran_out := sum(job.ran_out for job in jobs):
        sentences.append(f"{ran_out} ran out of memory or time, and may need still more.")
    if false_starts:
        sentences.append(f"That leaves out {false_starts} that stopped early, and used less.")
    return " ".join(sentences)
