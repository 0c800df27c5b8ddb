"""How much longer a run would take at worst, if it had only a share of its CPUs.

It goes by cores, since two threads on one core can each be half as fast as on a core each. A step's
busy threads keep a core each. Any other CPU time may have come in bursts as wide as the step, which
an average would hide, so it is taken to have.
"""

import math

from msgspec.structs import replace

from agent.records import Run, StepEnded
from agent.runs.efficiency import active_seconds, cpus_busy, seconds_between
from agent.runs.figures import intervals_of, peak_at_once

MIN_BUSY_SHARE = 0.02  # of the job's time; the threads of a step with less need no core kept
BUSIEST_INTERVAL_SHARE = 0.9  # so that the noise in a busy CPU's 1.02 does not call for a second


def cores_of(run: Run, cpus: int | None) -> int:
    return math.ceil((cpus or 0) / (run.job.threads_per_core or 1))


def busiest_cpus(run: Run) -> float:
    """The busy CPUs in the run's busiest interval, or with no timeline on average."""
    return max(
        [cpus_busy(run.job) or 0, *(interval.cpus_busy or 0 for interval in intervals_of(run))]
    )


def as_tasks(run: Run, tasks: int) -> Run:
    """The run, with the work of its script divided among the job's `tasks` on this node.

    A script's program may take its number of threads from the CPUs of one task, and so it is held
    to those. Where there are several copies, as under mpirun, each is taken for a task.
    """

    def divided(step: StepEnded) -> StepEnded:
        copies = min(tasks, step.program_copies or 1)
        return replace(step, tasks=tasks, busy_threads=math.ceil((step.busy_threads or 0) / copies))

    steps = (divided(s) if s.step in ("batch", "interactive") else s for s in run.steps)
    return replace(run, steps=tuple(steps))


def extra_seconds(run: Run, share: float, busiest: float) -> float:
    """How much longer the run would take on this `share` of its CPUs. That is infinite if a task
    would be left without a core, or the `busiest` interval without enough.
    """
    job = run.job
    cores = cores_of(run, job.cpus)
    left = _part(cores, share)
    if left < max(1, BUSIEST_INTERVAL_SHARE * busiest):
        return math.inf
    of_no_step = max(0.0, (job.cpu_seconds or 0) - sum(s.cpu_seconds or 0 for s in run.steps))
    if not job.complete:  # all its cores may have been busy after the last reading
        of_no_step += cores * (seconds_between(job.read_time, job.end_time) or 0)
    least = MIN_BUSY_SHARE * (active_seconds(job) or 0)
    busy = [step for step in run.steps if (step.busy_threads_cpu_seconds or 0) >= least]
    at_once = peak_at_once((step, (step.tasks or 1) * (step.busy_threads or 0)) for step in busy)
    kept = {step.step_key for step in busy} if at_once <= left else set()
    of_steps = (
        _of_step(run, step, share, keeps_threads=step.step_key in kept) for step in run.steps
    )
    return _stretch(of_no_step, cores, left, 0) + sum(of_steps)


def _of_step(run: Run, step: StepEnded, share: float, *, keeps_threads: bool) -> float:
    """A step's extra seconds, were each task bound to its own cores and all bursts one task's."""
    all_cores, tasks = cores_of(run, step.cpus or run.job.cpus), step.tasks or 1
    cores, left = math.ceil(all_cores / tasks), _part(all_cores, share) // tasks
    seconds, threads = step.cpu_seconds or 0, step.busy_threads or 0
    if left < 1:
        return math.inf
    extra = _stretch(seconds, cores, left, 0)
    if keeps_threads and threads <= left:
        rest = max(0.0, seconds - (step.busy_threads_cpu_seconds or 0))
        return min(extra, _stretch(rest, cores, left, threads))
    return extra


def _part(cores: int, share: float) -> int:
    return math.floor(round(cores * share, 6))


def _stretch(seconds: float, cores: int, left: int, taken: int) -> float:
    """The time that `left` cores add to bursts that filled all but the `taken` of `cores`."""
    return seconds / (cores - taken) * (cores / left - 1) if cores > left else 0.0
