"""Adds up the readings of one GPU, and gives the means of any span of them."""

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


def added(totals: GpuTotals, figures: Figures, seconds: float) -> GpuTotals:
    busy, sm, energy = figures.busy_percent, figures.sm_percent, figures.energy_joules
    more = GpuTotals(
        seen_seconds=0 if busy is None else seconds,
        busy_seconds=(busy or 0) / 100 * seconds,
        unclear_seconds=seconds if busy is None else 0,
        shared_seconds=seconds if figures.shared else 0,
        sm_seen_seconds=0 if sm is None else seconds,
        sm_seconds=(sm or 0) / 100 * seconds,
        energy_seen_seconds=0 if energy is None else seconds,
        energy_joules=(energy or 0) if seconds else 0,
    )
    return GpuTotals(
        *(round(a + b, 6) for a, b in zip(astuple(totals), astuple(more), strict=True))
    )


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


class Track(Struct, eq=False, kw_only=True):
    totals: GpuTotals = GpuTotals()
    at_tick: GpuTotals = GpuTotals()
    latest: Figures | None = None  # None once it is stale
    latest_seconds: float = 0.0

    @property
    def watts(self) -> float | None:
        """The mean since the last tick, or with no new reading that of the last."""
        if self.latest is None or (joules := self.latest.energy_joules) is None:
            return None
        if seconds := self.totals.energy_seen_seconds - self.at_tick.energy_seen_seconds:
            return (self.totals.energy_joules - self.at_tick.energy_joules) / seconds
        return joules / self.latest_seconds if self.latest_seconds else None

    def add(self, figures: Figures, seconds: float) -> None:
        self.totals = added(self.totals, figures, seconds)
        self.latest, self.latest_seconds = figures, seconds

    def since_tick(self) -> Figures:
        """The figures since the last tick, or with no new reading the last, less its energy."""
        if (latest := self.latest) is None:
            return Figures()
        return between(self.at_tick, self.totals) or Figures(
            busy_percent=latest.busy_percent, sm_percent=latest.sm_percent, shared=latest.shared
        )
