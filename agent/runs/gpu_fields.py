"""The GPU fields of a job's or a step's record, as functions of its `gpu_use`."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import asdict, replace

from agent.records import GpuTotals, GpuUse
from agent.runs.figures import total
from agent.runs.gpu_totals import between

MAX_UNSEEN_SECONDS = 15.0  # or half of a life, if that is more


def if_mostly_seen(
    fields: dict[str, Any], seconds: float | None, *, is_job: bool
) -> dict[str, Any]:
    """The fields of a whole life, in which no GPU is idle that went unread for most of it."""

    def judged(use: GpuUse) -> GpuUse:
        life = seconds or 0
        if not use.idle or life - use.totals.seen_seconds <= max(MAX_UNSEEN_SECONDS, life / 2):
            return use
        return replace(use, idle=None, opened=use.opened or None)

    uses = tuple(map(judged, fields.get("gpu_use") or ()))
    return fields | gpu_fields(uses, uses, is_job) if uses else fields


def of_whole_life(uses: Sequence[GpuUse] | None, *, is_job: bool) -> dict[str, Any]:
    """The GPU fields for all the time that was seen, and not only the last tick."""
    lives = tuple(map(_whole_life, uses or ()))
    return gpu_fields(lives, lives, is_job) if lives else {}


def _whole_life(use: GpuUse) -> GpuUse:
    figures = between(GpuTotals(), use.totals)
    return use if figures is None else replace(use, **asdict(figures), idle=figures.idle)


def gpu_fields(uses: Sequence[GpuUse], averaged: Sequence[GpuUse], is_job: bool) -> dict[str, Any]:
    """The means are over the GPUs in `averaged`."""
    fields = {
        "gpu_busy_percent": _mean([use.busy_percent for use in averaged]),
        "gpu_sm_percent": _mean([use.sm_percent for use in averaged]),
    }
    if not is_job:  # a GPU, its idleness and its energy belong to the job
        of_step = (replace(use, idle=None, idle_seconds=None, energy_joules=None) for use in uses)
        return fields | {"gpu_use": tuple(of_step)}
    return fields | {
        "gpu_use": uses,
        "gpus_idle": rounded_sum(use.idle for use in uses),
        "gpu_energy_joules": rounded_sum(use.energy_joules for use in uses),
        "gpu_seconds": rounded_sum(_busy_seconds(use.totals) for use in uses),
        "gpu_seen_seconds": _mean([use.totals.seen_seconds for use in uses]),
    }


def _busy_seconds(totals: GpuTotals) -> float | None:
    life = between(GpuTotals(), totals)
    return totals.busy_seconds if life and life.busy_percent is not None else None


def rounded_sum(figures: Iterable[float | None]) -> float | None:
    """The sum, or None if any figure is unknown."""
    return (found := total(figures)) and round(found, 3)


def _mean(figures: Sequence[float | None]) -> float | None:
    return None if None in figures else round(sum(each or 0 for each in figures) / len(figures), 1)
