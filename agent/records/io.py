"""The traffic of the node's file systems and networks, and what a job's record keeps of it."""

from typing import Annotated

from msgspec import Meta, Struct

from agent.records.base import Amount

MAX_COUNT = 2**63 - 1

_Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]


class IoRates(Struct, frozen=True, kw_only=True, gc=False):
    name: str  # a mount point, a Lustre file system's name, a port or an interface
    kind: str  # `nfs`, `lustre`, `infiniband` or `ethernet`
    read_bytes_per_second: float | None = None  # read from it, or received
    write_bytes_per_second: float | None = None  # written to it, or sent
    operations_per_second: float | None = None  # NFS's calls, or Lustre's metadata calls
    seconds_per_operation: float | None = None  # the mean time of a call; only for NFS


class FileSystemLoad(Struct, frozen=True, kw_only=True, gc=False):
    name: str  # as in `node_sample`
    kind: str  # `nfs` or `lustre`
    seconds: Amount = 0.0  # for how long it was busy
    bytes: _Count | None = None  # what was read and written then
    operations: _Count | None = None  # the calls then
    operation_seconds: Amount | None = None  # the time that those took, summed; only for NFS


class NodeIo(Struct, frozen=True, kw_only=True, gc=False):
    seconds: Amount = 0.0  # the time between ticks that it covers
    alone_seconds: Amount = 0.0  # the part of that in which the node had no other job
    network_seconds: Amount = 0.0  # the part of it in which a network was read
    network_bytes: _Count | None = None  # received and sent, on InfiniBand and Ethernet
    storage_seconds: Amount = 0.0  # the part of it in which a file system was read
    storage_bytes: _Count | None = None  # read and written on NFS, and on Lustre if known
    storage_operations: _Count | None = None  # the calls to NFS and Lustre
    file_systems: tuple[FileSystemLoad, ...] = ()  # the three busiest, the busiest first


class NodeIoPoint(Struct, frozen=True, array_like=True, gc=False):
    """The totals of a `NodeIo`, in the short form of a timeline."""

    network_seconds: Amount
    network_bytes: _Count | None
    storage_seconds: Amount
    storage_bytes: _Count | None
    storage_operations: _Count | None
