"""Reads the cgroups on a tick, leaving out each file that cannot have changed.

docs/performance.md lists the rules.
"""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple, TypeVar

from agent.cgroups.files import Table, Usage, parse_number, parse_oom_kills
from agent.cgroups.mounts import UNIFIED
from agent.cgroups.reader import Cgroup
from agent.cgroups.writes import Writes, Written
from agent.errors import SourceError
from agent.node import meminfo
from agent.node.inotify import MAX_WATCHES
from agent.node.root import Root

T = TypeVar("T")

SETTLE_SECONDS = 4.0  # the kernel updates memory.stat and the pressure files up to 2 s late

# Nothing else in a cgroup changes unless a task runs, or memory is taken from it.
_SIGNS_OF_LIFE = ("cpu_seconds", "mem_used", "oom_kills")


class Stillness:
    """Whether a value has been the same for `SETTLE_SECONDS`."""

    def __init__(self, value: object = None) -> None:
        """A `value` that is given here counts as always having been so."""
        self.is_still = value is not None
        self._value = value
        self._since = -math.inf

    def add(self, value: object, now: float) -> bool:
        """Returns whether it was still at both this call and the last. None is never still."""
        if value is None or value != self._value:
            self._value, self._since = value, now
        was_still, self.is_still = self.is_still, now - self._since >= SETTLE_SECONDS
        return was_still and self.is_still


class Changes(NamedTuple):
    """What is known of the time since the last tick, before any cgroup is read."""

    written: Written
    steady: Collection[str]  # the figures that cannot have risen from 0 or false in any cgroup


class Survey:
    """Finds the `Changes`, from inotify and from the node's own counters."""

    def __init__(self, root: Root) -> None:
        self._root = root
        self._writes = Writes(self._optional(lambda root: root.read(MAX_WATCHES, parse_number)))
        self._oom_kills, self._swapped_kb = Stillness(), Stillness()
        self._cpus: Stillness | None = None

    def changes(self, cgroups: Collection[Cgroup], online: object, now: float) -> Changes:
        written = self._writes.take(cgroups, now)
        if not cgroups:
            return Changes({}, ())
        steady = {"frozen"}  # a freeze raises an inotify event, on which the step is read whole
        # The node's count includes the kills in every cgroup, and has the form of theirs.
        kills = self._optional(lambda root: root.poll("proc/vmstat", parse_oom_kills))
        if self._oom_kills.add(kills, now):
            steady.add("oom_kills")
        swapped_kb = self._optional(meminfo.swapped_kb)
        if self._swapped_kb.add(swapped_kb, now) and swapped_kb == 0:
            steady.add("mem_swap")
        # Hotplug and cpuset partitions take CPUs from cgroups in which nothing is written.
        tops = {cgroup.mounts.get(UNIFIED) for cgroup in cgroups}
        cpus = online, {self._shared_cpus(top) for top in tops if top}
        self._cpus = self._cpus or Stillness(cpus)
        return Changes(written if self._cpus.add(cpus, now) else {}, steady)

    def close(self) -> None:
        self._writes.close()

    def _shared_cpus(self, top: str) -> str | None:
        return self._optional(lambda root: root.poll(f"{top}/cpuset.cpus.effective", str))

    def _optional(self, read: Callable[[Root], T]) -> T | None:
        with suppress(SourceError):
            return read(self._root)
        return None


class Poller:
    """One cgroup's counters, from tick to tick."""

    def __init__(self, cgroup: Cgroup) -> None:
        self._cgroup = cgroup
        self._latest: Usage | None = None
        self._present: Table = {}  # the figures that it had when every file was last looked for
        self._stillness = Stillness()

    def has_same_settings(self, changes: Changes) -> bool:
        """Whether it is certain that only its counters have changed since the last tick."""
        written = changes.written.get(self._cgroup)
        return written is not None and (not written or written <= _file_names(self._present))

    def read(self, changes: Changes, now: float) -> Usage:
        usage = None
        if (latest := self._latest) and not latest.error and self.has_same_settings(changes):
            usage = self._update(latest, changes.steady, changes.written[self._cgroup])
        if usage is None:
            usage = self._cgroup.read_usage()
            self._present = self._cgroup.figures_in(usage)
        self._latest = usage
        self._stillness.add(usage if _may_rest(usage) else None, now)
        return usage

    def _update(
        self, latest: Usage, steady: Collection[str], written: frozenset[str]
    ) -> Usage | None:
        """A counter can be written too: on v1 that resets it, and a fake root has no other way."""
        table = {
            name: figure
            for name, figure in self._present.items()
            if name not in steady
            or getattr(latest, name)
            or (written and any(file.name in written for file in figure.files))
        }
        if self._stillness.is_still and not written:
            signs = {name: table[name] for name in _SIGNS_OF_LIFE if name in table}
            if self._cgroup.poll_usage(latest, signs) == latest:
                return latest
        return self._cgroup.poll_usage(latest, table)


def _file_names(table: Table) -> set[str]:
    return {file.name for figure in table.values() for file in figure.files}


def _may_rest(usage: Usage) -> bool:
    """Pressure fades by itself, and another cgroup's task can free swap and huge pages."""
    pressures = (usage.cpu_pressure, usage.mem_pressure, usage.io_pressure)
    is_fading = any(pressure and pressure.recent_percent for pressure in pressures)
    return usage.cpu_seconds is not None and not (is_fading or usage.swap or usage.huge)
