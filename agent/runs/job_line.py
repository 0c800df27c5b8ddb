"""The part of a job's record that a sum needs, which is far quicker to read than the whole."""

from typing import Annotated

from msgspec import Meta, Struct, convert
from msgspec.structs import replace

from agent.records import EarlierAllocation, Point, UseRecord
from agent.runs.efficiency import wall_seconds
from agent.runs.run import MAX_FIGURE

_Amount = Annotated[float, Meta(ge=0, le=MAX_FIGURE)] | None


class JobLine(Struct, kw_only=True, omit_defaults=True, gc=False):
    """The fields are in the order of a line, in which the decoder looks for them."""

    timestamp: str | None = None
    event: str
    host: str | None = None
    scheduler: str | None = None
    job: str
    job_key: str
    cluster: str | None = None
    uid: str | None = None
    user: str | None = None
    start_time: _Amount = None
    read_time: _Amount = None
    boot_time: _Amount = None
    cpus: _Amount = None
    millicpus: _Amount = None
    mem_allocated_bytes: _Amount = None
    gpus: _Amount = None
    cpu_seconds: _Amount = None
    mem_needed_peak_bytes: _Amount = None
    suspended_seconds: _Amount = None
    account: str | None = None
    partition: str | None = None
    gpu_seconds: _Amount = None
    gpu_seen_seconds: _Amount = None
    energy_joules: _Amount = None
    energy_basis: str | None = None
    energy_seen_seconds: _Amount = None
    carbon_grams: _Amount = None
    program: str | None = None
    earlier_allocations: tuple[EarlierAllocation, ...] | None = None
    end_time: _Amount = None
    wall_seconds: _Amount = None
    cpu_efficiency_percent: _Amount = None
    complete: bool = False
    whole_line: bytes | None = None  # for a listing

    def __post_init__(self) -> None:
        self.millicpus = self.millicpus or (self.cpus and min(1000 * self.cpus, MAX_FIGURE))

    @property
    def is_end(self) -> bool:
        return self.event == "job_ended"

    @property
    def span(self) -> tuple[float, float]:
        """From its start to its end or its last reading; only that moment if it has no start."""
        seconds = wall_seconds(self) or 0
        if self.end_time is not None:
            return self.end_time - seconds, self.end_time
        if self.start_time is not None:
            return self.start_time, self.start_time + seconds
        return self.read_time or 0, self.read_time or 0


def line_of(job: UseRecord) -> JobLine:
    return convert(job, JobLine, from_attributes=True)


def sample_at(point: Point, run: JobLine) -> JobLine:
    """The run as it was at a point of its timeline."""
    return replace(
        run,
        event="job_sample",
        read_time=point.time,
        cpu_seconds=point.cpu_seconds,
        gpu_seconds=point.gpu_seconds,
        gpu_seen_seconds=point.gpu_seen_seconds,
        energy_joules=point.energy_joules,
        suspended_seconds=point.suspended_seconds,
        end_time=None,
        wall_seconds=None,
        complete=False,
    )
