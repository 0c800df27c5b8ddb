"""The records of a job step, from its start to its end."""

from typing import Literal

from agent.records.base import Audience, Record

CpusSource = Literal["declared", "step", "job", "controller", "declared_job", "none"]
MemSource = CpusSource | Literal["unlimited"]


class StepRecord(Record, frozen=True):
    audience = Audience.OWNER

    scheduler: str
    job: str
    step: str | None
    step_key: str
    array_id: str | None
    uid: str | None
    user: str | None
    cpus: int | None
    cpus_source: CpusSource
    cpu_scaling: int | None
    cpu_clamped: bool | None
    mem_allocated_bytes: int | None
    mem_source: MemSource
    mem_scaling: int | None
    mem_clamped: bool | None
    gpus: int | None
    gpu_ids: tuple[str, ...] | None
    cpu_seconds: float | None
    cpu_used_percent: float | None
    cpu_pressure_percent: float | None
    mem_used_bytes: int | None
    mem_anon_bytes: int | None
    mem_shared_bytes: int | None
    mem_cache_bytes: int | None
    mem_peak_bytes: int | None
    mem_peak_sampled: bool | None
    mem_pressure_percent: float | None
    oom_kills: int | None


class StepSample(StepRecord, frozen=True, tag="step_sample"):
    sheddable = True


class StepStarted(StepRecord, frozen=True, tag="step_started"):
    already_running: bool


class StepEnded(StepRecord, frozen=True, tag="step_ended"):
    wall_seconds: float | None
    cpu_efficiency_percent: float | None
    mem_efficiency_percent: float | None
    complete: bool
