"""A job and a step, as data. Only the tracker and its parts write to them."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, Protocol, TypeVar

from msgspec import Struct, field

from agent.cgroups.files import Limits
from agent.cgroups.mounts import UNIFIED
from agent.cgroups.polling import Poller
from agent.cgroups.reader import Cgroup
from agent.jobs.allocation import Allocation, JobClaims, StepClaims, allocation_of
from agent.jobs.censuses import Censuses
from agent.jobs.gpus.meter import GpuMeter
from agent.jobs.lifecycle import Life
from agent.jobs.readings import Readings
from agent.records import JobRecord, JobSample, Offsets, StepRecord, StepSample
from agent.schedulers.declared.files import Subject
from agent.schedulers.grant import Grant, Outcome
from agent.schedulers.scheduler import Identity, Scheduler, Slot, StepKind

T = TypeVar("T")


class Answer(Struct, Generic[T], frozen=True):
    """What is known so far of a question that takes time."""

    value: T | None = None
    is_awaited: bool = False  # more is to come soon
    is_pending: bool = False  # more is to come, soon or not
    error: str | None = None


class Unit(Struct, eq=False, kw_only=True, weakref=True):
    """What a job and a step have in common. One with no cgroup stands in for a declaration."""

    life: Life
    key: str
    other_key: str | None = None  # it was found with both a cgroup and a declaration
    cgroup: Cgroup | None = None
    limits: Limits = Limits()
    readings: Readings = Readings()
    poller: Poller | None = None  # since its cgroup was last read between ticks
    gpus: GpuMeter | None = None  # once the GPUs have been read in its life
    controller: Answer[Grant] = Answer()
    user: str | None = None
    # Its allocation is asked for several times a tick, and seldom changes.
    allocate: Callable[[JobClaims | StepClaims], Allocation] = field(
        default_factory=lambda: lru_cache(maxsize=1)(allocation_of)
    )

    start_time: float | None = None  # the time of day, which only a step of the clock changes
    began_at: float | None = None  # on the tracker's clock, if that was learned and not seen
    remembered: JobRecord | StepRecord | None = None  # its last record before the agent started
    sampled_at: float | None = None
    offsets: Offsets | None = None  # if its run did not begin with its cgroup

    has_directory: bool = False  # its cgroup still exists
    declared: Grant | None = None  # the figures outlast a withdrawal
    declared_as: Subject | None = None  # until the declaration is withdrawn
    declared_time: float | None = None  # when its file was written, as a time of day
    is_merged: bool = False  # it was a stand-in, and the one with the cgroup has been found

    @property
    def keys(self) -> tuple[str, ...]:
        """Those that an earlier run of the agent may have known it by."""
        return (self.key, self.other_key) if self.other_key else (self.key,)

    @property
    def first_in(self) -> float | None:
        return self.life.first_in if self.began_at is None else self.began_at


class Job(Unit, kw_only=True):
    scheduler: Scheduler
    id: str
    is_alias: bool = False  # its scheduler has yet to identify it, so `id` may be a stand-in
    lacks_identity: bool = False  # its scheduler may have more to tell of it
    pod: str | None = None
    slot: Slot = Slot()
    cgroup_key: str | None = None  # which is also its own key, unless it is declared
    first_cgroup_key: str | None = None  # since the agent started, if this is a later cgroup
    path_cluster: str | None = None
    awaits_id: bool = False
    node_name: str | None = None
    path_uid: int | None = None
    task_uid: int | None = None  # 0 can still change: root's prologue may come before the user's
    steps: "dict[Step, None]" = {}
    first_step: "Step | None" = None
    has_several_steps: bool = False  # now or earlier
    is_on_first_node: bool = False  # as one of its steps shows
    kills_in_steps: int = 0
    cpu_in_steps: float = 0.0
    has_unread_cpu_time: bool = False  # one of its steps ended with some that no reading has
    needed_in_steps: int | None = None  # the highest that any of its steps has needed
    cpu_tallied: float = 0.0
    read_without_work_at: float | None = None  # it was read whole while only a placeholder ran
    outcome: Outcome | None = None
    was_absent: bool = False  # it ended while the agent was down, and is only `remembered`
    was_sampled_with_cgroup: bool = False  # the last time
    has_ended_with_cgroup: bool = False  # while the agent was down, and is still declared
    released_at: float | None = None  # its declaration was withdrawn, after its last task left
    sample: JobSample | None = None  # its latest record
    previous: JobRecord | None = None  # the same, but it outlasts a sample that fails

    @property
    def uid(self) -> int | None:
        return self.task_uid if self.path_uid is None else self.path_uid

    @property
    def source(self) -> str:
        """The name under which its failures are reported."""
        return f"job {self.id}"

    @property
    def measured(self) -> "Job | Step":
        """Whose readings and times are the job's. Its one step's, if they share their cgroup."""
        return self.first_step if self.first_step and self.first_step.is_whole_job else self

    @property
    def outlasts_cgroup(self) -> bool:
        """Whether it may go on without its cgroup, as Slurm's does between steps on a node.

        A job is over with its script, and one that has no steps with its cgroup.
        """
        return self.measured is self and not (self.is_on_first_node or self.has_ended_with_cgroup)

    @property
    def is_between_steps(self) -> bool:
        """Whether only its declaration shows that it holds the node."""
        return self.declared is not None and self.outlasts_cgroup and not self.has_directory

    @property
    def allocation(self) -> Allocation:
        first = self.first_step
        # Steps may overlap, so only a lone declared step shows what an undeclared job has.
        if first and not (self.cgroup or self.declared or self.has_several_steps):
            return first.allocation
        uid = first.declared.uid if self.uid is None and first and first.declared else self.uid
        return self.allocate(self.claims(uid))

    @property
    def error(self) -> str | None:
        """Why a counter is missing. Its steps report what is wrong with its allocation."""
        return self.readings.latest.error

    def add(self, step: "Step") -> None:
        step.job, self.steps[step] = self, None
        self.has_several_steps = self.first_step is not None
        self.first_step = self.first_step or step
        self.is_on_first_node |= step.kind.marks_first_node

    def claims(self, uid: int | None) -> JobClaims:
        told = self.controller
        return JobClaims(
            self.limits, self.declared, told.value, told.is_pending, self.scheduler, uid, self.slot
        )

    def told(self, fact: str) -> Any:
        """A field of `Grant`, by the controller, a declaration or the agent's previous run."""
        for source in (self.controller.value, self.declared, self.remembered):
            if source and (value := getattr(source, fact, None)):
                return value
        return None

    def take_cgroup_key(self, key: str) -> None:
        """On v1 that changes until the cgroup is in every hierarchy."""
        if self.key == self.cgroup_key and not self.life.written:
            self.key = key
        self.cgroup_key = key

    def found_with(self, declared: "Job | Step") -> None:
        """A Prolog runs before there is a cgroup, so an earlier agent had the declaration's key."""
        self.key, self.other_key = declared.key, self.key


