"""What a later reading would not show of the GPUs' health, and so has to be remembered.

The daemon stores `PastFaults`, so a later release must go on reading every version of it.
"""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from agent.collectors.gpus.forget import Forget
from agent.collectors.gpus.messages import Count, Device, GpuId, LoggedXid, Reading, Xid
from agent.formats.words import counted
from agent.formats.xids import is_hardware, meaning


class Fault(Struct, frozen=True):
    found: str  # as it follows "found" in a failed health check
    # Those that have been up since the error. If one of them is down, the GPU has been reset.
    reset_flags: frozenset[str] = frozenset()


class PastFaults(Struct, kw_only=True):
    """Since the boot or the last `--forget`. Each dict is by the GPU's address."""

    version: Literal[1] = 1
    boot_id: str | None = None
    forget_time: float | None = None
    log_sequence: int = -1  # of the last Xid that was taken from the kernel's log
    errors: dict[str, Fault] = {}
    first_uncorrected: dict[str, dict[str, Count]] = {}  # on AMD, by block
    awaits_fabric_since: dict[str, float] = {}  # by the monotonic clock

    @classmethod
    def after(cls, boot_id: str | None, forget: Forget | None) -> "PastFaults":
        if forget is None:
            return cls(boot_id=boot_id)
        return cls(boot_id=boot_id, forget_time=forget.time, log_sequence=forget.log_sequence)

    def restore(self, saved: "PastFaults") -> None:
        """Add what an earlier run of the daemon knew, unless that has been forgotten since."""
        if saved.boot_id == self.boot_id and self.forget_time in (None, saved.forget_time):
            self.forget_time = saved.forget_time
            self.log_sequence = max(self.log_sequence, saved.log_sequence)
            self.errors = saved.errors | self.errors
            self.first_uncorrected |= saved.first_uncorrected
            self.awaits_fabric_since |= saved.awaits_fabric_since

    def add_xid(self, xid: Xid, reset_flags: frozenset[str]) -> None:
        """A GPU keeps its first error, which is the likeliest cause of the rest."""
        if is_hardware(xid.number):
            name = str(GpuId(xid.address))
            first = self.errors.get(name, Fault(meaning(xid.number)))
            self.errors[name] = replace(first, reset_flags=reset_flags)

    def add_logged(self, xids: Iterable[LoggedXid]) -> list[Xid]:
        """Returns those of the GPUs that had no error."""
        unseen = [each for each in xids if each.sequence > self.log_sequence]
        news = []
        for logged in unseen:
            xid = Xid(logged.address, None, logged.number)
            if logged.address not in self.errors:
                news.append(xid)
            self.add_xid(xid, logged.reset_flags)
            self.log_sequence = max(self.log_sequence, logged.sequence)
        return news

    def add_reading(self, reading: Reading, now: float) -> None:
        for gpu in reading.devices:
            if gpu.address and gpu.instance is None:
                self._follow_reset(gpu.address, gpu)
                self._count_uncorrected(gpu.address, gpu)
                if gpu.condition.awaits_fabric:
                    self.awaits_fabric_since.setdefault(gpu.address, now)
                elif gpu.condition.awaits_fabric is False:
                    self.awaits_fabric_since.pop(gpu.address, None)

    def _follow_reset(self, address: str, gpu: Device) -> None:
        if (fault := self.errors.get(address)) is None:
            return
        if any(gpu.condition.reset_flags.get(flag) is False for flag in fault.reset_flags):
            del self.errors[address]
        else:
            flags = fault.reset_flags | gpu.condition.raised_flags
            self.errors[address] = replace(fault, reset_flags=flags)

    def _count_uncorrected(self, address: str, gpu: Device) -> None:
        """NVIDIA's driver tells by an Xid whether an uncorrected error matters. AMD's does not."""
        new = 0
        for block, count in gpu.condition.uncorrected_by_block.items():
            first = self.first_uncorrected.setdefault(address, {})
            first[block] = min(count, first.get(block, count))
            new += count - first[block]
        if new:
            self.errors[address] = Fault(counted(new, "new uncorrected error"))
