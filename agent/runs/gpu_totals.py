"""The means of one GPU over any span, from two of its totals."""

from msgspec import Struct
from msgspec.structs import astuple

from agent.records import GpuTotals

IDLE_PERCENT = 1.0
# A figure is given only if no more than this share of the time is in doubt.
MAX_SHARE_IN_DOUBT = 0.1


class Figures(Struct, frozen=True, kw_only=True, gc=False):
    """Those of a GPU, or of one job's or step's part of it, in one reading or over a span."""

    busy_percent: float | None = None
    sm_percent: float | None = None
    energy_joules: float | None = None
    shared: bool | None = None

    @property
    def idle(self) -> bool | None:
        return None if self.busy_percent is None else self.busy_percent < IDLE_PERCENT


def between(before: GpuTotals, after: GpuTotals) -> Figures | None:
    """The figures between two totals, or None if nothing was read in between."""
    span = GpuTotals(*(b - a for a, b in zip(astuple(before), astuple(after), strict=True)))
    if not (seconds := span.seen_seconds + span.unclear_seconds):
        return None
    tolerated = MAX_SHARE_IN_DOUBT * seconds
    has_busy = span.unclear_seconds <= tolerated
    has_sm = seconds - span.sm_seen_seconds <= tolerated
    has_energy = span.energy_seen_seconds and span.shared_seconds <= tolerated
    return Figures(
        busy_percent=round(100 * span.busy_seconds / span.seen_seconds, 1) if has_busy else None,
        sm_percent=round(100 * span.sm_seconds / span.sm_seen_seconds, 1) if has_sm else None,
        energy_joules=round(span.energy_joules, 1) if has_energy else None,
        shared=span.shared_seconds > 0,
    )
