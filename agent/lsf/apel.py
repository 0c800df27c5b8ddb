"""APEL's individual job messages, which SSM sends to the central repository.

The repository takes or refuses a message whole, after it has left the site. So each record is
checked here for all that the loader and the database of APEL 2.5.0 would refuse.
"""

import time
from collections.abc import Iterable

from agent.errors import printable, quoted
from agent.formats.service_level import ServiceLevel
from agent.formats.units import KIB
from agent.records import JobFinished

RECORDS_PER_MESSAGE = 1000

_HEADER = "APEL-individual-job-message: v0.3\n"
# The sizes of the parameters of ReplaceJobRecord, some of which are smaller than their columns.
_MAX_INTEGER = 2**31 - 1
_MAX_LENGTH = {"Site": 255, "MachineName": 255, "Queue": 100, "LocalUserId": 255}
_NULLS = ("none", "null")
# The loader allows two days, but compares UTC with its own local time.
_MAX_SECONDS_AHEAD = 86400


def check_names(site: str, machine: str | None) -> None:
    """Raise `ValueError` if APEL would refuse every record that has these names."""
    if site.lower() in _NULLS:
        raise ValueError(f"APEL reads the site {quoted(site)} as no site")
    _text("Site", site)
    _text("MachineName", machine)


def record(job: JobFinished, *, mpi: bool, level: ServiceLevel | None) -> str:
    """The record of a job that has started. Raises `ValueError` if it would spoil its message."""
    if job.end_time > time.time() + _MAX_SECONDS_AHEAD:
        raise ValueError(f"its EndTime, {job.end_time}, is more than a day in the future")
    # APEL keeps one record for each site, id and end time, and elements of an array end together.
    job_id = job.job if job.array_index is None else f"{job.job}[{job.array_index}]"
    return "".join(
        (
            _text("Site", job.site),
            _text("MachineName", job.machine),
            _text("Queue", job.queue),
            f"LocalJobId: {job_id}\n",
            _text("LocalUserId", job.user),
            _integer("WallDuration", job.wall_seconds),
            _integer("CpuDuration", job.cpu_seconds or 0),
            _integer("Processors", job.processors if mpi else 0),
            _integer("NodeCount", job.node_count if mpi else 0),
            f"StartTime: {job.start_time}\nEndTime: {job.end_time}\n",
            "InfrastructureDescription: APEL-CREAM-LSF\nInfrastructureType: local\n",
            _integer("MemoryReal", (job.mem_peak_bytes or 0) // KIB),
            _integer("MemoryVirtual", (job.swap_peak_bytes or 0) // KIB),
            f"ServiceLevelType: {level.benchmark}\nServiceLevel: {level.value}\n" if level else "",
            "%%\n",
        )
    )


def message(records: Iterable[str]) -> bytes:
    return (_HEADER + "".join(records)).encode("ascii")


def _integer(key: str, value: int) -> str:
    if value > _MAX_INTEGER:
        raise ValueError(f"its {key}, {value}, is above APEL's limit of {_MAX_INTEGER}")
    return f"{key}: {value}\n"


def _text(key: str, value: str | None) -> str:
    if value is None:
        return ""
    limit = _MAX_LENGTH[key]
    if len(escaped := _escaped(value[: limit + 1])) > limit:
        raise ValueError(f"the {key} {quoted(value)} is over APEL's limit of {limit} characters")
    return f"{key}: {escaped}\n"


def _escaped(value: str) -> str:
    """Escapes line breaks, ``%%``, which ends a record, and non-ASCII, which SSM cannot send."""
    return printable(value).encode("ascii", "backslashreplace").decode().replace("%%", "%25%25")
