"""A job and a step: a key, a cgroup and a few frozen values, each of which one module replaces."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agent.cgroups.reader import Cgroup
from agent.jobs.identity import allocation
from agent.jobs.identity.allocation import Allocation, AllocationSources
from agent.jobs.identity.answers import Identity
from agent.jobs.lifecycle.state import LifecycleState
from agent.jobs.usage.censuses import Censuses
from agent.jobs.usage.readings import Readings, StepSums
from agent.records import JobRecord, Offsets, StepRecord
from agent.schedulers.declared.files import Subject
from agent.schedulers.scheduler import Scheduler, StepKind


class DeclaredAs(Struct, frozen=True, kw_only=True, gc=False):
    """Which declaration is for a job or a step. Its figures are among the allocation's sources."""

    subject: Subject | None = None  # until it is withdrawn
    written_time: float | None = None  # of its file, as a time of day
    is_merged: bool = False  # this was a stand-in, and the one with the cgroup has been found
    other_key: str | None = None  # it was found with both a cgroup and a declaration


class RunOrigin(Struct, frozen=True, kw_only=True, gc=False):
    """When a job or a step began, and what it had used before its cgroup was first read."""

    start_time: float | None = None  # the time of day
    began_at: float | None = None  # the monotonic time, if the agent missed the start
    remembered: JobRecord | StepRecord | None = None  # the record from which it carries on
    offsets: Offsets | None = None  # if its run did not begin with its cgroup
    # Of a job:
    first_cgroup_key: str | None = None  # since the agent started, if this is a later cgroup
    has_ended_with_cgroup: bool = False  # while the agent was down, and it is still declared
    was_absent: bool = False  # it ended while the agent was down, and is only `remembered`


class Tracked(Struct, eq=False, kw_only=True, weakref=True):
    """What a job and a step have in common. One with no cgroup stands in for a declaration."""

    key: str  # it can change until its start is written
    cgroup: Cgroup | None = None
    has_directory: bool = False  # its cgroup still exists
    life: LifecycleState
    declaration: DeclaredAs = DeclaredAs()
    origin: RunOrigin = RunOrigin()
    identity: Identity = Identity()
    reported: AllocationSources = AllocationSources()
    allocation: Allocation = Allocation()
    readings: Readings = Readings()
    sampled_at: float | None = None

    @property
    def first_task_at(self) -> float | None:
        began_at = self.origin.began_at
        return self.life.first_task_at if began_at is None else began_at

    def learn(self, **fields: Any) -> None:
        """Replace these fields of `reported`, and derive each allocation that rests on them."""
        if (changed := replace(self.reported, **fields)) != self.reported:
            self.reported = changed
            self._allocate()

    def _allocate(self) -> None:
        raise NotImplementedError


class Job(Tracked, kw_only=True):
    scheduler: Scheduler
    id: str
    cgroup_key: str | None = None  # which is also its own key, unless it is declared
    steps: "dict[Step, None]" = {}
    first_step: "Step | None" = None
    has_several_steps: bool = False  # now or earlier
    is_on_first_node: bool = False  # as one of its steps shows
    ended_steps: StepSums = StepSums()

    def __post_init__(self) -> None:
        self._allocate_own()

    @property
    def source(self) -> str:
        """The name under which its failures are reported."""
        return f"job {self.id}"

    @property
    def measured_by(self) -> "Job | Step":
        """Whose readings and times are the job's: its one step's, if they share their cgroup."""
        first = self.first_step
        return first if first and first.shares_job_cgroup else self

    @property
    def outlasts_cgroup(self) -> bool:
        """Whether it may go on without its cgroup, as Slurm's does between steps on a node.

        A job is over with its script, and one that has no steps with its cgroup.
        """
        is_over_with_cgroup = self.is_on_first_node or self.origin.has_ended_with_cgroup
        return self.measured_by is self and not is_over_with_cgroup

    @property
    def is_between_steps(self) -> bool:
        """Whether only its declaration shows that it holds the node."""
        return (
            not self.has_directory and self.reported.declared is not None and self.outlasts_cgroup
        )

    @property
    def error(self) -> str | None:
        """Why a counter is missing. Its steps report what is wrong with its allocation."""
        return self.readings.latest.error

    def first_reported(self, fact: str) -> Any:
        return self.reported.first_reported(fact, self.origin.remembered)

    def add(self, step: "Step") -> None:
        step.job, step.kind = self, self.scheduler.step_kind(step.id)
        step.shares_job_cgroup = step.cgroup is not None and step.cgroup is self.cgroup
        self.steps[step] = None
        self.has_several_steps = self.first_step is not None
        self.first_step = self.first_step or step
        self.is_on_first_node |= step.kind.marks_first_node
        step._allocate()

    def release_steps(self) -> None:
        """Break the cycle that would keep a finished job until the next garbage collection."""
        self.first_step = None

    def copy(self) -> "Job":
        """With copies of its steps, so that a reading of it changes nothing that is tracked."""
        job = replace(self)
        steps = {step: replace(step, job=job) for step in self.steps}
        job.steps = dict.fromkeys(steps.values())
        job.first_step = self.first_step and steps.get(self.first_step, self.first_step)
        return job

    def _allocate(self) -> None:
        for step in self.steps:
            step._allocate_own()
        self._allocate_own()

    def _allocate_own(self) -> None:
        first, uid = self.first_step, self.reported.uid
        # Steps may overlap, so only a lone declared step shows what an undeclared job has.
        if first and not (self.cgroup or self.reported.declared or self.has_several_steps):
            self.allocation = first.allocation
            return
        if uid is None and first and first.reported.declared:
            uid = first.reported.declared.uid
        self.allocation = allocation.of_job(self.scheduler, self.reported, uid)


class Step(Tracked, kw_only=True):
    job: Job
    id: str | None  # None where the scheduler's jobs have no steps
    kind: StepKind = StepKind()
    shares_job_cgroup: bool = False
    censuses: Censuses = Censuses()

    @property
    def name(self) -> str:
        return self.job.id if self.id is None else f"{self.job.id}.{self.id}"

    @property
    def source(self) -> str:
        """The name under which its failures are reported."""
        return f"step {self.name}"

    @property
    def measured_by(self) -> "Step":
        return self

    @property
    def has_step_daemon(self) -> bool:
        return self.job.scheduler.step_daemon is not None

    @property
    def error(self) -> str | None:
        """Why a figure that should be there is missing."""
        own, jobs = self.reported, self.job.reported
        of_cgroups = own.limits.error or self.readings.latest.error or jobs.limits.error
        return of_cgroups or own.controller.error or jobs.controller.error

    def _allocate(self) -> None:
        self._allocate_own()
        self.job._allocate_own()

    def _allocate_own(self) -> None:
        job = self.job
        self.allocation = allocation.of_step(
            job.scheduler, job.reported, self.reported, shares_cgroup=self.shares_job_cgroup
        )


def job_of(tracked: Job | Step) -> Job:
    return tracked.job if isinstance(tracked, Step) else tracked
