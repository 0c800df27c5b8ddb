"""The GPU fields of a job's or a step's record, from its meter."""

from typing import Any

from agent.jobs.gpus.meter import GpuMeter
from agent.runs.gpu_fields import gpu_fields, of_whole_life, rounded_sum


def since_tick(meter: GpuMeter | None, *, is_job: bool) -> dict[str, Any]:
    if not (meter and (uses := meter.uses())):
        return {}
    # A step's mean is over the GPUs that it is on now.
    current = [use for use in uses if is_job or use.busy_percent != 0 or use.mem_used_bytes != 0]
    return gpu_fields(uses, current or uses, is_job) | {
        "gpu_mem_used_bytes": rounded_sum(use.mem_used_bytes for use in uses),
        "gpu_mem_peak_bytes": meter.mem_peak,
    }


def at_end(meter: GpuMeter | None, *, is_job: bool) -> dict[str, Any]:
    if meter is None:
        return {}
    meter.go_stale()  # one reading alone says nothing of a life
    fields = of_whole_life(meter.uses(), is_job=is_job)
    memory = {"gpu_mem_used_bytes": meter.mem_used, "gpu_mem_peak_bytes": meter.mem_peak}
    return fields and fields | memory
