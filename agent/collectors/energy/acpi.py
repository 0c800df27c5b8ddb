"""The firmware's meter of the node's power supplies. Reading it can call the BMC."""

from collections.abc import Iterator

from agent.cgroups.files import parse_number
from agent.collectors.energy.meter import PowerMeter
from agent.records import Finding

HWMON = "sys/class/hwmon"
UNKNOWN_MICROWATTS = 0xFFFFFFFF * 1000  # what firmware gives when it has no figure, if not 0


def parse_watts(text: str) -> float:
    if not 0 < (microwatts := parse_number(text)) < UNKNOWN_MICROWATTS:
        raise ValueError(f"the firmware has no figure: it gives {microwatts}")
    return microwatts / 1e6


class Acpi(PowerMeter):
    name = "acpi"
    has_gpus = True

    _files: tuple[str, ...] = ()
    _has_worked = False
    _joules = 0.0
    _last: tuple[float, float] | None = None  # the time and the watts

    def find(self) -> bool:
        """It must be the only one, or it is of a part of the node. Some never have a figure."""
        # Until Linux 6.15, the files are those of the meter's ACPI device.
        places = (
            f"{HWMON}/{n}{below}" for n in self.root.names(HWMON) for below in ("", "/device")
        )
        own = (p for p in places if self.root.if_readable(f"{p}/name", str.strip) == "power_meter")
        self._files = tuple(f"{place}/power1_average" for place in own)
        if len(self._files) != 1:
            return False
        if self.root.if_readable(self._files[0], parse_watts):
            self._has_worked = True
        return self._has_worked

    def read(self) -> float:
        last, self._last = self._last, None
        watts, now = self.root.read(self._files[0], parse_watts), self.clock()
        if last:
            self._joules += (now - last[0]) * (watts + last[1]) / 2
        self._last, self.latest_watts = (now, watts), watts
        return self._joules

    def findings(self) -> Iterator[Finding]:
        costs = "the power of the whole node"
        if len(self._files) > 1:
            found = f"none of the {len(self._files)} ACPI meters is known to cover the whole node"
            yield Finding("power", "note", found, costs)
        elif self._files and not self._has_worked:
            fix = "load the module acpi_ipmi, or turn the meter on in the firmware"
            yield Finding("power", "note", "the ACPI meter gives no figure", costs, fix)
