"""The records of the GPUs themselves, and of what a job or a step did on each."""

from typing import Annotated

from msgspec import Meta, Struct

from agent.records.base import Audience, Record

_Amount = Annotated[float, Meta(ge=0, le=1e21)]
_Bytes = Annotated[int, Meta(ge=0, lt=2**62)]


class GpuTotals(Struct, frozen=True, gc=False):
    """Counters that only grow. A mean over any span comes from the difference of two of these."""

    seen_seconds: _Amount = 0  # the time with a figure for how busy it was
    busy_seconds: _Amount = 0
    unclear_seconds: _Amount = 0  # it was read, but the work could not be measured or told apart
    shared_seconds: _Amount = 0
    sm_seen_seconds: _Amount = 0
    sm_seconds: _Amount = 0
    energy_seen_seconds: _Amount = 0
    energy_joules: _Amount = 0


class GpuUse(Struct, frozen=True, kw_only=True, gc=False):
    """One GPU of a job or a step. One that was given, and cannot be named, has no address."""

    address: str | None = None
    uuid: str | None = None
    instance: int | None = None
    given: bool | None = None
    opened: bool | None = None
    idle: bool | None = None
    shared: bool | None = None
    busy_percent: _Amount | None = None
    sm_percent: _Amount | None = None
    mem_used_bytes: _Bytes | None = None
    mem_peak_bytes: _Bytes | None = None
    energy_joules: _Amount | None = None
    xids: tuple[int, ...] = ()
    totals: GpuTotals = GpuTotals()

    @property
    def total_joules(self) -> float | None:
        return self.totals.energy_joules if self.totals.energy_seen_seconds else None


class GpuSample(Record, frozen=True, kw_only=True, tag="gpu_sample"):
    audience = Audience.EVERYONE
    sheddable = True

    address: str | None
    uuid: str | None
    instance: int | None
    vendor: str | None
    model: str | None
    allocated: bool | None
    shared: bool | None
    processes: int | None
    busy_percent: float | None
    sm_percent: float | None
    mem_used_bytes: int | None
    mem_unattributed_bytes: int | None
    mem_total_bytes: int | None
    power_watts: float | None
    energy_joules: float | None
    throttled: bool | None
    ecc_corrected: int | None
    ecc_uncorrected: int | None
    ecc_uncorrected_lifetime: int | None
    healthy: bool | None


class GpuError(Record, frozen=True, kw_only=True, tag="gpu_error"):
    address: str | None
    uuid: str | None
    instance: int | None
    xid: int | None
    error: str
    hardware: bool
    jobs: tuple[str, ...]

    @property
    def level(self) -> str:  # type: ignore[override]
        return "error" if self.hardware else "warning"
