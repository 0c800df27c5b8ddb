"""A job and a step, as data. Only the tracker and its roster write to them."""

from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from agent.cgroups.files import Limits
from agent.cgroups.reader import Cgroup
from agent.jobs.lifecycle import Life
from agent.jobs.readings import Readings
from agent.records import StepSample
from agent.schedulers.declared.files import Subject
from agent.schedulers.grant import Grant
from agent.schedulers.scheduler import Scheduler, StepKind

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
    cgroup: Cgroup | None = None
    limits: Limits = Limits()
    controller: Answer[Grant] = Answer()

    has_directory: bool = False  # its cgroup still exists
    declared: Grant | None = None  # the figures outlast a withdrawal
    declared_as: Subject | None = None  # until the declaration is withdrawn
    is_merged: bool = False  # it was a stand-in, and the one with the cgroup has been found


class Job(Unit, kw_only=True):
    scheduler: Scheduler
    id: str
    is_alias: bool = False  # `id` is another name, such as a SLUID, until the real id is found
    awaits_id: bool = False
    node_name: str | None = None
    path_uid: int | None = None
    task_uid: int | None = (
        None  # 0 can still change: root's prologue may come before the user's tasks
    )
    steps: "dict[Step, None]" = {}

    @property
    def uid(self) -> int | None:
        return self.task_uid if self.path_uid is None else self.path_uid


class Step(Unit, kw_only=True):
    job: Job
    id: str | None  # None where the scheduler's jobs have no steps
    key: str
    readings: Readings = Readings()
    user: str | None = None
    root_since: float | None = None  # when a task was first seen to have uid 0
    kills_tallied: int = 0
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
    def is_whole_job(self) -> bool:
        return self.cgroup is not None and self.cgroup is self.job.cgroup

    @property
    def error(self) -> str | None:
        """Why a figure that should be there is missing."""
        job = self.job
        parts = (self.limits, self.readings.latest, job.limits, self.controller, job.controller)
        return next((part.error for part in parts if part.error), None)


def job_of(unit: Job | Step) -> Job:
    return unit.job if isinstance(unit, Step) else unit


class Inquiries(Protocol):
    """Questions that can block. A call returns at once, and starts to ask if that is needed."""

    def user_name(self, uid: int) -> Answer[str]: ...

    def job_id(self, job: Job) -> Answer[str]:
        """The id behind an alias."""

    def grant(self, unit: Job | Step) -> Answer[Grant]:
        """What the scheduler's controller says that it has on this node."""
