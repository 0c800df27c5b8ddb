"""The frozen picture of the jobs and steps that the tracker gives to everything else."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from msgspec import Struct

from agent.cgroups.files import Limits
from agent.jobs.allocation import Allocation, JobClaims, allocation_of
from agent.jobs.lifecycle import Line
from agent.jobs.model import Job, Step, job_of
from agent.records import JobSample, StepEnded, StepSample
from agent.schedulers.scheduler import StepKind

U = TypeVar("U", Job, Step)


class Tally(Struct, frozen=True):
    """Counts since the agent started."""

    jobs_started: int = 0
    jobs_ended: int = 0
    steps_started: int = 0
    steps_ended: int = 0
    oom_kills: int = 0


class JobsCpu(NamedTuple):
    """The CPU time of all jobs since the agent started, as of the last tick."""

    seconds: float = 0.0
    gaps: int = 0  # how often a job's could not be read, or not to its end


class Samples(NamedTuple):
    jobs: list[JobSample]
    steps: list[StepSample]


class JobView(Struct, frozen=True, gc=False):
    sample: JobSample
    cpuset: frozenset[int] | None


class StepView(Struct, frozen=True, gc=False):
    sample: StepSample
    kind: StepKind
    cpuset: frozenset[int] | None  # its job's, or else its own
    has_cgroup: bool


class Workload(Struct, frozen=True, kw_only=True):
    steps: tuple[StepView, ...] = ()  # by job and step
    step_count: int | None = None  # this includes any step whose record could not be made
    jobs: tuple[JobView, ...] = ()
    held: tuple[Allocation, ...] = ()  # by each job that counts in the node's totals
    ended: tuple[StepEnded, ...] = ()
    ending: frozenset[str] = frozenset()  # the keys of the jobs that wait to be told how they ended
    tally: Tally = Tally()

    @property
    def job_samples(self) -> list[JobSample]:
        return [job.sample for job in self.jobs]

    @property
    def samples(self) -> list[StepSample]:
        return [step.sample for step in self.steps]


def running_steps(job: Job) -> list[Step]:
    """Those whose start is written, and whose end is not."""
    return [step for step in job.steps if step.life.written is Line.START]


def in_order(units: Iterable[U]) -> list[U]:
    """Job 9 comes before job 10, and numbered steps before named ones."""

    def rank(unit: U) -> tuple[int, str, str]:
        job, name = job_of(unit).id, unit.id or ""
        return len(job), job, name.zfill(10) if name[:1].isdigit() else name

    return sorted(units, key=rank)


def of_steps(steps: Iterable[Step]) -> tuple[StepView, ...]:
    return tuple(
        StepView(
            sample=step.sample,
            kind=step.kind,
            cpuset=step.job.limits.cpuset or step.limits.cpuset or None,
            has_cgroup=step.cgroup is not None,
        )
        for step in steps
        if step.sample
    )


def of_jobs(jobs: Iterable[Job]) -> tuple[JobView, ...]:
    return tuple(JobView(job.sample, job.limits.cpuset or None) for job in jobs if job.sample)


def held_by(jobs: Iterable[Job]) -> tuple[Allocation, ...]:
    """If a signal's suspension cannot be seen, it still shows as a CPU that two jobs have."""
    holdings, taken = [], frozenset[int]()
    for job in jobs:
        if held := _held(job):
            if job.scheduler.suspends_by_signal and (cpuset := held.cpuset):
                held, taken = held.on(cpuset - taken), taken | cpuset
            holdings.append(held)
    return tuple(holdings)


def _held(job: Job) -> Allocation | None:
    """What a job counts for in the node's totals, if it counts."""
    running = running_steps(job)
    if job.cgroup and running:
        held = job.allocation
        has_asked_for_none = (
            held.cpus is None and job.scheduler.millicpus(job.limits, job.slot) == 0
        )
        # The scheduler gives a suspended job's CPUs to others. Its memory stays where it is.
        is_suspended = job.measured.readings.known.frozen
        return held.on(frozenset()) if has_asked_for_none or is_suspended else held
    if len(running) == 1 and not job.declared_as:
        return running[0].allocation
    if not (running or job.declared_as):
        return None
    return allocation_of(JobClaims(Limits(), job.declared, None, False, job.scheduler, job.uid))
