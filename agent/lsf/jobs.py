"""A JOB_FINISH record as a `JobFinished`."""

import re
from typing import Literal

from msgspec import Struct

from agent.formats.units import KIB
from agent.lsf.fields import error_in, needed_fields
from agent.records import JobFinished

_COMPACT = re.compile(r"([0-9]{1,9})\*(.+)", re.DOTALL)  # LSF's SHORT_EVENTFILE: "16*host"
_EXITED, _DONE = 32, 64

_Status = Literal["done", "exited"] | None


class Accounting(Struct, frozen=True):
    """The settings that a site applies to each record."""

    site: str | None = None
    machine: str | None = None
    scale_host_factor: bool = False


def parse_job(record: bytes | str, accounting: Accounting) -> JobFinished | None:
    """The job of a record, or None for a record of another type. Raises `ValueError`.

    A `str` in place of a record is the framer's reason why it could not read one.
    """
    if isinstance(record, str):
        raise ValueError(record)
    text = record.decode(errors="replace").lstrip()
    if not text.startswith('"JOB_FINISH" '):
        return None
    fields = needed_fields(text)
    try:
        factor, utime, stime = (float(fields[name]) for name in ("hostFactor", "utime", "stime"))
    except ValueError:
        raise error_in(text) from None
    asked, hosts = _hosts(fields["askedHosts"]), _hosts(fields["execHosts"])
    if (len(asked), len(hosts)) != (int(fields["numAskedHosts"]), int(fields["numExHosts"])):
        raise error_in(text)

    start_time, end_time = int(fields["startTime"]), int(fields["eventTime"])
    scale = factor if accounting.scale_host_factor else 1.0
    wall_seconds, cpu_seconds = (
        _durations(end_time - start_time, utime, stime, scale) if start_time else (0, 0)
    )
    status = _status(int(fields["jStatus"]))
    exit_code, exit_signal = _exit(int(fields["exitStatus"]), status)
    mem_peak_bytes, swap_peak_bytes = _peaks(int(fields["maxRMem"]), int(fields["maxRSwap"]))
    slots = _slots(hosts)
    return JobFinished(
        job=fields["jobId"],
        array_index=None if fields["idx"] == "0" else fields["idx"],
        job_key=f"{fields['jobId']}[{fields['idx']}]@{fields['eventTime']}",
        user=_unquoted(fields["userName"]),
        uid=fields["userId"],
        queue=_unquoted(fields["queue"]),
        project=_unquoted(fields["projectName"]),
        status=status,
        exit_code=exit_code,
        exit_signal=exit_signal,
        submit_time=int(fields["submitTime"]) or None,
        start_time=start_time or None,
        end_time=end_time,
        wall_seconds=wall_seconds,
        cpu_seconds=cpu_seconds,
        host_factor=factor if factor > 0 else None,
        mem_peak_bytes=mem_peak_bytes,
        swap_peak_bytes=swap_peak_bytes,
        processors=sum(slots.values()),
        node_count=len(slots),
        slots=slots,
        site=accounting.site,
        machine=accounting.machine,
        # Only the daemon knows the node, and so can give these three.
        slots_here=None,
        cpu_scaling=None,
        cpu_clamped=None,
    )


def _unquoted(string: str) -> str | None:
    return string[1:-1].replace('""', '"') or None


def _hosts(quoted_hosts: str) -> list[str]:
    return quoted_hosts.split('"')[1::2]


def _status(bits: int) -> _Status:
    return "done" if bits & _DONE else "exited" if bits & _EXITED else None


def _exit(wait_status: int, status: _Status) -> tuple[int | None, int | None]:
    """The exit code and the signal, of which a job has at most one."""
    if wait_status <= 0:  # a job that was killed before it ran has a wait status of 0 too
        return 0 if status == "done" and wait_status == 0 else None, None
    signal = wait_status & 0x7F
    return (None, signal) if signal else (wait_status >> 8 & 0xFF, None)


def _peaks(memory_kb: int, swap_kb: int) -> tuple[int | None, int | None]:
    """The peaks of memory and swap. LSF writes 0 for both if it never measured the job."""
    was_measured = memory_kb > 0  # every process takes some memory
    has_swap_figure = swap_kb > 0 or (swap_kb == 0 and was_measured)
    return memory_kb * KIB if was_measured else None, swap_kb * KIB if has_swap_figure else None


def _durations(elapsed: int, utime: float, stime: float, factor: float) -> tuple[int, int | None]:
    """Wall and CPU seconds. As in APEL, the first is truncated, the second rounded half to even."""
    if elapsed < 0:
        raise ValueError(f"the job ends {-elapsed} s before it starts")
    wall, cpu = factor * elapsed, factor * (utime + stime)
    if not (factor >= 0 and wall < 1e18 and cpu < 1e18):
        raise ValueError(f"its times, with a host factor of {factor:g}, are out of range")
    return int(wall), None if utime < 0 or stime < 0 else round(cpu)


def _slots(entries: list[str]) -> dict[str, int]:
    slots: dict[str, int] = {}
    for host in entries:
        count = 1
        if compact := _COMPACT.fullmatch(host):
            count, host = int(compact[1]), compact[2]
        slots[host] = slots.get(host, 0) + count
    return slots
