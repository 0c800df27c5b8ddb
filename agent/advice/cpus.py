"""The rule that a job can do with fewer CPUs."""

import math
from bisect import bisect_left
from typing import NamedTuple

from agent.advice import evidence
from agent.advice.cpu_need import busiest_cpus, cores_of, extra_seconds
from agent.advice.memory import needs_one_node
from agent.advice.memory_need import enough_memory
from agent.advice.options import memory_option
from agent.advice.rule import Percent, Rule, Thresholds, Wording
from agent.advice.submission import Submission, launched_steps, may_ask_for
from agent.advice.waits import WAIT_PERCENT, was_slowed
from agent.formats.words import amount, counted
from agent.records import Run
from agent.runs.efficiency import active_seconds, cpus_busy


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


def _calm_cpus(submission: Submission) -> str | None:
    """Its CPUs may be busy once it no longer waits."""
    for job in submission.jobs:
        if not (job.complete and job.cpus) or None in (job.cpu_seconds, job.cpu_wait_percent):
            return "it is not known how its CPUs were used"
        if any(was_slowed(job, resource) for resource in WAIT_PERCENT):
            return "it was slowed by waiting"
    return None


def _unit(submission: Submission) -> tuple[str, int, int] | None:
    """What to ask for fewer of, how many the submission had, and how many it must keep."""
    asked, runs = submission.asked, submission.runs
    copies = [step.program_copies for run in runs for step in run.steps if step.step != "extern"]
    if not asked.cpus_per_task:
        threads = max(run.job.threads_per_core or 1 for run in runs)
        return (
            "cpus",
            min(run.job.cpus or 0 for run in runs),
            threads * max(filter(None, copies), default=1),
        )
    if asked.details.cpus_per_gpu:
        return None
    if asked.cpus_per_task > 1:
        return "cpus_per_task", asked.cpus_per_task, 1
    # A program that starts its own number of tasks fails if the job has fewer.
    starts_tasks = any(map(launched_steps, runs)) or set(copies) != {1}
    if starts_tasks or submission.has_several_nodes or not asked.details.tasks:
        return None
    return "tasks", asked.details.tasks, 1


def _find(submission: Submission, limits: CpuMargins) -> FewerCpus | None:
    if not (found := _unit(submission)):
        return None
    unit, count, least = found
    loads = [(run, max(busiest_cpus(run) or 0, cpus_busy(run.job) or 0)) for run in submission.runs]

    def is_enough(fewer: int) -> bool:
        return all(
            extra_seconds(run, fewer / count, busiest) <= _spare_seconds(run, submission, limits)
            for run, busiest in loads
        )

    choices = range(least, min(count - 1, int(count * (1 - limits.min_saving_percent / 100))) + 1)
    if (index := bisect_left(choices, True, key=is_enough)) == len(choices):
        return None
    share = choices[index] / count
    run, busiest = max(loads, key=lambda load: load[1])
    cpus, cores = run.job.cpus or 0, cores_of(run, run.job.cpus)
    need = enough_memory(submission)
    return FewerCpus(
        cpus=cpus,
        cores=cores,
        cpus_busy=round(cpus_busy(run.job) or 0, 2),
        cpus_busy_at_most=round(busiest, 2),
        advised_cpus=math.ceil(round(cpus * share, 6)),
        unit=unit,
        advised_count=choices[index],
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
