"""What the agent says of itself and of its sources."""

from agent.errors import printable
from agent.records.base import Audience, Record


# The first line of each agent.
class AgentStarted(Record, frozen=True, tag="agent_started"):
    audience = Audience.EVERYONE

    version: str  # the agent's release
    pid: int  # its process id
    root: str  # the directory under which it reads `sys/` and `proc/`
    socket: str  # the path of its socket
    config_file: str | None  # the config that it read, if any
    interval_seconds: float  # the time between ticks


# The last line of each agent.
class AgentStopped(Record, frozen=True, tag="agent_stopped"):
    audience = Audience.EVERYONE

    signal: str | None  # the signal that stopped it, or null after an internal error
    lines_dropped: int  # how many lines it dropped in all


# A reload was accepted.
class ConfigReloaded(Record, frozen=True, tag="config_reloaded"):
    audience = Audience.EVERYONE

    config_file: str | None  # the config that was read, if any
    needs_restart: tuple[str, ...]  # the changed settings that apply only after a restart


# A reload was rejected, and nothing has changed.
class ConfigRejected(Record, frozen=True, tag="config_rejected"):
    audience = Audience.EVERYONE
    level = "error"

    error: str  # what is wrong with the config


# The error of any other source, such as `controller`, can name someone's job.
_PUBLIC_SOURCES = frozenset(
    {"cpus_online", "cpu_times", "meminfo", "cgroups", "declared", "output", "metrics", "group"}
    | {"topology", "lstopo", "pci", "switches", "lsf", "lsf_gap", "lsf_checkpoint", "history"}
    | {"gpus", "config", "hub", "cray", "acpi", "rapl", "nfs", "lustre", "infiniband", "ethernet"}
)


class SourceRecord(Record, frozen=True):
    source: str  # [which source](running.md#when-things-break)

    @property
    def audience(self) -> Audience:  # type: ignore[override]
        return Audience.EVERYONE if self.source in _PUBLIC_SOURCES else Audience.ADMINISTRATORS


# A source has begun to fail. This is written once for each failure.
class SourceFailed(SourceRecord, frozen=True, tag="source_failed"):
    level = "warning"

    error: str  # why it fails


# A source works again.
class SourceRecovered(SourceRecord, frozen=True, tag="source_recovered"):
    pass


# Lines were dropped, and the log's reader has now caught up.
class LinesDropped(Record, frozen=True, tag="lines_dropped"):
    audience = Audience.EVERYONE
    level = "warning"

    count: int  # how many were dropped
    samples: int  # how many of those were samples
    events: int  # how many were other lines


# An error in the agent or in a library. Please report it.
class InternalError(Record, frozen=True, tag="internal_error"):
    level = "error"

    logger: str  # the part that had the error
    message: str  # the error, or the end of its traceback

    @classmethod
    def of(cls, logger: str, text: str) -> "InternalError":
        """With the end of `text`, which is where a traceback gives the cause."""
        return cls(logger=logger, message="\n".join(map(printable, text[-3000:].split("\n"))))
