"""The rules on a job that does no work: it never began, or it has stopped."""

from typing import NamedTuple

from agent.advice.cpu_need import busiest_cpus
from agent.advice.evidence import MIN_SECONDS, all_sources, seconds_of
from agent.advice.rule import Percent, Rule, Seconds, Severity, Thresholds, Wording
from agent.advice.storage import kept_storage_busy, storage_percent, waited_for_storage
from agent.advice.submission import Submission, launched_steps, told
from agent.advice.waits import wait_percent, was_slowed
from agent.formats import hostlist
from agent.formats.words import counted, duration
from agent.records import Run
from agent.runs.efficiency import cpus_busy
from agent.runs.figures import IDLE_CPUS, intervals_of
from agent.runs.programs import in_words, last_running

# A job that never worked has still used this much, to start and to be watched by its scheduler.
START_SECONDS = 5.0
UPKEEP_CPUS = 0.002
TRICKLE_CPUS = 0.005
WORKING_CPUS = 0.1
MAX_START_SHARE = 0.05  # of a short job's time


class IdleTime(Thresholds, frozen=True):
    """A rest of `min_idle` counts if it is `min_idle_percent` of the job, or is `long_idle`."""

    min_idle: Seconds = MIN_SECONDS
    min_idle_percent: Percent = 25.0
    long_idle: Seconds = 1800.0

    def is_long(self, idle_seconds: float, active: float) -> bool:
        share = min(self.long_idle, self.min_idle_percent / 100 * active)
        return idle_seconds >= max(self.min_idle, share)


class NoWork(Thresholds, frozen=True):
    min_idle: Seconds = MIN_SECONDS


class Idle(NamedTuple):
    idle_seconds: float  # up to its end, on every node that was seen
    active_seconds: float
    cpu_seconds: float
    cpus: int | None
    gpus: int | None
    program: str | None
    running_program: str | None


def idle_seconds_at_end(run: Run) -> float:
    """By its record, or else by its timeline."""
    if run.job.idle_seconds is not None:
        return run.job.idle_seconds
    seconds = 0.0
    for interval in reversed(intervals_of(run)):
        length, gpus = interval.end - interval.start, interval.gpus_busy
        # The signal at the limit wakes it for a moment, so the first second of work is let pass.
        work = max(interval.cpus_busy or 0, gpus or 0) * length
        if interval.cpus_busy is None or (run.job.gpus and gpus is None):
            break
        if work > 1 + IDLE_CPUS * length:
            break
        seconds += length
    return seconds - (run.job.suspended_seconds or 0)


def _may_wait_by_design(run: Run) -> bool:
    has_shell = any(step.step == "interactive" for step in run.steps)
    return has_shell or bool(run.job.interactive or (run.running and run.job.suspended))


def _has_never_worked(run: Run, active: float) -> bool:
    job, busy = run.job, cpus_busy(run.job)
    if busy is None or ((job.gpus or job.gpu_use) and job.gpu_seconds is None):
        return False
    work = busy * active + (job.gpu_seconds or 0)
    is_held_up = waited_for_storage(job) or was_slowed(job, "mem")
    return (
        work < min(MAX_START_SHARE * active, START_SECONDS + UPKEEP_CPUS * active)
        and not is_held_up
    )


def _only_trickles(run: Run) -> bool:
    """A download or a workflow's driver uses a little CPU all the time, and never much."""
    is_steady = (cpus_busy(run.job) or 0) > TRICKLE_CPUS and busiest_cpus(run) < WORKING_CPUS
    return is_steady and not run.job.gpu_seconds


def _figures(submission: Submission, idle_seconds: float) -> Idle | None:
    runs = submission.runs
    if any(map(_may_wait_by_design, runs)):
        return None
    return Idle(
        idle_seconds=round(idle_seconds, 1),
        active_seconds=round(seconds_of(runs), 1),
        cpu_seconds=round(sum(run.job.cpu_seconds or 0 for run in runs), 2),
        cpus=sum(run.job.cpus or 0 for run in runs) or None,
        gpus=sum(run.job.gpus or 0 for run in runs) or None,
        program=told(runs, "program"),
        running_program=next(filter(None, (last_running(run.job) for run in runs)), None),
    )


def _find_no_use(submission: Submission, limits: NoWork) -> Idle | None:
    active = seconds_of(submission.runs)
    if active >= limits.min_idle and all(_has_never_worked(r, active) for r in submission.runs):
        return _figures(submission, active)
    return None


