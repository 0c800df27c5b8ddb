"""What a step was given, by the word of each source, and which source is believed."""

from collections.abc import Sequence

from msgspec import Struct

from agent.records import CpusSource, MemSource

NO_LIMIT = 2**62  # as an amount of memory


class Grant(Struct, frozen=True, kw_only=True, gc=False):
    """One source's word on a job or a step. None is no word."""

    cpus: int | None = None
    cpuset: frozenset[int] | None = None  # which CPUs, where the source is a cgroup
    mem_bytes: int | None = None
    uid: int | None = None
    gpu_ids: tuple[str, ...] | None = None
    array_id: str | None = None


SILENT = Grant()


class Allocation(Struct, frozen=True, kw_only=True, gc=False):
    """The believed figures, with their sources."""

    cpus: int | None
    cpuset: frozenset[int] | None
    cpus_source: CpusSource
    mem_bytes: int | None
    mem_source: MemSource
    uid: int | None
    gpu_ids: tuple[str, ...] | None

    @property
    def mem_limit(self) -> int | None:
        """None if there is none, or it is not known."""
        return None if self.mem_bytes == NO_LIMIT else self.mem_bytes


def choose(grants: Sequence[tuple[CpusSource, Grant]], *, unlimited: bool = False) -> Allocation:
    """Each figure from the first of `grants` that has one.

    `unlimited` is the cgroups' word that there is no memory limit, which comes last.
    """
    nobody: tuple[CpusSource, Grant] = ("none", SILENT)
    cpus_source, cpus = next((each for each in grants if each[1].cpus), nobody)
    mem_source, mem = next((each for each in grants if each[1].mem_bytes is not None), nobody)
    no_limit = unlimited and mem.mem_bytes is None
    return Allocation(
        cpus=cpus.cpus,
        cpuset=cpus.cpuset,
        cpus_source=cpus_source,
        mem_bytes=NO_LIMIT if no_limit else mem.mem_bytes,
        mem_source="unlimited" if no_limit else mem_source,
        uid=next((grant.uid for _, grant in grants if grant.uid is not None), None),
        gpu_ids=next((grant.gpu_ids for _, grant in grants if grant.gpu_ids is not None), None),
    )
