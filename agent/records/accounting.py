"""The records that come from LSF's accounting file."""

from typing import Literal

from agent.records.base import Audience, Record

GapCause = Literal["position_lost", "archive_missing", "checkpoint_lost", "first_run"]


class JobFinished(Record, frozen=True, tag="job_finished"):
    audience = Audience.OWNER
    must_deliver = True

    job: str
    array_index: str | None
    job_key: str
    user: str | None
    uid: str
    queue: str | None
    project: str | None
    status: Literal["done", "exited"] | None
    exit_code: int | None
    exit_signal: int | None
    submit_time: int | None
    start_time: int | None
    end_time: int
    wall_seconds: int
    cpu_seconds: int | None
    host_factor: float | None
    mem_peak_bytes: int | None
    swap_peak_bytes: int | None
    processors: int
    node_count: int
    slots: dict[str, int]
    site: str | None
    machine: str | None
    slots_here: int | None
    cpu_scaling: int | None
    cpu_clamped: bool | None


class RecordRejected(Record, frozen=True, tag="record_rejected"):
    level = "warning"
    must_deliver = True

    file: str
    line: int
    error: str


class AccountingGap(Record, frozen=True, tag="accounting_gap"):
    audience = Audience.EVERYONE
    level = "warning"
    must_deliver = True

    file: str
    cause: GapCause
    error: str
    previous_end_time: int | None
    next_end_time: int | None
