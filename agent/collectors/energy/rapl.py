"""The processors' own counters of their energy and their memory's, on Intel and on AMD."""

import re
import shlex
from collections.abc import Iterator, Mapping

from agent.cgroups.files import parse_number
from agent.collectors.energy.meter import PowerMeter
from agent.errors import SourceError
from agent.paths import shipped
from agent.records import Finding

POWERCAP = "sys/class/powercap"
RULE = "config/udev/90-node-agent-rapl.rules"
# The smallest counters wrap at 65 kJ, so below 1 kW none wraps twice in this time.
MAX_UNREAD_SECONDS = 65.0
MAX_MICROWATTS = 1e9  # of one zone

_DIRECTORY = re.compile(r"intel-rapl(:[0-9a-f]+)+")  # intel-rapl-mmio repeats a package
# `core` and `uncore` are inside a package, and `psys` overlaps them all.
_COUNTED = re.compile(r"package-[0-9]+(-die-[0-9]+)?|dram")


def parse_range(text: str) -> int:
    if not (microjoules := parse_number(text)):
        raise ValueError("expected a range above 0")
    return microjoules


class Rapl(PowerMeter):
    name = "rapl"
    has_gpus = False

    _ranges: Mapping[str, int] = {}  # by each counter's file
    _is_denied = False
    _last: Mapping[str, int] = {}
    _read_at = 0.0
    _microjoules = 0

    def find(self) -> bool:
        """The kernel lets only root read the counters, which is no failure of the agent's."""
        root = self.root
        zones = (
            f"{POWERCAP}/{name}" for name in root.names(POWERCAP) if _DIRECTORY.fullmatch(name)
        )
        self._ranges = {
            f"{zone}/energy_uj": root.read(f"{zone}/max_energy_range_uj", parse_range)
            for zone in zones
            if _COUNTED.fullmatch(root.read(f"{zone}/name", str.strip))
        }
        self._is_denied = not all(map(root.may_read, self._ranges))
        return bool(self._ranges) and not self._is_denied

    def read(self) -> float:
        last, self._last = self._last, {}
        counters = {file: self.root.read(file, parse_number) for file in self._ranges}
        before, self._read_at = self._read_at, self.clock()
        unread_seconds = self._read_at - before
        if last and unread_seconds > MAX_UNREAD_SECONDS:
            raise SourceError(f"it was not read for {unread_seconds:.0f} s, and may have wrapped")
        for file in counters.keys() & last.keys():
            rise, whole = (counters[file] - last[file]) % self._ranges[file], self._ranges[file]
            is_too_much = rise > max(whole / 2, MAX_MICROWATTS * unread_seconds)
            if counters[file] < last[file] and is_too_much:
                raise SourceError(f"{self.root.full(file)}: it has gone back, and not by a wrap")
            self._microjoules += rise
        self._last = counters
        return self._microjoules / 1e6

    def findings(self) -> Iterator[Finding]:
        """`doctor` may run as root, and the daemon does not."""
        if self._is_denied or any(map(self.root.is_roots_alone, self._ranges)):
            costs = "power_watts, and every job's energy"
            fix = "give the agent an account of its own, and its group the counters by a udev rule"
            found = "only root can read the RAPL counters"
            yield Finding("power", "note", found, costs, fix, command=_grant())


def _grant() -> str:
    """The group of a dynamic user does not exist yet when udev finds the counters."""
    commands = (
        "systemctl stop node-agent",
        "{ getent passwd node-agent || useradd -rU -d / -s /sbin/nologin node-agent; }",
        f"install -m 644 {shlex.quote(shipped(RULE))} /etc/udev/rules.d",
        "udevadm control --reload",
        "udevadm trigger --settle --subsystem-match=powercap",
    )
    return " &&\n  ".join(commands) + "\nsystemctl start node-agent"
