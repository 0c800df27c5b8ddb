"""The records that come from LSF's accounting file."""

from typing import Literal

from agent.records.base import Audience, Record

GapCause = Literal["position_lost", "archive_missing", "checkpoint_lost", "first_run"]


# A job in LSF's accounting file. Its name and command are left out.
class JobFinished(Record, frozen=True, tag="job_finished"):
    audience = Audience.OWNER
    must_deliver = True

    job: str  # LSF's job id
    array_index: str | None  # its index, if any; -1 for pending elements killed together
    job_key: str  # the job, index and end time: the same when a line is repeated
    user: str | None  # the owner's name, or null if LSF left it empty
    uid: str  # the owner's uid
    queue: str | None  # its queue, or null if LSF left it empty
    project: str | None  # its project, or null if LSF left it empty
    status: Literal["done", "exited"] | None  # how it ended
    exit_code: int | None  # its exit code, unless a signal ended it
    exit_signal: int | None  # the signal that ended it
    submit_time: int | None  # when it was submitted
    start_time: int | None  # when it started, or null if it never ran
    end_time: int  # when it ended
    wall_seconds: int  # its wall time, times `host_factor` if scaling is on
    cpu_seconds: int | None  # its CPU time, times `host_factor` if scaling is on
    host_factor: float | None  # the CPU factor of its first host
    mem_peak_bytes: int | None  # its peak memory, if LSF measured it
    swap_peak_bytes: int | None  # its peak swap, if LSF measured it
    processors: int  # its count of slots
    node_count: int  # its count of hosts
    slots: dict[str, int]  # its slots, by host
    site: str | None  # the config's `lsf.site`
    machine: str | None  # the config's `lsf.machine`
    slots_here: int | None  # its slots on this node, with `lsf.this_host_only`
    cpu_scaling: int | None  # those slots as a percentage of this node's CPUs
    cpu_clamped: bool | None  # whether `cpu_scaling` was moved to lie within its bounds


# A record of LSF's accounting could not be read.
class RecordRejected(Record, frozen=True, tag="record_rejected"):
    level = "warning"
    must_deliver = True

    file: str  # the accounting file
    line: int  # the record's line number
    error: str  # what is wrong with the record


# Jobs may be missing from the `job_finished` lines at this point.
class AccountingGap(Record, frozen=True, tag="accounting_gap"):
    audience = Audience.EVERYONE
    level = "warning"
    must_deliver = True

    file: str  # the accounting file, `lsf.file`
    cause: GapCause  # [what happened](lsf.md#gaps)
    error: str  # what was found, in words
    previous_end_time: int | None  # the end of the last job before the gap, if that is known
    next_end_time: int | None  # the end of the first job after the gap, if one has finished
