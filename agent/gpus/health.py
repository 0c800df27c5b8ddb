"""The GPUs' health: what the last reading found, and the errors that a later one would not show.

As in every health check, a line that starts with "expected" is a verdict, and one that starts with
"cannot" is none.
"""

from collections.abc import Iterator

from agent.formats.words import HARDWARE_ERROR, counted
from agent.formats.xids import is_hardware, meaning
from agent.gpus.messages import Device, GpuId, Reading, Xid


class Health:
    def __init__(self) -> None:
        self._reading = Reading()
        self._errors: dict[str | None, str] = {}  # the first hardware error, by address
        self._uncorrected: dict[tuple[str | None, str], int] = {}  # AMD's first count of a block

    def add_reading(self, reading: Reading) -> None:
        self._reading = reading
        for gpu in reading.devices:
            # NVIDIA's driver tells by an Xid whether an uncorrected error matters. AMD's does not.
            new = 0
            for block, count in gpu.condition.uncorrected_by_block.items():
                first = min(count, self._uncorrected.get((gpu.address, block), count))
                self._uncorrected[gpu.address, block] = first
                new += count - first
            if new:
                self._errors[gpu.address] = counted(new, "new uncorrected error")

    def add_xid(self, xid: Xid) -> None:
        if is_hardware(xid.number):
            self._errors.setdefault(xid.address, meaning(xid.number))

    def is_healthy(self, gpu: Device) -> bool | None:
        """None if it has not been read, and nothing is known against it."""
        own = [each for each in self._reading.devices if each.address == gpu.address]
        if gpu.address in self._errors or any(each.condition.faults for each in own):
            return False
        return True if own and not any(each.error for each in own) else None

    def problems(self) -> Iterator[str]:
        yield from self._reading.problems
        for gpu in self._reading.devices:
            for fault in gpu.condition.faults:
                yield f"expected GPU {gpu.id} to work, found {fault}"
        for address, error in self._errors.items():
            yield f"{HARDWARE_ERROR} {GpuId(address)}, found {error}"
        yield from unreadable(self._reading)


def unreadable(reading: Reading) -> Iterator[str]:
    return (f"cannot read GPU {gpu.id}: {gpu.error}" for gpu in reading.devices if gpu.error)
