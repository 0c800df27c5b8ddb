"""Adds up the readings of one GPU, or of a job's or a step's part of it."""

from msgspec import Struct
from msgspec.structs import astuple

from agent.records import GpuTotals
from agent.runs.gpu_totals import Figures, between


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
        self.totals = _added(self.totals, figures, seconds)
        self.latest, self.latest_seconds = figures, seconds

    def since_tick(self) -> Figures:
        """The figures since the last tick, or with no new reading the last, less its energy."""
        if (latest := self.latest) is None:
            return Figures()
        return between(self.at_tick, self.totals) or Figures(
            busy_percent=latest.busy_percent, sm_percent=latest.sm_percent, shared=latest.shared
        )


def _added(totals: GpuTotals, figures: Figures, seconds: float) -> GpuTotals:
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
