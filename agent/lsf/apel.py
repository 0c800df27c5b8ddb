"""APEL's individual job messages, which SSM sends to the central repository."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from agent.errors import printable, quoted
from agent.formats.units import KIB
from agent.records import JobFinished

RECORDS_PER_MESSAGE = 1000

_HEADER = "APEL-individual-job-message: v0.3\n"
_BENCHMARKS = ("si2k", "hepspec", "hepscore23")


class ServiceLevel(NamedTuple):
    benchmark: str
    value: float


def parse_service_level(text: str) -> ServiceLevel:
    """The benchmark and score of ``hepscore23=12.5``."""
    benchmark, _, score = text.lower().partition("=")
    is_number = score.replace(".", "", 1).isdecimal() and math.isfinite(float(score))
    if benchmark not in _BENCHMARKS or not is_number:
        raise ValueError(
            f"expected {', '.join(_BENCHMARKS)}, then = and a number, found {quoted(text)}"
        )
    return ServiceLevel(benchmark, float(score))


def is_exported(job: JobFinished) -> bool:
    """APEL has no record for a job that never started."""
    return job.start_time is not None


def message(jobs: Sequence[JobFinished], *, mpi: bool, level: ServiceLevel | None) -> bytes:
    return (_HEADER + "".join(_record(job, mpi, level) for job in jobs)).encode()


def _record(job: JobFinished, mpi: bool, level: ServiceLevel | None) -> str:
    fields = {
        "Site": job.site,
        "MachineName": job.machine,
        "Queue": job.queue,
        "LocalJobId": job.job,
        "LocalUserId": job.user,
        "WallDuration": job.wall_seconds,
        "CpuDuration": job.cpu_seconds or 0,
        "Processors": job.processors if mpi else 0,
        "NodeCount": job.node_count if mpi else 0,
        "StartTime": job.start_time,
        "EndTime": job.end_time,
        "InfrastructureDescription": "APEL-CREAM-LSF",
        "InfrastructureType": "local",
        "MemoryReal": (job.mem_peak_bytes or 0) // KIB,
        "MemoryVirtual": (job.swap_peak_bytes or 0) // KIB,
        "ServiceLevelType": level and level.benchmark,
        "ServiceLevel": level and level.value,
    }
    lines = (
        f"{key}: {_escaped(str(value))}\n" for key, value in fields.items() if value is not None
    )
    return "".join(lines) + "%%\n"


def _escaped(value: str) -> str:
    """Escape line breaks, which would start a new key, and ``%%``, which could end the record."""
    return printable(value).replace("%%", "%25%25")
