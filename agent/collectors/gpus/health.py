"""The GPUs' health: what the last reading found, and the errors that a later one would not show.

As in every health check, a line that starts with "expected" is a verdict, and one that starts with
"cannot" is none.
"""

from collections.abc import Iterator
from typing import NamedTuple

from agent.collectors.gpus.faults import PastFaults
from agent.collectors.gpus.messages import Device, Reading
from agent.formats.words import HARDWARE_ERROR

MAX_FABRIC_WAIT_SECONDS = 600.0  # a GPU registers with the fabric manager after each boot or reset


class GpuChecks(NamedTuple):
    reading: Reading
    past: PastFaults
    read_at: float  # by the monotonic clock

    def is_healthy(self, gpu: Device) -> bool | None:
        """None if it has not been read or is not ready, and nothing is known against it."""
        own = [each for each in self.reading.devices if each.address == gpu.address]
        if gpu.address in self.past.errors or any(self._faults(each) for each in own):
            return False
        is_in_doubt = any(each.error or each.condition.awaits_fabric for each in own)
        return True if own and not is_in_doubt else None

    def problems(self) -> Iterator[str]:
        gpus = self.reading.devices
        yield from self.reading.problems
        for gpu in gpus:
            for fault in self._faults(gpu):
                yield f"expected GPU {gpu.id} to work, found {fault}"
        for name, error in self.past.errors.items():
            yield f"{HARDWARE_ERROR} {name}, found {error.found}"
        yield from dict.fromkeys(problem for gpu in gpus for problem in gpu.condition.problems)
        for gpu in gpus:
            if gpu.condition.awaits_fabric and not self._faults(gpu):
                yield f"cannot use GPU {gpu.id} yet: it is waiting for the fabric manager"
        yield from unreadable(self.reading)

    def _faults(self, gpu: Device) -> tuple[str, ...]:
        since = self.past.awaits_fabric_since.get(gpu.address or "", self.read_at)
        if gpu.condition.awaits_fabric and self.read_at - since >= MAX_FABRIC_WAIT_SECONDS:
            return (*gpu.condition.faults, "that the fabric manager has not registered it")
        return gpu.condition.faults


def unreadable(reading: Reading) -> Iterator[str]:
    return (f"cannot read GPU {gpu.id}: {gpu.error}" for gpu in reading.devices if gpu.error)
