"""All that is known of one run of a job on one node: what a report is made from."""

from typing import Annotated

from msgspec import Meta, Struct

from agent.records.base import SignedAmount
from agent.records.io import NodeIoPoint
from agent.records.jobs import JobEnded, StepEnded

_SignedBytes = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class Point(Struct, frozen=True, gc=False):
    """One moment of a job's timeline."""

    time: SignedAmount
    cpu_seconds: SignedAmount | None  # since the job began
    mem_needed_bytes: _SignedBytes | None  # the highest reading since the point before
    gpu_seconds: SignedAmount | None = None  # since the job began
    gpu_seen_seconds: SignedAmount | None = None
    suspended_seconds: SignedAmount | None = None
    energy_joules: SignedAmount | None = None
    io_bytes: SignedAmount | None = None  # its own, read and written
    node_io: NodeIoPoint | None = None


class Run(Struct, frozen=True, kw_only=True):
    """A job or step that is still running has the closing record of its last sample."""

    host: str | None
    running: bool
    job: JobEnded
    steps: tuple[StepEnded, ...] = ()  # in order of their start
    running_steps: tuple[str, ...] = ()  # the keys of those that have not ended
    steps_left_out: int = 0
    timeline: tuple[Point, ...] = ()
