"""What one source says that a job or a step was given."""

from msgspec import Struct


class Grant(Struct, frozen=True, kw_only=True, gc=False):
    """A figure is None if the source does not know it."""

    cpus: int | None = None
    cpuset: frozenset[int] | None = None  # which CPUs, where the source is a cgroup
    mem_bytes: int | None = None
    uid: int | None = None
    gpu_ids: tuple[str, ...] | None = None
    array_id: str | None = None


UNKNOWN = Grant()
