"""What discovery tells the tracker."""

import os
from enum import Enum, auto

from msgspec import Struct

from agent.cgroups.reader import Cgroup
from agent.schedulers.declared.files import Subject
from agent.schedulers.reported import ReportedAllocation
from agent.schedulers.scheduler import Scheduler


class Timing(Enum):
    LIVE = auto()  # it has just happened
    LATE = auto()  # it happened at some unknown time
    BEFORE = auto()  # it was there when the agent first looked


class Place(Struct, frozen=True, kw_only=True):
    """A step's cgroups, and what their path says. A job without steps has one cgroup for both."""

    path: str
    cgroup: Cgroup
    job_cgroup: Cgroup
    scheduler: Scheduler
    job_id: str
    job_key: str
    is_alias: bool  # `job_id` is a SLUID or a slot, or a pod's name has yet to be found
    is_container: bool  # it may hold another scheduler's jobs
    step_id: str | None
    uid: int | None
    node_name: str | None
    cluster: str | None


class Observation(Struct, frozen=True, kw_only=True):
    timing: Timing = Timing.LATE

    @property
    def seen_live(self) -> bool:
        return self.timing is Timing.LIVE


class Found(Observation, frozen=True):
    place: Place
    key: str


class Missed(Observation, frozen=True):
    """A step's cgroup came and went before it could be read."""

    place: Place


class Changed(Observation, frozen=True):
    """A step's cgroup is worth reading again."""

    path: str
    key: str  # on v1 this changes if the cgroup is not yet in every hierarchy
    tasks_moved: bool = False
    job_key: str | None = None  # likewise, and only on v1


class Gone(Observation, frozen=True):
    """The cgroup of a step or of a job is removed, or is left behind with no process."""

    path: str


class Declared(Observation, frozen=True):
    subject: Subject
    reported: ReportedAllocation
    key: str
    job_key: str  # for the job, if this is the first that is known of it
    written_time: float | None = None
    shows_all_use: bool = False  # whatever it runs here will be in a cgroup that is followed


class MissedDeclaration(Observation, frozen=True):
    subject: Subject


class Withdrawn(Observation, frozen=True):
    subject: Subject


class ScanEnded(Observation, frozen=True):
    """The last observation of a scan."""

    can_read_cgroups: bool
    has_seen_all: bool  # no job can be hidden in a directory that was unreadable


def random_key() -> str:
    """The key of a job or a step that has nothing of its own to be known by after a restart."""
    return os.urandom(8).hex()
