"""The frozen values that the tracker gives to everything else."""

from typing import NamedTuple

from msgspec import Struct

from agent.cgroups.reader import Cgroup
from agent.jobs.identity.allocation import Allocation
from agent.records import JobSample, StepSample
from agent.schedulers.scheduler import StepKind


class Counts(Struct, frozen=True):
    """Since the agent started."""

    jobs_started: int = 0
    jobs_ended: int = 0
    steps_started: int = 0
    steps_ended: int = 0
    oom_kills: int = 0


class JobsCpu(NamedTuple):
    """The CPU time of all jobs since the agent started, as of the last tick."""

    seconds: float = 0.0
    gaps: int = 0  # how often a job's could not be read, or not to its end


class SampledJob(Struct, frozen=True, gc=False):
    sample: JobSample
    cpuset: frozenset[int] | None


class SampledStep(Struct, frozen=True, gc=False):
    sample: StepSample
    kind: StepKind
    cpuset: frozenset[int] | None  # its job's, or else its own
    has_cgroup: bool
    has_ended: bool  # and its end is about to be written


class JobsSnapshot(Struct, frozen=True, kw_only=True):
    """The jobs and steps whose start is written, with their latest samples."""

    jobs: tuple[SampledJob, ...] = ()  # in order: job 9 comes before job 10
    steps: tuple[SampledStep, ...] = ()  # by job, and numbered steps before named ones
    step_count: int | None = None  # this includes any step whose record could not be made
    # Of each job that counts in the node's totals. None unless all jobs can be seen.
    allocations: tuple[Allocation, ...] | None = None
    ending: frozenset[str] = frozenset()  # the keys of the jobs that wait to be told how they ended
    counts: Counts = Counts()
    cpu: JobsCpu = JobsCpu()

    @property
    def job_samples(self) -> list[JobSample]:
        return [job.sample for job in self.jobs]

    @property
    def step_samples(self) -> list[StepSample]:
        return [step.sample for step in self.steps]


class LiveStep(Struct, frozen=True, eq=False):
    key: str
    id: str | None
    cgroup: Cgroup | None  # it may be its job's
    has_ended: bool
    is_extern: bool
    began_at: float | None  # by the monotonic clock


class LiveJob(Struct, frozen=True, eq=False):
    """A job as it is now, for collectors, from when it is found until its end is written."""

    key: str
    id: str
    cgroup: Cgroup | None
    allocation: Allocation
    steps: tuple[LiveStep, ...]
    # False once its last task has left, though its Epilog may still run. None if only a
    # declaration shows the job.
    has_tasks: bool | None
    held: Allocation | None  # what it counts for in the node's totals, if anything
