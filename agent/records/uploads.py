"""What an agent sends to the hub, and the hub's answer. Both travel as MessagePack.

Either side may be of another release. So fields are only ever added, each with a default.
"""

from typing import Annotated

from msgspec import Meta, Struct

from agent.records.answers import Gap

MEDIA_TYPE = "application/msgpack"
MAX_BATCH_BYTES = 2 * 1024 * 1024

# An agent's own request has the first header, and one that it passes on for a user the others.
NODE_HEADER, UID_HEADER, SEES_ALL_HEADER = "x-node", "x-viewer-uid", "x-viewer-sees-all"

_Name = Annotated[str, Meta(max_length=256, pattern="^[^\0]*$")]
_Sentences = Annotated[tuple[Annotated[str, Meta(max_length=1000)], ...], Meta(max_length=100)]
_Time = Annotated[float, Meta(ge=0, le=1e11)]


class Position(Struct, frozen=True):
    """An end in a node's history. A power cut can give its number to another, hence the key."""

    number: Annotated[int, Meta(ge=0, le=2**62)] = 0
    key: _Name = ""


class Parcel(Struct, frozen=True):
    """One run's packed document, with enough beside it to name one that cannot be opened."""

    job: str
    since: _Time
    until: _Time
    packed: bytes


class NodeLoad(Struct, frozen=True, kw_only=True):
    """Fields of `node_sample` and of `topology`."""

    jobs: int | None = None
    cpus_online: int | None = None
    cpus_allocated: int | None = None
    cpu_used_percent: float | None = None
    mem_total_bytes: int | None = None
    mem_available_bytes: int | None = None
    gpus: int | None = None
    gpus_allocated: int | None = None


class NodeState(Struct, frozen=True, kw_only=True):
    host: _Name
    cluster: _Name | None = None
    node_name: _Name | None = None  # Slurm's for it, if that is not the host's
    version: _Name
    interval_seconds: _Time  # the longest between two of its uploads
    problems: _Sentences = ()  # of its health
    failed_sources: _Sentences = ()  # their names
    load: NodeLoad = NodeLoad()
    # A login node's section `advice` as JSON, so that the pages judge as its commands do.
    advice: Annotated[bytes, Meta(max_length=65536)] | None = None


class Batch(Struct, frozen=True, kw_only=True):
    """It has every run that ended after one position, up to another, and any that are running."""

    node: NodeState
    history: _Name  # the random id of the node's history
    after: Position
    up_to: Position
    parcels: Annotated[list[Parcel], Meta(max_length=1000)] = []
    running: list[str] | None = None  # the keys of all that run; None while more ends wait
    gaps: Annotated[list[Gap], Meta(max_length=1000)] = []
    complete_from: _Time | None = None  # the history lacks jobs that ended before this
    is_last: bool = False  # the agent is stopping


class Receipt(Struct, frozen=True, kw_only=True):
    """The hub has committed the batch."""

    position: Position  # up to which it has every end
    moved_at: float | None = None  # when the position was last confirmed
    gaps: list[Gap] = []  # those that the hub found
