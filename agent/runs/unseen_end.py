"""The closing record of a job or a step whose end was not seen, made from its last record."""

from typing import Any

from agent.records import JobEnded, JobRecord, StepEnded, StepRecord, UseRecord
from agent.runs.efficiency import cpu_efficiency, mem_efficiency, seconds_between
from agent.runs.gpu_fields import of_whole_life


def close_job(last: JobRecord) -> JobEnded:
    fields = _fields(last, JobRecord)
    return JobEnded(**fields, state=None, exit_code=None, exit_signal=None)


def close_step(last: StepRecord) -> StepEnded:
    fields = _fields(last, StepRecord)
    return StepEnded(**fields, cpu_wait_percent=None, mem_wait_percent=None, io_wait_percent=None)


def _fields(last: UseRecord, kind: type[UseRecord]) -> dict[str, Any]:
    seconds = seconds_between(last.start_time, last.read_time)
    return {
        **{name: getattr(last, name) for name in kind.__struct_fields__},
        **of_whole_life(last.gpu_use, is_job=kind is JobRecord),
        "oom_kills": last.oom_kills or None,  # a kill may be the very reason that it ended
        "end_time": None,
        "wall_seconds": None,
        "cpu_efficiency_percent": cpu_efficiency(
            last.cpu_seconds, last.exact_cpus, seconds, last.suspended_seconds
        ),
        "mem_efficiency_percent": mem_efficiency(
            last.mem_needed_peak_bytes, last.mem_allocated_bytes
        ),
        "complete": False,
    }
