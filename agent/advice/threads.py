"""The rules on threads that wait for each other: bound to too few CPUs, or simply too many."""

import math
from collections.abc import Callable
from typing import NamedTuple

from agent.advice.evidence import MIN_SECONDS
from agent.advice.rule import Percent, Rule, Thresholds, Wording
from agent.advice.submission import Submission, is_launched
from agent.advice.waits import BUSY_PERCENT, WAIT_PERCENT, wait_percent
from agent.formats.words import counted, percent
from agent.records import JobEnded, Run, ThreadUse
from agent.runs import efficiency
from agent.runs.efficiency import active_seconds, busy_percent
from agent.runs.programs import in_words, sum_of

MIN_SEEN_SHARE = 0.5  # of a job's CPU time; with less, its threads were too short to show much
BOUND_SHARE = 0.75  # of the CPUs that its threads could fill; with no more, they are badly bound
CROWDED_RATIO = 1.25  # of threads to CPUs


def together(job: JobEnded, holds: Callable[[ThreadUse], bool]) -> ThreadUse | None:
    """The longest way of working of which this holds, with the times of all of them."""
    uses = [use for use in job.thread_use or () if holds(use)]
    return sum_of(uses) if uses else None


def shows_the_work(use: ThreadUse | None, job: JobEnded) -> bool:
    return use is not None and use.cpu_seconds >= MIN_SEEN_SHARE * (job.cpu_seconds or math.inf)


def who_ran(program: str | None, processes: int, threads: int) -> str:
    """``gmx ran 4 threads``, or ``gmx ran 8 threads in 2 processes``."""
    name = in_words(program)
    if processes == 1:
        return f"{name} ran {counted(threads, 'thread')}"
    if processes == threads:
        return f"{name} ran {processes} processes"
    return f"{name} ran {threads} threads in {processes} processes"


class Crowding(Thresholds, frozen=True):
    min_wait_percent: Percent = WAIT_PERCENT["cpu"]
    min_time_percent: Percent = 25.0  # of the job's time


class Crowd(NamedTuple):
    """Where no thread was seen to do the work, only the job's own figures are known."""

    cpus: int | None
    cpus_busy_percent: float | None
    wait_percent: float | None
    program: str | None
    programs: int | None = None
    processes: int | None = None
    threads: int | None = None
    partial: bool | None = None
    allowed_cpus: str | None = None
    usable_cpus: int | None = None
    seconds: float | None = None
    step: str | None = None
    tasks: int | None = None
    ranks: int | None = None


def _crowd(run: Run, limits: Crowding, holds: Callable[[ThreadUse, int], bool]) -> Crowd | None:
    job, active = run.job, active_seconds(run.job) or 0
    use = together(job, lambda use: holds(use, job.cpus or 0)) if job.cpus else None
    if not use or active < MIN_SECONDS or 100 * use.seconds < limits.min_time_percent * active:
        return None
    wait = use.cpu_wait_seconds
    waited = efficiency.percent(wait, (wait or 0) + use.cpu_seconds)
    if waited is None:  # the kernel counts no waits, but the CPUs that they had were full
        had = min(use.usable_cpus or math.inf, job.cpus or 0)
        if 100 * use.cpu_seconds < BUSY_PERCENT * had * use.seconds:
            return None
    elif waited < limits.min_wait_percent:
        return None
    return Crowd(
        *(job.cpus, busy_percent(job), waited, use.program, use.programs, use.processes),
        *(use.threads, use.partial, use.allowed_cpus, use.usable_cpus, round(use.seconds, 1)),
        *(use.step, use.tasks, use.ranks),
    )


def _is_bound(use: ThreadUse, cpus: int) -> bool:
    return not use.partial and (use.usable_cpus or cpus) <= BOUND_SHARE * min(use.threads, cpus)


def _find_binding(_: Submission, run: Run, limits: Crowding) -> Crowd | None:
    return _crowd(run, limits, _is_bound)


def _say_binding(submission: Submission, crowd: Crowd) -> Wording:
    how = "all bound to" if crowd.usable_cpus == 1 else "bound to"
    fault = f"{_who(crowd)}, {how} {crowd.usable_cpus} of its {crowd.cpus} CPUs."
    pins = "taskset, OMP_PLACES or its own options"
    # The cure keeps the count of tasks: another would run the program more often, or less.
    tasks = crowd.tasks or (crowd.processes == 1)
    wanted = min(crowd.threads or 0, crowd.cpus or 0)
    each = tasks and wanted // tasks
    if submission.is_slurm and is_launched(crowd.step) and each > 1:
        srun = f"Start it with srun --cpus-per-task={each}"
        return Wording(f"{fault} {srun}, and see that it is not pinned by {pins}.")
    mpirun = "If mpirun starts it, add --bind-to none"
    if submission.is_slurm and crowd.processes == crowd.ranks == submission.asked.nodes == 1:
        mpirun += f", or use srun --ntasks=1 --cpus-per-task={wanted}"
    return Wording(f"{fault} Remove what pins it, such as {pins}. {mpirun}.")


def _find_too_many(submission: Submission, run: Run, limits: Crowding) -> Crowd | None:
    job = run.job
    if crowd := _crowd(run, limits, lambda use, cpus: use.threads > CROWDED_RATIO * cpus):
        return crowd
    if "busy_node" in submission.found or shows_the_work(
        together(job, lambda u: not u.partial), job
    ):
        return None
    waited, busy = wait_percent(job, "cpu") or 0, busy_percent(job)
    is_crowded = waited >= limits.min_wait_percent and (busy or 0) >= BUSY_PERCENT
    if not (waited and is_crowded) or (active_seconds(job) or 0) < MIN_SECONDS:
        return None
    return Crowd(job.cpus, busy, waited, job.program)


def _say_too_many(_: Submission, crowd: Crowd) -> Wording:
    cpus, waited = counted(crowd.cpus, "CPU"), percent(crowd.wait_percent)
    if not (crowd.threads and crowd.processes and crowd.cpus):
        mostly = f", such as {in_words(crowd.program)}" if crowd.program else ""
        return Wording(
            f"It ran more processes or threads than its {cpus}{mostly}: some waited for a CPU "
            f"{waited} of the time. Run fewer, or ask for more CPUs."
        )
    waits = f", which waited for one {waited} of the time" if crowd.wait_percent else ""
    if each := crowd.cpus // crowd.processes:
        cure = f"Have it start {each}{' in each process' * (crowd.processes > 1)}"
        cure += f", as by OMP_NUM_THREADS={each} or its own option"
    else:
        cure = f"Run at most {crowd.cpus} at once"
        cure += ", each with OMP_NUM_THREADS=1" * (crowd.threads > crowd.processes)
    return Wording(f"On {cpus}, {_who(crowd)}{waits}. {cure}, or ask for more CPUs.")


def _who(crowd: Crowd) -> str:
    words = who_ran(crowd.program, crowd.processes or 1, crowd.threads or 1)
    if (crowd.programs or 1) > 1:
        words = " and others ran ".join(words.rsplit(" ran ", 1))
    return words + " or more" * bool(crowd.partial)


BAD_BINDING = Rule(
    id="bad_binding",
    severity="warning",
    thresholds=Crowding,
    find=_find_binding,
    say=_say_binding,
    judges="run",
    replaces=("too_many_threads", "waited_for_cpus", "fewer_cpus", "gpu_starved"),
)
TOO_MANY_THREADS = Rule(
    id="too_many_threads",
    severity="warning",
    thresholds=Crowding,
    find=_find_too_many,
    say=_say_too_many,
    judges="run",
    replaces=("waited_for_cpus", "fewer_cpus"),
)