class Step(Unit, kw_only=True):
    job: Job
    id: str | None  # None where the scheduler's jobs have no steps
    root_since: float | None = None  # when a task was first seen to have uid 0
    root_task: int | None = None  # as in `TaskOwner`
    changed_at: float = 0.0  # when its cgroup last had an event, if it is the whole job
    exit_read_at: float | None = None  # its totals were read as its watched task exited
    is_populated: bool = False  # when it was last read on an event or an exit
    kills_tallied: int = 0
    censuses: Censuses = Censuses()
    srun_options: tuple[str, ...] | None = None
    sample: StepSample | None = None  # its latest record

    @property
    def name(self) -> str:
        return self.job.id if self.id is None else f"{self.job.id}.{self.id}"

    @property
    def source(self) -> str:
        """The name under which its failures are reported."""
        return f"step {self.name}"

    @property
    def kind(self) -> StepKind:
        return self.job.scheduler.step_kind(self.id)

    @property
    def measured(self) -> "Step":
        return self

    @property
    def has_supervisor(self) -> bool:
        return self.job.scheduler.supervisor is not None

    @property
    def surely_has_task(self) -> bool:
        """On v1 a task can be moved out with no event, so there the step must also be busy."""
        if not (self.cgroup and self.has_directory and self.is_populated):
            return False
        return UNIFIED in self.cgroup.mounts or bool(self.sample and self.sample.cpu_used_percent)

    @property
    def is_whole_job(self) -> bool:
        return self.cgroup is not None and self.cgroup is self.job.cgroup

    @property
    def allocation(self) -> Allocation:
        jobs, told = self.job.claims(self.job.uid), self.controller.value
        return self.allocate(StepClaims(self.limits, self.declared, told, jobs, self.is_whole_job))

    @property
    def error(self) -> str | None:
        """Why a figure that should be there is missing."""
        of_cgroups = self.limits.error or self.readings.latest.error or self.job.limits.error
        return of_cgroups or self.controller.error or self.job.controller.error

    def found_with(self, declared: "Job | Step") -> None:
        self.other_key = declared.key


def job_of(unit: Job | Step) -> Job:
    return unit.job if isinstance(unit, Step) else unit


class Inquiries(Protocol):
    """Questions that can block. A call returns at once, and starts to ask if that is needed."""

    def user_name(self, uid: int) -> Answer[str]: ...

    def identity(self, job: Job) -> Answer[Identity]:
        """What is behind an alias."""

    def grant(self, unit: Job | Step) -> Answer[Grant]:
        """What the scheduler's controller says that it has on this node."""

    def srun_options(self, step: Step) -> tuple[str, ...] | None:
        """The resources that its launcher may have asked for by itself; None while unknown."""

    def outcome(self, job: Job) -> Answer[Outcome]:
        """How a job has ended. Its end waits for as long as this is awaited, up to a limit."""
