"""Finds the cgroups of the processes that are on the GPUs."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from agent.collectors.gpus.messages import Device, Process
from agent.node import processes
from agent.node.root import Root


class _Place(NamedTuple):
    start: float | None = None
    cgroups: tuple[str, ...] = ()


class Places:
    """The driver's samples outlive a process, so each pid is remembered, with its start time."""

    def __init__(self, root: Root) -> None:
        self._root = root
        self._known: dict[int, _Place] = {}

    def with_cgroups(self, devices: Sequence[Device]) -> tuple[Device, ...]:
        found = [process for device in devices for process in device.processes or ()]
        # The pid of a process that has left may be another's by now, so it is not looked up.
        current = {pid: self._look_up(pid) for pid in {p.pid for p in found if not p.has_left}}
        before = self._known
        self._known = {p.pid: current.get(p.pid) or before.get(p.pid, _Place()) for p in found}

        def placed(process: Process) -> Process:
            now, then = self._known[process.pid], before.get(process.pid, _Place())
            is_reused = None not in (now.start, then.start) and now.start != then.start
            return replace(process, cgroups=() if is_reused else now.cgroups)

        return tuple(
            replace(each, processes=each.processes and tuple(map(placed, each.processes)))
            for each in devices
        )

    def _look_up(self, pid: int) -> _Place | None:
        cgroups = processes.cgroups(self._root, pid)
        return _Place(processes.start(self._root, pid), cgroups) if cgroups else None
