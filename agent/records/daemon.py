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


# The error of any other source, such as `controller`, can name someone's job.
_PUBLIC_SOURCES = frozenset(
    {"cpus_online", "cpu_times", "meminfo", "cgroups", "declared", "output", "metrics", "group"}
    | {"topology", "lstopo", "pci", "switches", "lsf", "lsf_gap", "lsf_checkpoint", "history"}
    | {"gpus", "config"}
)


class SourceRecord(Record, frozen=True):
    source: str

    @property
    def audience(self) -> Audience:  # type: ignore[override]
        return Audience.EVERYONE if self.source in _PUBLIC_SOURCES else Audience.ADMINISTRATORS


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
