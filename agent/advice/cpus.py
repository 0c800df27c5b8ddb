"""The rule that a job can do with fewer CPUs."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agent.advice import evidence
from agent.advice.cpu_need import as_tasks, busiest_cpus, cores_of, extra_seconds
from agent.advice.memory import needs_one_node
from agent.advice.memory_need import enough_memory
from agent.advice.options import memory_option
from agent.advice.rule import Percent, Rule, Thresholds, Wording
from agent.advice.storage import waited_for_storage
from agent.advice.submission import Submission, launched_steps, may_ask_for
from agent.advice.waits import WAIT_PERCENT, was_slowed
from agent.formats.words import amount, counted
from agent.records import Run
from agent.runs.efficiency import active_seconds, cpus_busy

# Of a script's CPU time, how much may be that of processes that no census saw, such as an mpirun's.
MAX_UNSEEN_SECONDS = 2.0
MAX_UNSEEN_SHARE = 0.002


class CpuMargins(Thresholds, frozen=True):
    max_slowdown_percent: Percent = 15.0
    min_saving_percent: Percent = 30.0


class FewerCpus(NamedTuple):
    cpus: int  # on the busiest node, as are the next four
    cores: int
    cpus_busy: float
    cpus_busy_at_most: float
    advised_cpus: int
    unit: str  # what the submission counted: "cpus_per_task", "tasks", or if unknown, "cpus"
    advised_count: int  # of that unit
    cpus_share: float  # of its CPUs, which it would at least keep
    mem_share: float  # of its memory, which it has to keep


class _Unit(NamedTuple):
    """Something to ask for fewer of."""

    name: str
    asked: int
    least: int
    runs: Sequence[Run]  # as they are to be judged


def _calm_cpus(submission: Submission) -> str | None:
    """Needs CPUs that did not wait: a job that waited may use them once it no longer does."""
    for job in submission.jobs:
        if not job.cpus or cpus_busy(job) is None:
            return "it is not known how its CPUs were used"
        if job.cpu_wait_percent is None:
            return "with no pressure files, it is not known whether its CPUs waited"
        if any(was_slowed(job, resource) for resource in WAIT_PERCENT) or waited_for_storage(job):
            return "it was slowed by waiting"
    return None


def _units(submission: Submission) -> Iterator[_Unit]:
    asked, runs, details = submission.asked, submission.runs, submission.asked.details
    if not asked.cpus_per_task:
        copies = max((step.program_copies or 1 for run in runs for step in run.steps), default=1)
        threads = max(run.job.threads_per_core or 1 for run in runs)
        yield _Unit("cpus", min(run.job.cpus or 0 for run in runs), threads * copies, runs)
    elif not details.cpus_per_gpu:
        tasks = details.tasks or 1
        shares = (
            min(1.0, (run.job.cpus or 0) / details.cpus) if details.cpus else 1 for run in runs
        )
        by_task = [
            as_tasks(run, math.ceil(tasks * share)) for run, share in zip(runs, shares, strict=True)
        ]
        yield _Unit("cpus_per_task", asked.cpus_per_task, 1, by_task)
        is_simple = not (submission.has_several_nodes or details.mem_per_gpu_bytes)
        if is_simple and all(_starts_no_tasks(run, tasks) for run in runs):
            yield _Unit("tasks", tasks, 1, runs)


def _starts_no_tasks(run: Run, tasks: int) -> bool:
    """Whether single processes were seen to do all the script's work, and not with a thread for
    each task. A program that starts its own number of tasks fails if the job has fewer.
    """
    job, steps = run.job, [step for step in run.steps if step.step != "extern"]
    if launched_steps(run) or job.gpus or job.gpu_use or len(steps) != 1:
        return False
    (script,) = steps
    unseen = (script.cpu_seconds or 0) - (script.busy_threads_cpu_seconds or 0)
    is_seen = script.complete and unseen <= max(
        MAX_UNSEEN_SECONDS, MAX_UNSEEN_SHARE * (script.cpu_seconds or 0)
    )
    return is_seen and script.program_copies == 1 and script.busy_threads != tasks


def _fewest(unit: _Unit, submission: Submission, limits: CpuMargins) -> int | None:
    loads = [(run, busiest_cpus(run)) for run in unit.runs]

    def is_enough(count: int) -> bool:
        return all(
            extra_seconds(run, count / unit.asked, busiest)
            <= _spare_seconds(run, submission, limits)
            for run, busiest in loads
        )

    most = min(unit.asked - 1, int(unit.asked * (1 - limits.min_saving_percent / 100)))
    choices = range(unit.least, most + 1)
    index = bisect_left(choices, True, key=is_enough)
    return choices[index] if index < len(choices) else None


def _find(submission: Submission, limits: CpuMargins) -> FewerCpus | None:
    ways = [
        (unit, count) for unit in _units(submission) if (count := _fewest(unit, submission, limits))
    ]
    if not ways:
        return None
    unit, count = min(ways, key=lambda way: way[1] / way[0].asked)
    share, run = count / unit.asked, max(submission.runs, key=busiest_cpus)
    cpus, cores = run.job.cpus or 0, cores_of(run, run.job.cpus)
    need = enough_memory(submission)
    return FewerCpus(
        cpus=cpus,
        cores=cores,
        cpus_busy=round(cpus_busy(run.job) or 0, 2),
        cpus_busy_at_most=round(busiest_cpus(run), 2),
        advised_cpus=math.ceil(round(cpus * share, 6)),
        unit=unit.name,
        advised_count=count,
        cpus_share=min(share, math.floor(round(cores * share, 6)) / cores),
        mem_share=min(1.0, need.enough / need.had) if need else 1.0,
    )


def _spare_seconds(run: Run, submission: Submission, limits: CpuMargins) -> float:
    active = active_seconds(run.job) or 0
    limit = (submission.asked.time_limit_seconds or math.inf) * evidence.MAX_SHARE_OF_TIME_LIMIT
    return min(limits.max_slowdown_percent / 100 * active, limit - active)


def _say(submission: Submission, fewer: FewerCpus) -> Wording:
    had = counted(fewer.cpus, "CPU")
    if fewer.cores < fewer.cpus:
        had += f" ({counted(fewer.cores, 'core')})"
    why = (
        f"of its {had}, it kept {amount(fewer.cpus_busy)} busy on average, "
        f"and {amount(fewer.cpus_busy_at_most)} at its busiest"
    )
    if fewer.unit == "cpus":
        cores = math.ceil(fewer.advised_cpus * fewer.cores / fewer.cpus)
        wanted = counted(cores, "core" if fewer.cores < fewer.cpus else "CPU")
        where = " on each node" * submission.has_several_nodes
        keep = " If its memory goes by the CPU, keep the total." * submission.is_slurm
        return Wording(f"Ask for {wanted}{where}: {why}.{keep}")
    options = _options(submission, fewer)
    text = f"Ask for {' '.join(options)}: {why}."
    if may_ask_for(submission, "--cpus-per-task") or may_ask_for(submission, "--mem-per-cpu"):
        return Wording(
            f"{text} An srun that names its own CPUs, or memory for each, has to follow."
        )
    return Wording(text, options)


def _options(submission: Submission, fewer: FewerCpus) -> tuple[str, ...]:
    asked, count = submission.asked, fewer.advised_count
    options = [f"--cpus-per-task={count}" if fewer.unit == "cpus_per_task" else f"--ntasks={count}"]
    if fewer.unit == "tasks" and asked.details.tasks_per_node:
        options.append(f"--ntasks-per-node={count}")
    if per_cpu := asked.mem_per_cpu_bytes:  # fewer CPUs must not take away memory that it needs
        if fewer.mem_share > fewer.cpus_share:
            options += memory_option(asked, per_cpu * fewer.mem_share / fewer.cpus_share, per_cpu)
        if needs_one_node(submission, max(fewer.mem_share, fewer.cpus_share)):
            options.append("--nodes=1")
    return tuple(options)


FEWER_CPUS = Rule(
    id="fewer_cpus",
    severity="info",
    thresholds=CpuMargins,
    needs=(*evidence.FOR_LESS_OF_A_NODE, _calm_cpus),
    find=_find,
    say=_say,
    asks_for_less=True,
)
