"""The closing record of a job or a step whose end was not seen, made from its last record."""

from typing import Any

from msgspec.structs import replace

from agent.records import JobEnded, JobRecord, StepEnded, StepRecord, UseRecord
from agent.runs.efficiency import busy_percent, mem_efficiency, seconds_between
from agent.runs.gpu_fields import if_mostly_seen, of_whole_life


def close_job(last: JobRecord) -> JobEnded:
    end = JobEnded(**_fields(last, JobRecord), state=None, exit_code=None, exit_signal=None)
    return replace(end, cpu_efficiency_percent=busy_percent(end))


def close_step(last: StepRecord) -> StepEnded:
    end = StepEnded(**_fields(last, StepRecord))
    return replace(end, cpu_efficiency_percent=busy_percent(end))


def _fields(last: UseRecord, kind: type[UseRecord]) -> dict[str, Any]:
    seconds, is_job = seconds_between(last.start_time, last.read_time), kind is JobRecord
    return {
        **{name: getattr(last, name) for name in kind.__struct_fields__},
        **if_mostly_seen(of_whole_life(last.gpu_use, is_job=is_job), seconds, is_job=is_job),
        "oom_kills": last.oom_kills or None,  # a kill may be the very reason that it ended
        "end_time": None,
        "wall_seconds": None,
        "cpu_efficiency_percent": None,
        "mem_efficiency_percent": mem_efficiency(
            last.mem_needed_peak_bytes, last.mem_allocated_bytes
        ),
        "complete": False,
    }
