"""The sentences at the top of an array's report: its totals, and the spread of its tasks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median

from agent.advice.evidence import seconds_of
from agent.advice.submission import Attempt, told
from agent.formats.words import counted, duration, percent, size
from agent.records import Run
from agent.runs import efficiency
from agent.runs.efficiency import active_seconds, cpus_given, mean_cpus
from agent.runs.figures import cpus_busy_of, held_at_once, total
from agent.runs.ids import array_of
from agent.summaries.job import Fact, energy_and_io, time_used_percent


def title(runs: Sequence[Run], all_tasks: int | None) -> str:
    """The array's title. A task is running while it runs on any of its nodes."""
    states = {run.job.job: "ended" for run in runs}
    states |= {run.job.job: "running" for run in runs if run.running}
    states |= {run.job.job: run.job.state for run in runs if run.job.state}
    counts = ", ".join(
        f"{count} {state}" for state, count in Counter(states.values()).most_common()
    )
    array = array_of(told(runs, "array_id") or runs[0].job.job.partition(".")[0])
    name = f" ({name})" if (name := told(runs, "name")) else ""
    tasks = counted(len(states), "task")
    if all_tasks and all_tasks > len(states):
        tasks = f"{len(states)} of its {all_tasks} tasks"
    return f"Array {array}{name}, {tasks}: {counts}"


def facts(runs: Sequence[Run]) -> Iterator[Fact]:
    """The time and the memory that were used are those of the task that took most."""
    of_job = defaultdict(list)
    for run in runs:
        of_job[run.job.job].append(run)
    tasks = list(of_job.values())
    yield Fact("Time", _time(tasks, told(runs, "time_limit_seconds")), time_used_percent(runs))
    yield _cpus(tasks)
    yield _memory(tasks)
    yield from energy_and_io([run.job for run in runs], "run")


def _time(tasks: Sequence[Attempt], limit: int | None) -> str:
    seconds = [seconds_of(task) or None for task in tasks]
    of_limit = f"; the limit was {duration(limit)}" if limit else ""
    return f"{duration(total(seconds))} in all; a task ran {_spread(seconds, duration)}{of_limit}"


def _cpus(tasks: Sequence[Attempt]) -> Fact:
    jobs = [run.job for task in tasks for run in task]
    used = total(job.cpu_seconds for job in jobs)
    held = total((cpus := mean_cpus(job)) and cpus * (active_seconds(job) or 0) for job in jobs)
    in_all = f"{duration(used)} of CPU time in all, of {duration(held)} given"
    given = (held_at_once(task, cpus_given) for task in tasks)
    cpus_busy = (cpus_busy_of([run.job for run in task]) for task in tasks)
    busy = map(efficiency.percent, cpus_busy, given)
    share = efficiency.percent(used, held)
    text = f"{in_all} ({percent(share)}); a task was {_spread(busy, percent, ' busy')}"
    return Fact("CPUs", text, share)


def _memory(tasks: Sequence[Attempt]) -> Fact:
    """The tasks' memory on one node, since memory is asked for by the node."""
    needed = [max(run.job.mem_needed_peak_bytes or 0 for run in task) or None for task in tasks]
    given = max(run.job.mem_allocated_bytes or 0 for task in tasks for run in task)
    text = f"{size(given)} given to each; " * bool(given) + f"a task needed {_spread(needed, size)}"
    return Fact("Memory", text, efficiency.percent(max(filter(None, needed), default=None), given))


def _spread(
    figures: Iterable[float | None], show: Callable[[float | None], str], unit: str = ""
) -> str:
    known = sorted(figure for figure in figures if figure is not None)
    least, most = (show(known[index] if known else None) for index in (0, -1))
    return (
        least + unit if least == most else f"{least} to {most}{unit} (median {show(median(known))})"
    )
