"""A request as numbers, so that those of several jobs can be compared and joined."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from agent.advice.options import memory_per_unit, rounded_up, written
from agent.advice.report import Part
from agent.advice.rules import RULES
from agent.advice.submission import asked_by, told
from agent.formats import slurm_syntax
from agent.formats.units import MIB, parse_size
from agent.records import Run

# What a finding's evidence calls each amount. All but the last are for one node.
AMOUNTS = {
    "cpus": "advised_cpus",
    "mem_bytes": "advised_mem_bytes",
    "gpus": "advised_gpus",
    "seconds": "advised_seconds",
}

_NODES, _TASKS, _CPUS, _PER_CPU = "--nodes=", "--ntasks=", "--cpus-per-task=", "--mem-per-cpu="
_ASK_FOR_LESS = {rule.id for rule in RULES if rule.asks_for_less}
_ABSENT_IS_LEAST = ("gpus", _NODES, _TASKS)
_MEMORY_AND_CPUS = {"mem_bytes": "cpus", "--mem=": _CPUS, "--mem-per-gpu=": _CPUS}

# Amounts by their names, or options by their text up to the value.
Request = dict[str, int]


class Change(NamedTuple):
    """A job's own request, and the same with its findings' advice in place."""

    had: Request
    enough: Request


def in_amounts(parts: Sequence[Part]) -> Change:
    had = _amounts([part.run for part in parts])
    of_parts = (
        [{name: finding.evidence.get(AMOUNTS[name]) for name in AMOUNTS} for finding in own]
        for own in (part.findings for part in parts)
    )
    known = ([{k: v for k, v in each.items() if v is not None} for each in own] for own in of_parts)
    return Change(had, _each_greatest([had | _each_greatest(own) for own in known]))


def in_options(parts: Sequence[Part]) -> Change | None:
    """None if the terms of the request are not known."""
    if not (had := _options([part.run for part in parts])):
        return None
    of_parts = ([dict(map(_parsed, each.options)) for each in part.findings] for part in parts)
    return Change(had, _each_greatest([had | _each_greatest(own) for own in of_parts]))


def joined_options(parts: Sequence[Part]) -> tuple[str, ...]:
    """All that their findings give, each at its greatest; none if they do not go together.

    Options multiply, and only the rules that ask for less allow for each other's. And what one
    task of an array lacked may still be less than another was given.
    """
    found = {(each.rule, each.options) for part in parts for each in part.findings if each.options}
    given = [(rule, dict(map(_parsed, options))) for rule, options in sorted(found)]
    do_clash = any(
        rule != other and not {rule, other} <= _ASK_FOR_LESS and own.keys() & theirs.keys()
        for (rule, own), (other, theirs) in combinations(given, 2)
    )
    jobs = [part.run.job for part in parts]
    sizes = {job.mem_allocated_bytes for job in jobs}, {job.time_limit_seconds for job in jobs}
    is_uneven = len({job.job for job in jobs}) > 1 and any(len(each - {None}) > 1 for each in sizes)
    if do_clash or (is_uneven and not {rule for rule, _ in given} <= _ASK_FOR_LESS):
        return ()
    return as_options(_each_greatest([own for _, own in given]))


def greatest(changes: Sequence[Change], threads_per_core: int) -> Request:
    """What is enough for all the jobs, of each resource that is known of all.

    With more CPUs than it had, a job may need more memory, but no more than any job was given.
    """
    found = {
        name: value
        for name, value in _each_greatest([change.enough for change in changes]).items()
        if name in _ABSENT_IS_LEAST or all(name in change.enough for change in changes)
    }
    for memory, cpus in _MEMORY_AND_CPUS.items():
        most = max(change.had.get(memory, 0) for change in changes)
        for had, enough in changes if memory in found and cpus in found else ():
            if found[cpus] > had.get(cpus, math.inf):
                scaled = rounded_up(enough[memory] * found[cpus] / had[cpus])
                found[memory] = max(found[memory], min(scaled, most))
    if _PER_CPU in found and _CPUS in found:
        found |= _per_cpu(changes, found, threads_per_core)
    return found


def _per_cpu(changes: Sequence[Change], found: Request, threads_per_core: int) -> Request:
    """A job that gets more CPUs or tasks than it needs has its memory spread over them."""

    def share(own: Request) -> float:
        """Slurm may or may not round a task's CPUs up to whole cores."""
        cores, all_cores = (math.ceil(each[_CPUS] / threads_per_core) for each in (own, found))
        of_tasks = 1 if _NODES in changes[0].had else own.get(_TASKS, 1) / found.get(_TASKS, 1)
        return max(own[_CPUS] / found[_CPUS], cores / all_cores) * of_tasks

    most = max(had[_PER_CPU] * share(had) for had, _ in changes)
    needs = []
    for had, enough in changes:
        need = enough[_PER_CPU] * share(enough)
        needs.append(max(need, min(need * found[_CPUS] / had[_CPUS], most)))
    # The one task that needs the memory of all must have them on its node.
    is_pooled = any(enough.get(_TASKS, 1) < found.get(_TASKS, 1) for _, enough in changes)
    together = {_NODES: 1} if is_pooled and _NODES not in changes[0].had else {}
    return {_PER_CPU: rounded_up(max(needs)), **together}


def as_options(request: Request) -> tuple[str, ...]:
    return tuple(f"{name}{_written(name, value)}" for name, value in request.items())


def written_size(size_bytes: int) -> str:
    return written(math.ceil(size_bytes / MIB) * MIB)


def _written(option: str, value: int) -> str:
    if option == "--time=":
        return slurm_syntax.format_time(math.ceil(value / 60))
    return written_size(value) if option.startswith("--mem") else str(value)


def _parsed(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if name == "--time":
        return f"{name}=", slurm_syntax.parse_time(value) or 0
    if name.startswith("--mem"):
        return f"{name}=", parse_size(value) * MIB
    option = text.rstrip("0123456789")
    return option, int(text.removeprefix(option))


def _amounts(runs: Sequence[Run]) -> Request:
    found: dict[str, list[int | None]] = {
        "cpus": [run.job.cpus for run in runs],
        "mem_bytes": [run.job.mem_allocated_bytes for run in runs],
        "gpus": [max(run.job.gpus or 0 for run in runs)],
        "seconds": [told(runs, "time_limit_seconds")],
    }
    return {name: max(filter(None, own)) for name, own in found.items() if all(own)}


def _options(runs: Sequence[Run]) -> Request:
    asked, had = asked_by(runs), _amounts(runs)
    details = asked.details
    if not (asked.cpus_per_task and asked.request) or details.cpus_per_gpu or details.exclusive:
        return {}
    memory, size_bytes = memory_per_unit(asked) or ("--mem", had.get("mem_bytes"))
    is_hidden = memory == "--mem-per-gpu" and details.mem_is_default  # as in `memory_option`
    own = {
        _NODES: asked.nodes if (asked.nodes or 1) > 1 else None,
        _TASKS: details.tasks if (details.tasks or 1) > 1 else None,
        "--ntasks-per-node=": details.tasks_per_node,
        _CPUS: asked.cpus_per_task,
        f"{memory}=": None if is_hidden else size_bytes,
        details.gpu_option or "": had.get("gpus") if asked.nodes == 1 else None,
        "--time=": asked.time_limit_seconds,
    }
    return {option: value for option, value in own.items() if option and value}


def _each_greatest(requests: Sequence[Request]) -> Request:
    names = dict.fromkeys(name for request in requests for name in request)
    return {name: max(request.get(name, 0) for request in requests) for name in names}
