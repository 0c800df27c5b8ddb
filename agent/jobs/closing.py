"""The closing record of a job or a step whose end was not seen, made from its last record."""

from typing import Any

from agent.jobs.gpus.fields import of_whole_life
from agent.records import JobEnded, JobRecord, StepEnded, StepRecord, UseRecord


def close_job(last: JobRecord) -> JobEnded:
    fields = _fields(last, JobRecord)
    return JobEnded(**fields, state=None, exit_code=None, exit_signal=None)


def close_step(last: StepRecord) -> StepEnded:
    fields = _fields(last, StepRecord)
    return StepEnded(**fields, cpu_wait_percent=None, mem_wait_percent=None, io_wait_percent=None)


def seconds_seen(record: UseRecord) -> float | None:
    """From its start to its last reading: the least that its wall time can be."""
    if record.start_time is None or record.read_time is None:
        return None
    return max(0.0, record.read_time - record.start_time)


def percent(part: float | None, whole: float | None) -> float | None:
    return round(100 * part / whole, 1) if part is not None and whole and whole > 0 else None


def _fields(last: UseRecord, kind: type[UseRecord]) -> dict[str, Any]:
    active = (seconds_seen(last) or 0) - (last.suspended_seconds or 0)
    return {
        **{name: getattr(last, name) for name in kind.__struct_fields__},
        **of_whole_life(last.gpu_use, is_job=kind is JobRecord),
        "oom_kills": last.oom_kills or None,  # a kill may be the very reason that it ended
        "end_time": None,
        "wall_seconds": None,
        "cpu_efficiency_percent": percent(last.cpu_seconds, active * (last.exact_cpus or 0)),
        "mem_efficiency_percent": percent(last.mem_peak_bytes, last.mem_allocated_bytes),
        "complete": False,
    }
