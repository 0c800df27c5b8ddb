"""The rules that say why CPUs were idle: one thread, too few threads, or ranks that do nothing.

Each takes the place of `fewer_cpus`, and passes on what that rule advises.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from agent.advice import cpus
from agent.advice.cpu_need import cores_of
from agent.advice.evidence import MIN_SECONDS, may_use_gpus, on_conditions
from agent.advice.rule import Percent, Rule, Thresholds, Wording
from agent.advice.submission import Submission, is_launched
from agent.advice.threads import shows_the_work, together, who_ran
from agent.formats.words import counted
from agent.records import Run, ThreadUse
from agent.runs.efficiency import active_seconds, cpus_busy
from agent.runs.figures import intervals_of
from agent.runs.programs import in_words

MIN_BUSY_SHARE = 0.5  # of their time; threads that work less are held up by something else
PEAK_MARGIN = 1.15  # busy CPUs for each working thread, with the helpers beside it
MAX_WIDER_SHARE = 0.1  # of its CPU time, beyond those
NEEDED_SHARE = 0.7  # of its memory; a job that needs so much may hold its CPUs for that


# With any of these, its CPUs were idle for another reason.
_WAITS = frozenset(
    ("bad_binding", "too_many_threads", "busy_node", "slow_storage", "stopped_working")
)


class Underuse(Thresholds, frozen=True):
    min_time_percent: Percent = 80.0  # of the time in which its threads worked
    max_cores_percent: Percent = 70.0  # that its threads could fill


class FewThreads(NamedTuple):
    """On the node with most working threads."""

    program: str
    processes: int
    threads: int
    ranks: int
    working_ranks: int
    cpus: int
    cores: int
    allowed_cpu_count: int | None
    seconds: float
    by_srun: bool
    advised_cpus: int | None  # by `fewer_cpus`


def _finder(holds: Callable[[ThreadUse], bool]) -> Callable[..., FewThreads | None]:
    def find(submission: Submission, limits: Underuse) -> FewThreads | None:
        if not _WAITS.isdisjoint(submission.found):
            return None
        fewer, found = submission.found.get("fewer_cpus"), []
        for run in submission.runs:
            if not (use := _of_run(run, limits, holds)) or _is_for_memory(submission, run, fewer):
                return None
            found.append((use, run))
        use, run = max(found, key=lambda each: each[0].threads)
        return FewThreads(
            *(use.program, use.processes, use.threads, use.ranks, use.working_ranks),
            cpus=run.job.cpus or 0,
            cores=cores_of(run, run.job.cpus),
            allowed_cpu_count=use.allowed_cpu_count,
            seconds=round(use.seconds, 1),
            by_srun=is_launched(use.step),
            advised_cpus=fewer and fewer.advised_cpus,
        )

    return find


def _of_run(run: Run, limits: Underuse, holds: Callable[[ThreadUse], bool]) -> ThreadUse | None:
    job = run.job
    # A thread that waits for a GPU spins, and looks like a serial program.
    if not job.thread_use or (active_seconds(job) or 0) < MIN_SECONDS or may_use_gpus(job):
        return None
    most = limits.max_cores_percent / 100 * cores_of(run, job.cpus)
    use = together(job, lambda use: not use.partial and use.threads <= most and holds(use))
    if not use or not shows_the_work(use, job) or job.earlier_allocations:
        return None
    is_usual = 100 * use.seconds >= limits.min_time_percent * sum(u.seconds for u in job.thread_use)
    is_busy = use.cpu_seconds >= MIN_BUSY_SHARE * use.threads * use.seconds
    return use if is_usual and is_busy and not _has_wider_work(run, use.threads) else None


def _has_wider_work(run: Run, threads: int) -> bool:
    """Whether more than its start kept CPUs busy that so many threads do not explain."""
    most, job = PEAK_MARGIN * threads, run.job
    intervals = intervals_of(run)
    beyond = sum(
        max(0.0, (each.cpus_busy or 0) - most) * (each.end - each.start) for each in intervals
    )
    is_wider_on_average = (cpus_busy(job) or 0) > most / (1 - MAX_WIDER_SHARE)
    return is_wider_on_average or beyond > MAX_WIDER_SHARE * (job.cpu_seconds or 0)


def _is_for_memory(submission: Submission, run: Run, fewer: Any) -> bool:
    """Whether the idle CPUs are the price of the memory that it needs."""
    job = run.job
    limit, needed = job.mem_allocated_bytes, job.mem_needed_peak_bytes or 0
    if not limit or needed < NEEDED_SHARE * limit:
        return False
    leaves_no_room = (job.mem_scaling or 0) >= NEEDED_SHARE * (job.cpu_scaling or 100)
    return leaves_no_room or bool(submission.asked.mem_per_cpu_bytes and not fewer)


def _say_serial(submission: Submission, found: FewThreads) -> Wording:
    cause = f"{in_words(found.program)} ran as a serial program: one thread did its work."
    if submission.has_several_nodes or (submission.asked.nodes or 1) > 1:
        return _say_too_few(submission, found)
    if (submission.asked.details.tasks or 1) > 1 and not found.by_srun:
        return _with_request(submission, found, f"{cause} If it uses MPI, start it with srun.")
    return _with_request(submission, found, f"{cause} {_more_threads(submission, found)}")


def _say_too_few(submission: Submission, found: FewThreads) -> Wording:
    cause = f"{who_ran(found.program, found.processes, found.threads)} on {_had(found)}"
    cause += " of a node." if submission.has_several_nodes else "."
    return _with_request(submission, found, f"{cause} {_more_threads(submission, found)}")


def _say_idle_ranks(submission: Submission, found: FewThreads) -> Wording:
    idle = found.ranks - found.working_ranks
    cause = (
        f"{idle} of the {found.ranks} ranks or workers of {in_words(found.program)} did nothing. "
        "See that its work is shared among them, or start fewer."
    )
    return _with_request(submission, found, cause)


def _more_threads(submission: Submission, found: FewThreads) -> str:
    each = max(1, found.cores // found.processes)
    allowed = found.allowed_cpu_count or found.cpus
    if found.threads == found.processes > 1:
        return "If it can use more ranks, or threads in each, start more."
    if submission.is_slurm and allowed * found.cores <= found.threads * found.cpus:
        return (
            f"It was bound to {allowed} of its {found.cpus} CPUs, and may have sized itself by "
            "that: see to srun's --cpus-per-task, or give mpirun --bind-to none."
        )
    return f"If it can use more threads, tell it to, as by OMP_NUM_THREADS={each}."


def _with_request(submission: Submission, found: FewThreads, cause: str) -> Wording:
    if not (fewer := submission.found.get("fewer_cpus")):
        had = counted(found.cores, "core" if found.cores < found.cpus else "CPU")
        return Wording(f"{cause} As it is, it can use only {found.threads} of its {had}.")
    text, options = on_conditions(submission, cpus.FEWER_CPUS.say(submission, fewer))[:2]
    return Wording(f"{cause} Otherwise, {text[0].lower()}{text[1:]}", options)


def _had(found: FewThreads) -> str:
    cores = f" ({counted(found.cores, 'core')})" * (found.cores < found.cpus)
    return counted(found.cpus, "CPU") + cores


IDLE_RANKS = Rule(
    id="idle_ranks",
    severity="warning",
    thresholds=Underuse,
    find=_finder(lambda use: 2 * use.working_ranks <= use.ranks),
    say=_say_idle_ranks,
    replaces=("fewer_cpus", "serial_program", "too_few_threads"),
)
SERIAL_PROGRAM = Rule(
    id="serial_program",
    severity="warning",
    thresholds=Underuse,
    find=_finder(lambda use: use.threads == 1),
    say=_say_serial,
    replaces=("fewer_cpus", "too_few_threads"),
)
TOO_FEW_THREADS = Rule(
    id="too_few_threads",
    severity="warning",
    thresholds=Underuse,
    find=_finder(lambda use: use.programs == 1),  # the parts of a pipeline are seldom equal
    say=_say_too_few,
    replaces=("fewer_cpus",),
)
