"""Adds up the node's traffic over a job's life. It is never divided between jobs."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from agent.collectors.io.traffic import Traffic, bounded_total
from agent.records import FileSystemLoad, NodeIo
from agent.runs.storage import work_seconds

MAX_SHOWN = 3
MAX_KEPT = 8
MIN_BUSY_SHARE = 0.01  # of a tick; a file system with less work was not busy in it


def of_tick(
    storage: Sequence[tuple[str, Traffic]], networks: Sequence[Traffic], seconds: float
) -> NodeIo:
    """`storage` has each file system's kind and traffic."""
    loads = (
        _load(kind, traffic, seconds)
        for kind, traffic in storage
        if traffic.operations or traffic.bytes
    )
    busy = (load for load in loads if work_seconds(load) >= MIN_BUSY_SHARE * seconds)
    network_bytes = bounded_total(*(traffic.bytes for traffic in networks))
    storage_bytes = bounded_total(*(traffic.bytes for _, traffic in storage))
    operations = bounded_total(*(traffic.operations for _, traffic in storage))
    return NodeIo(
        seconds=seconds,
        network_seconds=0 if network_bytes is None else seconds,
        network_bytes=network_bytes,
        storage_seconds=0 if storage_bytes is None and operations is None else seconds,
        storage_bytes=storage_bytes,
        storage_operations=operations,
        file_systems=_busiest(busy, MAX_SHOWN),
    )


def added(before: NodeIo, more: NodeIo) -> NodeIo:
    loads = {(load.kind, load.name): load for load in before.file_systems}
    for load in more.file_systems:
        earlier = loads.get((load.kind, load.name))
        loads[load.kind, load.name] = _both(earlier, load) if earlier else load
    return NodeIo(
        seconds=round(before.seconds + more.seconds, 2),
        alone_seconds=round(before.alone_seconds + more.alone_seconds, 2),
        network_seconds=round(before.network_seconds + more.network_seconds, 2),
        network_bytes=bounded_total(before.network_bytes, more.network_bytes),
        storage_seconds=round(before.storage_seconds + more.storage_seconds, 2),
        storage_bytes=bounded_total(before.storage_bytes, more.storage_bytes),
        storage_operations=bounded_total(before.storage_operations, more.storage_operations),
        file_systems=_busiest(loads.values(), MAX_KEPT),
    )


def shown(totals: NodeIo) -> NodeIo:
    return replace(totals, file_systems=totals.file_systems[:MAX_SHOWN])


def _load(kind: str, traffic: Traffic, seconds: float) -> FileSystemLoad:
    milliseconds = traffic.operation_milliseconds
    return FileSystemLoad(
        name=traffic.name,
        kind=kind,
        seconds=round(seconds, 2),
        bytes=traffic.bytes,
        operations=traffic.operations,
        operation_seconds=milliseconds and milliseconds / 1000,
    )


def _both(earlier: FileSystemLoad, later: FileSystemLoad) -> FileSystemLoad:
    took = bounded_total(earlier.operation_seconds, later.operation_seconds)
    return replace(
        later,
        seconds=round(earlier.seconds + later.seconds, 2),
        bytes=bounded_total(earlier.bytes, later.bytes),
        operations=bounded_total(earlier.operations, later.operations),
        operation_seconds=took and round(took, 3),
    )


def _busiest(loads: Iterable[FileSystemLoad], count: int) -> tuple[FileSystemLoad, ...]:
    return tuple(sorted(loads, key=work_seconds, reverse=True)[:count])
