"""What every record has, and who may see it."""

from enum import Enum, auto
from typing import Annotated, ClassVar, NamedTuple, Protocol

from msgspec import Meta, Struct

SCHEMA = 1

Amount = Annotated[float, Meta(ge=0, le=1e21)]
SignedAmount = Annotated[float, Meta(ge=-1e21, le=1e21)]
Bytes = Annotated[int, Meta(ge=0, lt=2**62)]


class Audience(Enum):
    """Who may see a record on the socket."""

    ADMINISTRATORS = auto()  # root, the agent's own user and the members of `socket.group`
    OWNER = auto()  # those, and the user whose `uid` is in the record
    EVERYONE = auto()


class Record(Struct, frozen=True, kw_only=True, gc=False, tag_field="event"):
    """A new kind of record is for administrators alone, until it names a wider `audience`."""

    audience: ClassVar[Audience] = Audience.ADMINISTRATORS
    level: ClassVar[str] = "info"
    sheddable: ClassVar[bool] = False  # the next tick brings another, so a full buffer drops it
    must_deliver: ClassVar[bool] = False  # it is never dropped: its maker waits until it is written

    @property
    def event(self) -> str:
        return str(self.__struct_config__.tag)


class Viewer(NamedTuple):
    """Whoever asks a question or follows the lines."""

    who: str  # a uid, or over TCP an address
    sees_all: bool
    is_rate_limited: bool

    def sees(self, record: Record) -> bool:
        is_own = record.audience is Audience.OWNER and getattr(record, "uid", None) == self.who
        return self.sees_all or is_own or record.audience is Audience.EVERYONE


UNFILTERED = Viewer("", sees_all=True, is_rate_limited=False)  # for what a command already holds


class Emit(Protocol):
    def __call__(self, *records: Record) -> None:
        """Take one record, or all of one tick's samples of one kind."""


def discard(*records: Record) -> None:
    """The `Emit` of commands, which want answers and no lines."""
