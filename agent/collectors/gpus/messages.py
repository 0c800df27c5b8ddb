"""What the reader is asked, and what it answers. A figure that is not known is None.

A snapshot stores a `Reading`, so a later release must go on reading each field that is here.
"""

from collections.abc import Callable
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

MAX_PROCESSES = 1024  # on one GPU

# Flags that NVIDIA's driver raises on a GPU, and that only a reset takes down.
RESET_ASKED, REMAP_PENDING = "reset_asked", "remap_pending"
RESET_ACTIONS = (1, 4)  # the recovery actions that raise the first

_Percent = Annotated[float, Meta(ge=0, le=100)]
_Amount = Annotated[float, Meta(ge=0, le=1e15)]
Count = Annotated[int, Meta(ge=0, lt=2**50)]


class Request(Struct, frozen=True, kw_only=True):
    root: str
    addresses: dict[str, tuple[str, ...]]  # of the GPUs on the bus, by vendor
    nvml_library: str | None = None
    interval: float
    timeout: float
    readings: int | None = None  # how many to make; None is until it is stopped
    traces: bool = False  # whether to send each `Call`


class GpuId(NamedTuple):
    address: str | None = None
    uuid: str | None = None
    instance: int | None = None  # a MIG instance, or a partition of an AMD GPU

    def __str__(self) -> str:
        name = self.address or self.uuid or "of unknown address"
        return name if self.instance is None else f"{name}/{self.instance}"


class Process(Struct, frozen=True, omit_defaults=True, gc=False):
    pid: int
    mem_bytes: Count | None = None
    busy_percent: _Percent | None = None
    has_left: bool = False  # it worked on the GPU since the last reading, and is no longer there
    cgroups: tuple[str, ...] = ()  # its path in each hierarchy; none if it is hidden or gone


class Condition(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is read only now and then, since it seldom changes and is slow to read."""

    faults: tuple[str, ...] = ()  # each as it follows "found" in a failed health check
    notes: tuple[str, ...] = ()  # what an administrator may want to know, but fails no check
    problems: tuple[str, ...] = ()  # failed health checks of the whole node, with no verdict
    reset_flags: dict[str, bool] = {}  # whether each of those that could be read is up
    awaits_fabric: bool | None = None  # it is not yet registered with NVSwitch's fabric manager
    is_partial: bool = False  # a call that could have shown a fault gave an unknown error
    ecc_corrected: Count | None = None  # since the driver was loaded
    ecc_uncorrected: Count | None = None
    ecc_uncorrected_lifetime: Count | None = None
    uncorrected_by_block: dict[str, Count] = {}  # on AMD, where any block's count can be unreadable

    @property
    def raised_flags(self) -> frozenset[str]:
        return frozenset(flag for flag, is_up in self.reset_flags.items() if is_up)


class Device(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A GPU, or an instance of one. A mean or a sum is over `seconds`."""

    vendor: str | None = None
    address: str | None = None
    uuid: str | None = None
    instance: int | None = None
    model: str | None = None
    minor: int | None = None
    mem_total_bytes: Count | None = None
    is_divided: bool = False  # its processes are on its instances
    is_die: bool = False  # of an MI250, where one of two dies reports the power of both
    other_die: str | None = None  # its address
    seconds: _Amount = 0  # since its last reading; 0 if there was none, or it is too long ago
    busy_percent: _Percent | None = None
    sm_percent: _Percent | None = None
    mem_used_bytes: Count | None = None
    power_watts: _Amount | None = None
    energy_joules: _Amount | None = None
    throttled: bool | None = None
    processes: tuple[Process, ...] | None = None
    condition: Condition = Condition()
    error: str | None = None  # why it cannot be read

    @property
    def id(self) -> GpuId:
        return GpuId(self.address, self.uuid, self.instance)

    def unread(self) -> "Device":
        """Only what it is, with no figure."""
        kept = ("vendor", "address", "uuid", "instance", "model", "minor", "mem_total_bytes")
        return Device(**{name: getattr(self, name) for name in kept}, is_divided=self.is_divided)


class Reading(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="reading"):
    devices: tuple[Device, ...] = ()  # a divided GPU is followed by its instances
    errors: tuple[str, ...] = ()  # what keeps figures from being read, beside the devices' own
    problems: tuple[str, ...] = ()  # failed health checks that are of no one GPU


class Xid(Struct, frozen=True, tag="xid"):
    """An error that NVIDIA's driver has announced. It has no number if the GPU is unavailable."""

    address: str | None
    uuid: str | None
    number: int | None
    instance: int | None = None  # if it is of one MIG instance

    def is_of(self, gpu: GpuId) -> bool:
        return gpu.address == self.address and self.instance in (None, gpu.instance)


class LoggedXid(Struct, frozen=True):
    """A hardware Xid in the kernel's log."""

    address: str
    number: int
    sequence: int  # of its record, which counts up from the boot
    reset_flags: frozenset[str]  # those that the log shows to have been up since


class KernelLog(Struct, frozen=True, tag="kernel_log"):
    """It comes before the first reading, which a failed GPU can keep from ever coming."""

    xids: tuple[LoggedXid, ...]


class Call(Struct, frozen=True, tag="call"):
    gpu: str
    name: str
    result: str
    seconds: float


Message = Reading | Xid | KernelLog | Call
Trace = Callable[[Call], None]


def stale_after(interval: float) -> float:
    """The age at which a reading no longer says what a GPU is doing."""
    return 2 * interval + 1
