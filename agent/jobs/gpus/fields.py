"""The GPU fields of a job's or a step's record, as functions of its `gpu_use`."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import asdict, replace

from agent.gpus.totals import between
from agent.jobs.gpus.meter import GpuMeter
from agent.records import GpuTotals, GpuUse


def since_tick(meter: GpuMeter | None, *, is_job: bool) -> dict[str, Any]:
    if not (meter and (uses := meter.uses())):
        return {}
    # A step's mean is over the GPUs that it is on now.
    current = [use for use in uses if is_job or use.busy_percent != 0 or use.mem_used_bytes != 0]
    return _fields(uses, current or uses, is_job) | {
        "gpu_mem_used_bytes": _sum(use.mem_used_bytes for use in uses),
        "gpu_mem_peak_bytes": meter.mem_peak,
    }


def at_end(meter: GpuMeter | None, *, is_job: bool) -> dict[str, Any]:
    if meter is None:
        return {}
    meter.go_stale()  # one reading alone says nothing of a life
    fields = of_whole_life(meter.uses(), is_job=is_job)
    memory = {"gpu_mem_used_bytes": meter.mem_used, "gpu_mem_peak_bytes": meter.mem_peak}
    return fields and fields | memory


def of_whole_life(uses: Sequence[GpuUse] | None, *, is_job: bool) -> dict[str, Any]:
    """With the figures of all the time that was seen, in place of those since the last tick."""
    lives = tuple(map(_whole_life, uses or ()))
    return _fields(lives, lives, is_job) if lives else {}


def _whole_life(use: GpuUse) -> GpuUse:
    figures = between(GpuTotals(), use.totals)
    return use if figures is None else replace(use, **asdict(figures), idle=figures.idle)


def _fields(uses: Sequence[GpuUse], averaged: Sequence[GpuUse], is_job: bool) -> dict[str, Any]:
    fields = {
        "gpu_busy_percent": _mean([use.busy_percent for use in averaged]),
        "gpu_sm_percent": _mean([use.sm_percent for use in averaged]),
    }
    if not is_job:  # a GPU, its idleness and its energy belong to the job
        of_step = (replace(use, idle=None, energy_joules=None) for use in uses)
        return fields | {"gpu_use": tuple(of_step)}
    return fields | {
        "gpu_use": uses,
        "gpus_idle": _sum(use.idle for use in uses),
        "gpu_energy_joules": _sum(use.energy_joules for use in uses),
        "gpu_seconds": _sum(_busy_seconds(use.totals) for use in uses),
        "gpu_seen_seconds": _mean([use.totals.seen_seconds for use in uses]),
    }


def _busy_seconds(totals: GpuTotals) -> float | None:
    life = between(GpuTotals(), totals)
    return totals.busy_seconds if life and life.busy_percent is not None else None


def _sum(figures: Iterable[float | None]) -> float | None:
    """Here and in `_mean`, one unknown figure makes the result unknown."""
    listed = list(figures)
    return None if None in listed else round(sum(filter(None, listed)), 3)


def _mean(figures: Sequence[float | None]) -> float | None:
    return None if None in figures else round(sum(each or 0 for each in figures) / len(figures), 1)