def _find_stopped(submission: Submission, limits: IdleTime) -> Idle | None:
    active, idle = seconds_of(submission.runs), []
    for run in submission.runs:
        idle.append(idle_seconds_at_end(run))
        # Any of its waits for storage or memory may have been in that time.
        waits = storage_percent(run.job), wait_percent(run.job, "mem")
        waited = sum(filter(None, waits)) / 100 * active
        if not limits.is_long(idle[-1] - waited, active) or _only_trickles(run):
            return None
        if kept_storage_busy(run, idle[-1]):
            return None
    return _figures(submission, min(idle))


def _say_no_use(submission: Submission, idle: Idle) -> Wording:
    has = "has used" if _is_running(submission) else "used"
    waiting = f"; {in_words(idle.running_program)} only waited" if idle.running_program else ""
    return Wording(
        f"It {has} almost no CPU{' or GPU' * bool(idle.gpus)} in {duration(idle.idle_seconds)}"
        f"{_where(submission)}{waiting}. Read its output, and see that the script starts its work."
        f"{_ending(submission, idle)}",
        severity=_severity(submission),
    )


def _say_stopped(submission: Submission, idle: Idle) -> Wording:
    did = "has done" if _is_running(submission) else "did"
    text = (
        f"It {did} no work in the last {duration(idle.idle_seconds)} of its "
        f"{duration(idle.active_seconds)}{_where(submission)}"
    )
    if idle.running_program == idle.program is not None:
        text += f", though {in_words(idle.program)} had not ended"
    elif idle.running_program and idle.program:
        text += f": {in_words(idle.program)} had ended, and {in_words(idle.running_program)} waited"
    return Wording(
        f"{text}. Look for a deadlock, a prompt, a license or a dead peer, or for a script that "
        f"lingers.{_ending(submission, idle)}",
        severity=_severity(submission),
    )


def _may_have_other_nodes(submission: Submission) -> bool:
    """Of a Slurm job's nodes, often only the one with its script is told how many there are."""
    runs = submission.runs
    if nodes := submission.asked.nodes:
        return len({run.host for run in runs}) < nodes
    has_script = any(step.step == "batch" for run in runs for step in run.steps)
    return submission.is_slurm and not has_script and any(map(launched_steps, runs))


def _where(submission: Submission) -> str:
    hosts = hostlist.fold(hostlist.in_order({run.host for run in submission.runs if run.host}))
    return f" on {hosts or 'this node'}" * _may_have_other_nodes(submission)


def _ending(submission: Submission, idle: Idle) -> str:
    if _may_have_other_nodes(submission):
        return " Its other nodes may be at work; `node-agent cluster report` asks them."
    if _has_timed_out(submission):
        return " It then reached its time limit, and a longer one would not help."
    if not _is_running(submission):
        return ""
    held = (counted(n, noun) for n, noun in ((idle.cpus, "CPU"), (idle.gpus, "GPU")) if n)
    return (
        f" If it hangs, cancel it{f': it holds {words}' if (words := ' and '.join(held)) else ''}."
    )


def _severity(submission: Submission) -> Severity | None:
    is_held = _is_running(submission) or _has_timed_out(submission)
    return "error" if is_held and not _may_have_other_nodes(submission) else None


def _is_running(submission: Submission) -> bool:
    return any(run.running for run in submission.runs)


def _has_timed_out(submission: Submission) -> bool:
    return any(run.job.state == "TIMEOUT" for run in submission.runs)


_SYMPTOMS = ("time_limit_reached", "fewer_cpus", "gpu_idle", "gpu_starved", "gpu_too_large")
NO_CPU_USE = Rule(
    id="no_cpu_use",
    severity="warning",
    thresholds=NoWork,
    needs=(all_sources,),
    find=_find_no_use,
    say=_say_no_use,
    judges="attempt",
    # A job that never did its work does not show what it needs.
    replaces=("stopped_working", *_SYMPTOMS, "less_memory", "fewer_gpus", "time_limit_too_long"),
)
STOPPED_WORKING = Rule(
    id="stopped_working",
    severity="warning",
    thresholds=IdleTime,
    needs=(all_sources,),
    find=_find_stopped,
    say=_say_stopped,
    judges="attempt",
    replaces=_SYMPTOMS,
)
