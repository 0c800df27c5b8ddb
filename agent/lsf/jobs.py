"""A JOB_FINISH record as a `JobFinished`. `make bench` measures this."""

import re
from typing import Literal

from msgspec import Struct

from agent.formats.units import KIB
from agent.lsf.fields import fault_in, needed_fields
from agent.records import JobFinished

_COMPACT = re.compile(r"([0-9]{1,9})\*(.+)", re.DOTALL)  # LSF's SHORT_EVENTFILE: "16*host"
_EXITED, _DONE = 32, 64


class Accounting(Struct, frozen=True):
    """A site's own part of each record."""

    site: str | None = None
    machine: str | None = None
    scale_host_factor: bool = False


def parse_job(record: bytes | str, accounting: Accounting) -> JobFinished | None:
    """None for a record of another type. Raises `ValueError`, also for the framer's own faults."""
    if isinstance(record, str):
        raise ValueError(record)
    text = record.decode("utf-8", "replace").lstrip()
    if not text.startswith('"JOB_FINISH" '):
        return None
    (
        ended, job, uid, submitted, started, user, queue, asked_count, asked, host_count, hosts,
        flags, factor_text, user_time, system_time, project, wait_text, index, memory, swap,
    ) = needed_fields(text)  # fmt: skip
    try:
        factor, utime, stime = float(factor_text), float(user_time), float(system_time)
        wait_status, memory_kb, swap_kb = int(wait_text), int(memory), int(swap)
    except ValueError:
        raise fault_in(text) from None
    if (asked or asked_count != "0") and asked.count('"') != 2 * int(asked_count):
        raise fault_in(text)
    processors = len(entries := hosts.split('"')[1::2])
    if processors != int(host_count):
        raise fault_in(text)
    if processors and "*" not in hosts and entries.count(entries[0]) == processors:
        slots = {entries[0]: processors}  # most jobs run on one host
    else:
        slots = _slots(entries)
        processors = sum(slots.values())

    start_time, end_time, bits = int(started), int(ended), int(flags)
    scale = factor if accounting.scale_host_factor else 1.0
    wall_seconds, cpu_seconds = (
        _durations(end_time - start_time, utime, stime, scale) if start_time else (0, 0)
    )
    status: Literal["done", "exited"] | None
    status = "done" if bits & _DONE else "exited" if bits & _EXITED else None
    exit_signal = wait_status & 0x7F if wait_status > 0 else 0
    # A job that was killed before it ran has a wait status of 0 too.
    has_exit_code = not exit_signal and (wait_status > 0 or (status == "done" and not wait_status))
    # LSF writes 0 for a job that it never measured: no process takes no memory.
    mem_peak_bytes = memory_kb * KIB if memory_kb > 0 else None
    swap_peak_bytes = swap_kb * KIB if swap_kb > 0 or (swap_kb == 0 and mem_peak_bytes) else None
    # By position, as naming 26 fields takes a sixth of the time.
    return JobFinished(
        job,
        None if index == "0" else index,  # array_index
        f"{job}[{index}]@{ended}",  # job_key
        user[1:-1].replace('""', '"') or None,
        uid,
        queue[1:-1].replace('""', '"') or None,
        project[1:-1].replace('""', '"') or None,
        status,
        wait_status >> 8 & 0xFF if has_exit_code else None,  # exit_code
        exit_signal or None,
        int(submitted) or None,
        start_time or None,
        end_time,
        wall_seconds,
        cpu_seconds,
        factor if factor > 0 else None,
        mem_peak_bytes,
        swap_peak_bytes,
        processors,
        len(slots),  # node_count
        slots,
        accounting.site,
        accounting.machine,
        None,  # slots_here, cpu_scaling and cpu_clamped are the daemon's to give
        None,
        None,
    )


def _durations(elapsed: int, utime: float, stime: float, factor: float) -> tuple[int, int | None]:
    """As APEL has them: wall time is cut, and CPU time rounded half to even."""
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
        if "*" in host and (compact := _COMPACT.fullmatch(host)):
            count, host = int(compact[1]), compact[2]
        slots[host] = slots.get(host, 0) + count
    return slots
