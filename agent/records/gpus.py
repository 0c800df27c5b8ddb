"""The records of the GPUs themselves, and of what a job or a step did on each."""

from msgspec import Struct

from agent.records.base import Amount, Audience, Bytes, Record


class GpuTotals(Struct, frozen=True, gc=False):
    """Counters that only grow. A mean over any span comes from the difference of two of these."""

    seen_seconds: Amount = 0  # the time with a figure for how busy the GPU was
    busy_seconds: Amount = 0  # the busy part of that time
    unclear_seconds: Amount = 0  # the time in which the work could not be measured or told apart
    shared_seconds: Amount = 0  # the time in which the GPU was shared
    sm_seen_seconds: Amount = 0  # the time with a figure for SM activity
    sm_seconds: Amount = 0  # that time, weighted by the activity
    energy_seen_seconds: Amount = 0  # the time with a figure for energy
    energy_joules: Amount = 0  # the energy in that time


class GpuUse(Struct, frozen=True, kw_only=True, gc=False):
    """One GPU of a job or a step. One that was given, and cannot be named, has no address."""

    address: str | None = None  # its PCI address; null for one that was given and cannot be named
    uuid: str | None = None  # its UUID
    instance: int | None = None  # its MIG instance or partition; null for a whole GPU
    given: bool | None = None  # whether the job was given it
    # whether it was ever seen in use; never false in a closing record if under half of the life was
    # read
    opened: bool | None = None
    # whether the job left it idle; never true in a closing record if under half of the life was
    # read. Null for a step.
    idle: bool | None = None
    # for how long the job has left it idle, up to this record; 0 while it is busy. Null for a step.
    idle_seconds: Amount | None = None
    shared: bool | None = None  # whether another job or an outside process was on it too
    busy_percent: Amount | None = None  # the share of the time in which a kernel ran
    sm_percent: Amount | None = None  # the activity of its multiprocessors
    mem_used_bytes: Bytes | None = None  # what the processes hold on it
    mem_peak_bytes: Bytes | None = None  # the highest reading of that
    mem_total_bytes: Bytes | None = None  # all of its memory
    energy_joules: Amount | None = None  # its energy while the job had it alone; null for a step
    xids: tuple[int, ...] = ()  # the first eight different Xids of the GPU in the job's life
    totals: GpuTotals = GpuTotals()  # counters since the job or step began

    @property
    def total_joules(self) -> float | None:
        return self.totals.energy_joules if self.totals.energy_seen_seconds else None


# One a tick for each GPU, MIG instance and partition, while they are being read.
class GpuSample(Record, frozen=True, kw_only=True, tag="gpu_sample"):
    audience = Audience.EVERYONE
    sheddable = True

    address: str | None  # its PCI address
    uuid: str | None  # its UUID
    instance: int | None  # its MIG instance or partition; null for a whole GPU
    vendor: str | None  # `nvidia` or `amd`
    model: str | None  # the driver's name for it
    allocated: bool | None  # whether a job was given all or part of it
    # whether several jobs are on it, or a job and an outside process that may be working
    shared: bool | None
    processes: int | None  # how many are on it
    busy_percent: float | None  # the share of the time since the last tick in which a kernel ran
    sm_percent: float | None  # the activity of its multiprocessors since the last tick
    mem_used_bytes: int | None  # its memory in use, without the driver's reserve
    mem_unattributed_bytes: int | None  # what processes outside any job hold
    mem_total_bytes: int | None  # all of its memory, with the driver's reserve
    power_watts: float | None  # its power at the last reading
    energy_joules: float | None  # its energy since the last tick
    # whether heat or the power supply slows it; the power cap does not count
    throttled: bool | None
    ecc_corrected: int | None  # corrected errors since the driver was loaded
    ecc_uncorrected: int | None  # uncorrected errors since the driver was loaded
    ecc_uncorrected_lifetime: int | None  # uncorrected errors in the GPU's life
    # false if it has [failed a check](gpus.md#health); null if it cannot be read, or is waiting for
    # the fabric manager
    healthy: bool | None


# An error that NVIDIA's driver has announced. The same line comes at most once a minute.
class GpuError(Record, frozen=True, kw_only=True, tag="gpu_error"):
    address: str | None  # the GPU's PCI address
    uuid: str | None  # its UUID
    instance: int | None  # its MIG instance, if the driver names one
    xid: int | None  # the error's number, or null if the GPU has become unavailable
    error: str  # what it means, in words
    hardware: bool  # whether it fails the node's health
    # all the jobs on that GPU, since the driver does not say whose error it is; empty for an error
    # from the kernel's log
    jobs: tuple[str, ...]

    @property
    def level(self) -> str:  # type: ignore[override]
        return "error" if self.hardware else "warning"
