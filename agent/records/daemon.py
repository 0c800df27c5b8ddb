"""What the agent says of itself and of its sources."""

from agent.errors import printable
from agent.records.base import Audience, Record


class AgentStarted(Record, frozen=True, tag="agent_started"):
    audience = Audience.EVERYONE

    version: str
    pid: int
    root: str
    socket: str
    config_file: str | None
    interval_seconds: float


class AgentStopped(Record, frozen=True, tag="agent_stopped"):
    audience = Audience.EVERYONE

    signal: str | None
    lines_dropped: int


class ConfigReloaded(Record, frozen=True, tag="config_reloaded"):
    audience = Audience.EVERYONE

    config_file: str | None
    needs_restart: tuple[str, ...]


class ConfigRejected(Record, frozen=True, tag="config_rejected"):
    audience = Audience.EVERYONE
    level = "error"

    error: str


class SourceRecord(Record, frozen=True):
    source: str

    @property
    def audience(self) -> Audience:  # type: ignore[override]
        """A source of the whole node is one word. One such as ``step 12.0`` is some user's."""
        return Audience.ADMINISTRATORS if " " in self.source else Audience.EVERYONE


class SourceFailed(SourceRecord, frozen=True, tag="source_failed"):
    level = "warning"

    error: str


class SourceRecovered(SourceRecord, frozen=True, tag="source_recovered"):
    pass


class LinesDropped(Record, frozen=True, tag="lines_dropped"):
    audience = Audience.EVERYONE
    level = "warning"

    count: int
    samples: int
    events: int


class InternalError(Record, frozen=True, tag="internal_error"):
    level = "error"

    logger: str
    message: str

    @classmethod
    def of(cls, logger: str, text: str) -> "InternalError":
        """With the end of `text`, which is where a traceback gives the cause."""
        return cls(logger=logger, message="\n".join(map(printable, text[-3000:].split("\n"))))
