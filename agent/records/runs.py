"""All that is known of one run of a job on one node: what a report is made from."""

from msgspec import Struct

from agent.records.jobs import JobEnded, StepEnded


class Point(Struct, frozen=True, gc=False):
    """One moment of a job's timeline."""

    time: float
    cpu_seconds: float | None  # since the job began
    mem_needed_bytes: int | None  # the highest reading since the point before
    gpu_seconds: float | None = None  # since the job began
    gpu_seen_seconds: float | None = None
    suspended_seconds: float | None = None


class Run(Struct, frozen=True, kw_only=True):
    """A job or step that is still running has the closing record of its last sample."""

    host: str | None
    running: bool
    job: JobEnded
    steps: tuple[StepEnded, ...] = ()  # in order of their start
    running_steps: tuple[str, ...] = ()  # the keys of those that have not ended
    steps_left_out: int = 0
    timeline: tuple[Point, ...] = ()
