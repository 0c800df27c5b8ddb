"""What one source says that a job or a step was given, and how a job ended."""

from msgspec import Struct

from agent.records import Request

MAX_LABEL = 256


class ReportedAllocation(Struct, frozen=True, kw_only=True, gc=False):
    """A figure is None if the source does not know it."""

    cpus: int | None = None
    millicpus: int | None = None  # where `cpus` is rounded up from it
    cpuset: frozenset[int] | None = None  # which CPUs, where the source is a cgroup
    mem_bytes: int | None = None
    uid: int | None = None
    gpu_ids: tuple[str, ...] | None = None
    gpu_uuids: tuple[str, ...] | None = None  # of the same GPUs, or MIG instances
    array_id: str | None = None
    het_id: str | None = None
    account: str | None = None
    partition: str | None = None
    name: str | None = None
    nodes: int | None = None
    time_limit_seconds: int | None = None
    mem_per_cpu_bytes: int | None = None
    cpus_per_task: int | None = None
    request: Request | None = None
    cgroup_name: str | None = None  # such as its SLUID

    @property
    def array_or_het_id(self) -> str | None:
        """The job's id within its array or its heterogeneous job."""
        return self.array_id or self.het_id


class Outcome(Struct, frozen=True, kw_only=True, gc=False):
    state: str | None = None  # in Slurm's words, such as COMPLETED or TIMEOUT
    exit_code: int | None = None
    exit_signal: int | None = None


UNKNOWN = ReportedAllocation()


def label(text: str | None) -> str | None:
    """An account or a partition, if it is one line of a sane length. A user may have chosen it."""
    return text if text and text.isprintable() and len(text) <= MAX_LABEL else None
