"""Reads the cgroups of jobs and steps, and keeps what it reads with them.

A tick gives the `changes` since the last one. Without those, every file is read.
"""

from msgspec.structs import replace

from agent.cgroups.census import Census, take_census
from agent.cgroups.files import LIMITS, Usage
from agent.cgroups.polling import Changes, Poller
from agent.cgroups.tasks import are_stopped
from agent.jobs.lifecycle import Line, Phase
from agent.jobs.model import Job, Step, job_of
from agent.jobs.needs import FileUse, together
from agent.jobs.readings import Readings
from agent.runs.figures import highest


def read_limits(job: Job, changes: Changes | None = None) -> None:
    if job.cgroup and job.has_directory and not _has_current_limits(job, changes):
        job.limits = job.cgroup.read_limits(job.limits)


def sample_step(step: Step, now: float, changes: Changes | None = None) -> None:
    """Read a step that has tasks, with a census of their processes if one is due."""
    census = None
    if step.cgroup and step.has_directory and step.censuses.is_due(step.first_in, now):
        census = take_census(step.cgroup)
    read_step(step, now, changes, census)


def read_step(
    step: Step, now: float, changes: Changes | None = None, census: Census | None = None
) -> None:
    """The counters come first, as the cgroup may be about to go."""
    if not (step.cgroup and step.has_directory):
        return
    job, before = step.job, step.readings.known
    has_current_limits = _has_current_limits(step, changes)
    usage = _read_usage(step, now, changes)
    if job.scheduler.suspends_by_signal and not usage.frozen:
        stopped = are_stopped(step.cgroup)
        usage = usage if stopped is None else replace(usage, frozen=stopped)
    if census:
        step.censuses = step.censuses.add(census, usage, now)
    step.readings = step.readings.add(usage, now, step.censuses.files)
    _add_to_job(step, before)
    job.needed_in_steps = highest(job.needed_in_steps, step.readings.needs.peak)
    if not has_current_limits:
        step.limits = step.cgroup.read_limits(step.limits)
    if step.is_whole_job:
        job.limits = step.limits


def read_totals(unit: Job | Step, now: float) -> bool:
    """Returns whether it has read each counter that a closing record cannot do without."""
    assert unit.cgroup
    known, usage = unit.readings.known, unit.cgroup.read_totals()
    unit.readings = unit.readings.add(usage, now)
    if isinstance(unit, Step):
        _add_to_job(unit, known)
    return usage.cpu_seconds is not None and (usage.mem_peak is not None or known.mem_peak is None)


def read_job(job: Job, now: float, changes: Changes | None = None) -> bool:
    """Read it after its steps. Returns whether all of its counters could be read."""
    if not (job.cgroup and job.has_directory) or job.measured is not job:
        return False
    usage = _read_usage(job, now, changes if is_sampled(job) else None)
    if usage.oom_kills is not None and job.kills_in_steps > usage.oom_kills:
        # v1 counts a kill only in the victim's own cgroup, which can be two levels down.
        usage = replace(usage, oom_kills=job.kills_in_steps, oom_kills_below={})
    if not usage.frozen and (frozen := _are_steps_frozen(job)) not in (None, usage.frozen):
        usage = replace(usage, frozen=frozen)
    job.readings = job.readings.add(usage, now, _file_use(job))
    needs = job.readings.needs
    # A step may have been read at a better moment.
    if needs.latest is not None and (job.needed_in_steps or 0) > (needs.peak or 0):
        job.readings = replace(job.readings, needs=replace(needs, peak=job.needed_in_steps))
    return job.readings.is_whole


def discard_early_readings(step: Step) -> None:
    """A reading from before a step's tasks came says nothing, and may predate its limits too."""
    if step.cgroup and step.life.phase is Phase.PENDING and not step.readings.known.cpu_seconds:
        step.readings = Readings()
        step.limits = replace(step.limits, unreadable=frozenset(LIMITS))


def discard_readings_of_no_work(unit: Job | Step) -> None:
    """If its end was missed, counters that were all still 0 are not what it used."""
    if not unit.life.complete and unit.readings.shows_no_work:
        unit.readings = Readings()


def close_files(unit: Job | Step) -> None:
    """A job's files are kept open only while it has steps to sample."""
    job = job_of(unit)
    for cgroup in filter(None, (unit.cgroup, None if is_sampled(job) else job.cgroup)):
        cgroup.close()


def is_sampled(job: Job) -> bool:
    return any(step.life.written is Line.START for step in job.steps)


def _add_to_job(step: Step, before: Usage) -> None:
    known = step.readings.known
    step.job.kills_in_steps += (known.oom_kills or 0) - (before.oom_kills or 0)
    step.job.cpu_in_steps += (known.cpu_seconds or 0) - (before.cpu_seconds or 0)


def _file_use(job: Job) -> FileUse | None:
    running = (step for step in job.steps if step.life.phase is Phase.RUNNING)
    uses = [step.censuses.files for step in running if step.censuses.files]
    return together(uses) if uses or job.readings.needs.files.at else None


def _read_usage(unit: Job | Step, now: float, changes: Changes | None) -> Usage:
    assert unit.cgroup
    if changes is None:
        unit.poller = None
        return unit.cgroup.read_usage()
    unit.poller = unit.poller or Poller(unit.cgroup)
    return unit.poller.read(changes, now)


def _has_current_limits(unit: Job | Step, changes: Changes | None) -> bool:
    is_unwritten = changes and unit.poller and unit.poller.has_same_settings(changes)
    return bool(is_unwritten) and not unit.limits.unreadable


def _are_steps_frozen(job: Job) -> bool | None:
    """Slurm suspends a job by freezing each of its steps, and not the job's own cgroup."""
    frozen = None
    for step in job.steps:
        if step.life.phase is Phase.RUNNING and not step.kind.is_placeholder:
            frozen = step.readings.known.frozen
            if not frozen:
                break
    return frozen
