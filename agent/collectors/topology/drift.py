"""The hardware that was lost or gained between two readings of a node."""

from collections.abc import Iterator
from typing import NamedTuple

from agent.collectors.topology.survey import Survey
from agent.formats.units import KIB
from agent.formats.words import size
from agent.node.cpus import format_cpu_list
from agent.records import Gpu


class _Parts(NamedTuple):
    sockets: int | None = None
    gpus: tuple[Gpu, ...] | None = None


class Drift:
    """The last known CPUs, memory, sockets and GPUs. An unknown value does not count as a change.

    Sources can count differently, so a topology is compared only with one from the same source.
    """

    def __init__(self) -> None:
        self._online: frozenset[int] | None = None
        self._mem_total_kb: int | None = None
        self._parts: dict[str, _Parts] = {}

    def changes(self, reading: Survey) -> tuple[str, ...]:
        """A failed probe shows no change, since `topology_changed` needs a topology."""
        if reading.topology is None:
            return ()
        return (
            *_cpus(self._online, reading.online),
            *_memory(self._mem_total_kb, reading.mem_total_kb),
            *self._changed_parts(reading.topology.source, _parts_of(reading)),
        )

    def accept(self, reading: Survey) -> None:
        if reading.topology is None:
            return
        source, now = reading.topology.source, _parts_of(reading)
        known = self._parts.get(source, _Parts())
        if self._changed_parts(source, now):
            self.forget_topology()  # or another source would report the same change again
        self._parts[source] = _Parts(
            now.sockets or known.sockets, known.gpus if now.gpus is None else now.gpus
        )
        self._online = reading.online or self._online
        self._mem_total_kb = reading.mem_total_kb or self._mem_total_kb

    def forget_topology(self) -> None:
        self._parts.clear()

    def _changed_parts(self, source: str, now: _Parts) -> list[str]:
        known = self._parts.get(source, _Parts())
        return [*_sockets(known.sockets, now.sockets), *_gpus(known.gpus, now.gpus)]


def _parts_of(reading: Survey) -> _Parts:
    """The sockets are unknown if the topology and the online list disagree, as in a hot-plug."""
    topology = reading.topology
    assert topology
    agrees = reading.online is not None and topology.threads == len(reading.online)
    return _Parts(topology.sockets if agrees else None, topology.gpu_devices)


def _cpus(before: frozenset[int] | None, after: frozenset[int] | None) -> Iterator[str]:
    if before and after:
        for verb, cpus in (("lost", before - after), ("gained", after - before)):
            if cpus:
                yield f"{verb} CPU{'s' * (len(cpus) > 1)} {format_cpu_list(cpus)}"


def _memory(before: int | None, after: int | None) -> Iterator[str]:
    if before and after and before != after:
        amount, total = size(abs(after - before) * KIB), size(after * KIB)
        yield f"{_verb(before, after)} memory: {amount}, which makes {total}"


def _sockets(before: int | None, after: int | None) -> Iterator[str]:
    if before and after and before != after:
        yield f"{_verb(before, after)} sockets: {abs(after - before)}, which makes {after}"


def _gpus(before: tuple[Gpu, ...] | None, after: tuple[Gpu, ...] | None) -> Iterator[str]:
    if before is not None and after is not None:
        for verb, these, others in (("lost", before, after), ("gained", after, before)):
            at_address = {other.address: other for other in others}
            for gpu in these:
                if gpu.address not in at_address or not _is_same(gpu, at_address[gpu.address]):
                    yield f"{verb} GPU {gpu.address} ({gpu.model or gpu.pci_id})"


def _is_same(one: Gpu, other: Gpu) -> bool:
    """Compare device ids. The model name is ignored, as it depends on the driver."""
    ids = {one.device_id, other.device_id}
    return len(ids) == 1 or None in ids


def _verb(before: int, after: int) -> str:
    return "lost" if after < before else "gained"
