"""What is known of a job or a step beyond its cgroups, some of it from questions that take time."""

from enum import Enum, auto
from typing import Generic, TypeVar

from msgspec import Struct

from agent.schedulers.reported import Outcome

T = TypeVar("T")

MAX_WAIT_SECONDS = 1.0  # how long a line waits for ids, names and figures that are on their way


class More(Enum):
    """Whether more of an answer is to come."""

    NO = auto()
    SOON = auto()  # a line should wait for it
    LATER = auto()


class Answer(Struct, Generic[T], frozen=True, gc=False):
    value: T | None = None
    more: More = More.NO
    error: str | None = None


class Identity(Struct, frozen=True, kw_only=True, gc=False):
    user: str | None = None
    # Of a job:
    is_alias: bool = False  # its id is a SLUID or the like, which its scheduler has yet to resolve
    is_final: bool = True  # its scheduler has no more to tell of its id, its pod or its slot
    awaits_id: bool = False
    pod: str | None = None
    cluster: str | None = None  # as its cgroup's path names it
    node_name: str | None = None  # likewise
    outcome: Outcome | None = None
    # Of a step:
    srun_options: tuple[str, ...] | None = None
