"""Makes the frozen values of `snapshot.py` from the tracked jobs and steps."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from agent.cgroups.tasks import pids_in
from agent.jobs.identity import allocation
from agent.jobs.identity.allocation import Allocation, AllocationSources
from agent.jobs.job import Job, Step
from agent.jobs.lifecycle.state import Line, Phase
from agent.jobs.snapshot import LiveJob, LiveStep, SampledJob, SampledStep
from agent.records import JobSample, StepSample

Running = tuple[Job, list[Step]]
Latest = Callable[[Job | Step], JobSample | StepSample | None]


def in_order(running: Iterable[Running]) -> list[Running]:
    """Job 9 comes before job 10, and numbered steps before named ones."""
    jobs = sorted(running, key=lambda pair: (len(pair[0].id), pair[0].id))
    return [(job, sorted(steps, key=_rank)) for job, steps in jobs]


def of_jobs(running: Iterable[Running], latest: Latest) -> tuple[SampledJob, ...]:
    return tuple(
        SampledJob(sample, job.reported.limits.cpuset or None)
        for job, _ in running
        if isinstance(sample := latest(job), JobSample)
    )


def of_steps(running: Iterable[Running], latest: Latest) -> tuple[SampledStep, ...]:
    return tuple(
        SampledStep(
            sample,
            step.kind,
            cpuset=job.reported.limits.cpuset or step.reported.limits.cpuset or None,
            has_cgroup=step.cgroup is not None,
            has_ended=step.life.phase is Phase.ENDED,
        )
        for job, steps in running
        for step in steps
        if isinstance(sample := latest(step), StepSample)
    )


def running_steps(job: Job) -> list[Step]:
    """Those whose start is written, and whose end is not."""
    return [step for step in job.steps if step.life.written is Line.START]


def live_jobs(jobs: list[Job]) -> list[LiveJob]:
    """One for each key. A job that has handed its key on may have a step whose end is to come."""
    steps = defaultdict(list)
    for step in (step for job in jobs for step in job.steps if step.life.written is not Line.END):
        has_ended = step.life.phase is Phase.ENDED
        steps[step.job.key].append(
            LiveStep(
                step.key, step.id, step.cgroup, has_ended, step.kind.is_extern, step.first_task_at
            )
        )
    return [
        LiveJob(
            job.key,
            job.id,
            job.cgroup,
            job.allocation,
            (*steps[job.key],),
            _has_tasks(job),
            _held(job),
        )
        for job in jobs
        if job.life.written is not Line.END
    ]


def allocations(jobs: Iterable[Job]) -> tuple[Allocation, ...]:
    """What each job counts for in the node's totals."""
    holdings, taken = [], frozenset[int]()
    for job in jobs:
        if held := _held(job):
            # PBS gives a stopped job's CPUs to the next job. Count each CPU once.
            if job.scheduler.suspends_by_signal and (cpuset := held.cpuset):
                held, taken = held.on_cpus(cpuset - taken), taken | cpuset
            holdings.append(held)
    return tuple(holdings)


def has_hidden_processes(step: Step) -> bool:
    """Whether its owner or its job's id would be in /proc, and cannot be seen there."""
    if step.cgroup is None:
        return False
    if step.job.identity.is_alias and step.has_step_daemon:  # whose title has the id
        return True
    lacks_owner = step.allocation.uid is None and not step.kind.is_extern
    return lacks_owner and any(pids_in(step.cgroup))


def _has_tasks(job: Job) -> bool | None:
    if job.first_step is None and job.declaration.subject:
        return None
    return any(step.life.phase in (Phase.PENDING, Phase.RUNNING) for step in job.steps)


def _rank(step: Step) -> str:
    name = step.id or ""
    return name.zfill(10) if name[:1].isdigit() else name


def _held(job: Job) -> Allocation | None:
    running, reported = running_steps(job), job.reported
    if job.cgroup and running:
        held = job.allocation
        has_asked_for_none = (
            held.cpus is None and job.scheduler.millicpus(reported.limits, reported.slot) == 0
        )
        # The scheduler gives a suspended job's CPUs to others. Its memory stays where it is.
        is_suspended = job.measured_by.readings.known.frozen
        return held.on_cpus(frozenset()) if has_asked_for_none or is_suspended else held
    if len(running) == 1 and not job.declaration.subject:
        return running[0].allocation
    if not (running or job.declaration.subject):
        return None
    only_declared = AllocationSources(declared=reported.declared)
    return allocation.of_job(job.scheduler, only_declared, reported.uid)
