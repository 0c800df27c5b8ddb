"""All that is known of one run of a job on one node: what a report is made from."""

from typing import Annotated

from msgspec import Meta, Struct

from agent.records.io import NodeIoPoint
from agent.records.jobs import JobEnded, StepEnded

_Amount = Annotated[float, Meta(ge=-1e21, le=1e21)]
_Bytes = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class Point(Struct, frozen=True, gc=False):
    """One moment of a job's timeline."""

    time: _Amount
    cpu_seconds: _Amount | None  # since the job began
    mem_needed_bytes: _Bytes | None  # the highest reading since the point before
    gpu_seconds: _Amount | None = None  # since the job began
    gpu_seen_seconds: _Amount | None = None
    suspended_seconds: _Amount | None = None
    energy_joules: _Amount | None = None
    node_io: NodeIoPoint | None = None
    io_bytes: _Amount | None = None  # its own, read and written


class Run(Struct, frozen=True, kw_only=True):
    """A job or step that is still running has the closing record of its last sample."""

    host: str | None
    running: bool
    job: JobEnded
    steps: tuple[StepEnded, ...] = ()  # in order of their start
    running_steps: tuple[str, ...] = ()  # the keys of those that have not ended
    steps_left_out: int = 0
    timeline: tuple[Point, ...] = ()
