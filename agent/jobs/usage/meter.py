"""Reads the cgroups of jobs and steps. It alone replaces their readings and their limits."""

from functools import reduce

from msgspec.structs import replace

from agent.cgroups.census import take_census
from agent.cgroups.files import LIMITS, Counters
from agent.cgroups.tasks import are_stopped
from agent.jobs.job import Job, Step
from agent.jobs.lifecycle.state import Line, Phase
from agent.jobs.usage.needs import FileUse, together
from agent.jobs.usage.readings import Readings, StepSums
from agent.records import UseRecord
from agent.runs.figures import highest


def read_limits(job: Job, *, keep_open: bool = False) -> None:
    """Read the job's limits. `read_step` does this where the two share a cgroup."""
    if job.cgroup and job.has_directory and job.measured_by is job:
        before = job.reported.limits
        if (limits := job.cgroup.read_limits(before, keep_open=keep_open)) != before:
            job.learn(limits=limits)


def read_step(
    step: Step, now: float, *, may_take_census: bool = False, keep_open: bool = False
) -> None:
    """Read its counters and then its limits, since the cgroup may be about to go."""
    if not ((cgroup := step.cgroup) and step.has_directory):
        return
    is_census_due = may_take_census and step.censuses.is_due(step.first_task_at, now)
    census = take_census(cgroup) if is_census_due else None
    counters = cgroup.read_counters(keep_open=keep_open)
    if step.job.scheduler.suspends_by_signal and not counters.frozen:
        stopped = are_stopped(cgroup)
        counters = counters if stopped is None else replace(counters, frozen=stopped)
    if census:
        step.censuses = step.censuses.add(census, counters, now)
    step.readings = step.readings.add(counters, now, step.censuses.files)
    before = step.reported.limits
    if (limits := cgroup.read_limits(before, keep_open=keep_open)) != before:
        step.learn(limits=limits)
    if step.shares_job_cgroup:
        step.job.learn(limits=limits)


def read_job(job: Job, now: float, *, keep_open: bool = False) -> bool:
    """Read its counters, after those of its steps. Returns whether it had them all."""
    if not (job.cgroup and job.has_directory) or job.measured_by is not job:
        return False
    counters, of_steps = job.cgroup.read_counters(keep_open=keep_open), _sums_of_steps(job)
    running = [step for step in job.steps if step.life.phase is Phase.RUNNING]
    if counters.oom_kills is not None and of_steps.oom_kills > counters.oom_kills:
        # v1 counts a kill only in the victim's own cgroup, which can be two levels down.
        counters = replace(counters, oom_kills=of_steps.oom_kills, oom_kills_below={})
    if not counters.frozen and (frozen := _are_frozen(running)) not in (None, counters.frozen):
        counters = replace(counters, frozen=frozen)
    job.readings = job.readings.add(counters, now, _file_use(job, running))
    needs = job.readings.needs
    # A step may have been read at a better moment.
    if needs.latest is not None and (of_steps.needed_peak or 0) > (needs.peak or 0):
        job.readings = replace(job.readings, needs=replace(needs, peak=of_steps.needed_peak))
    return job.readings.has_all_counters


def read_totals(tracked: Job | Step, now: float) -> bool:
    """Returns whether it has read each counter that a closing record cannot do without."""
    assert tracked.cgroup
    had_peak, totals = tracked.readings.known.mem_peak is not None, tracked.cgroup.read_totals()
    tracked.readings = tracked.readings.add(totals, now)
    return totals.cpu_seconds is not None and (totals.mem_peak is not None or not had_peak)


def add_rest_of_job(step: Step, at: float) -> None:
    """Add to the step's CPU time what its job has and none of the job's steps."""
    rest = (step.job.readings.known.cpu_seconds or 0) - _sums_of_steps(step.job).cpu_seconds
    if rest > 0:
        seconds = round((step.readings.known.cpu_seconds or 0) + rest, 6)
        step.readings = step.readings.add(Counters(cpu_seconds=seconds), at)


def restore(tracked: Job | Step, last: UseRecord, epoch: float) -> None:
    """Take what only the last record before a restart has. Its offsets are restored by now."""
    owner = tracked.measured_by
    known, kills, offsets = owner.readings.known, last.oom_kills, owner.origin.offsets
    if isinstance(tracked, Job):
        kills = kills and kills - (offsets.oom_kills if offsets else 0)
    elif offsets:  # it is its job's only step, and the job has been restored
        kills = None
    elif known.cpu_seconds is None:  # only its declaration is left
        known = replace(known, cpu_seconds=last.cpu_seconds)
    known = replace(known, oom_kills=highest(known.oom_kills, kills))
    owner.readings = replace(owner.readings.with_peaks_of(last, epoch), known=known)


def discard_early_readings(step: Step) -> None:
    """A reading from before a step's tasks came says nothing, and may predate its limits too."""
    if step.life.phase is Phase.PENDING and step.cgroup and not step.readings.known.cpu_seconds:
        step.readings = Readings()
        step.learn(limits=replace(step.reported.limits, unreadable=frozenset(LIMITS)))


def finish(tracked: Job | Step) -> None:
    """Close its files and settle its readings, just before its closing record is made."""
    if tracked.cgroup:
        tracked.cgroup.close()
    if isinstance(tracked, Step):
        tracked.job.ended_steps = tracked.job.ended_steps.add(tracked.readings)
    owner = tracked.measured_by
    # If its end was missed, counters that were all still 0 are not what it used.
    if not owner.life.complete and owner.readings.shows_no_work:
        owner.readings = Readings()


def _sums_of_steps(job: Job) -> StepSums:
    sums = job.ended_steps
    for step in job.steps:
        if step.life.written is not Line.END:
            sums = sums.add(step.readings)
    return sums


def _file_use(job: Job, running: list[Step]) -> FileUse | None:
    uses = [step.censuses.files for step in running if step.censuses.files]
    if uses:
        return reduce(together, uses)
    return FileUse() if job.readings.needs.files.at else None


def _are_frozen(running: list[Step]) -> bool | None:
    """Slurm suspends a job by freezing each of its steps, and not the job's own cgroup."""
    frozen = None
    for step in running:
        if not (step.kind.is_extern or (frozen := step.readings.known.frozen)):
            break
    return frozen
