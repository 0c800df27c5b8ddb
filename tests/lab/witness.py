"""Measures, with neither Slurm nor the agent, the two things that set their figures apart."""

import re
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from glob import glob
from pathlib import Path

from guest import IS_V2

_TRACING = Path("/sys/kernel/tracing")
_EVENT = _TRACING / "events/cgroup/cgroup_notify_populated/enable"
# On v2 a step's tasks are in `user`. On v1 slurmstepd is among them.
_MOVE = re.compile(rf" (\d+\.\d+): .* path=\S*/([^/]+)/step_\w+{'/user' * IS_V2} val=")
_SLURMSTEPDS = "/sys/fs/cgroup/system.slice/*slurmstepd.scope/*/step_*/slurm/cpu.stat"


@dataclass
class _Slurmstepd:
    directory: str
    readings: list = field(default_factory=list)  # each a time of day, and its CPU time by then
    unread_seconds: float = 0  # from its last reading until its cgroup was found gone


class Witness:
    """Its methods take the names of a job's cgroup, and the times of day that one run is within."""

    def __init__(self):
        self._moves = []
        self._slurmstepds = {}

    def wall_seconds(self, directories, within):
        """From the coming of the job's first task to the leaving of its last, by the kernel."""
        times = [at for at, each in self._moves if each in directories and int(at) in within]
        return max(times) - min(times)

    def slurmstepd_cpu(self, directories, within, by):
        """The least CPU time that the job's slurmstepds had used `by` then, and the most ever."""
        least = most = 0
        for each in self._slurmstepds.values():
            last_at, last = each.readings[-1]
            if each.directory in directories and int(last_at) in within:
                least += max((seconds for at, seconds in each.readings if at <= by), default=0)
                most += last + each.unread_seconds
        return least, most

    @contextmanager
    def watching(self):
        stop = threading.Event()
        reader = threading.Thread(target=self._read_slurmstepds, args=[stop])
        (_TRACING / "trace_clock").write_text("tai")  # the time of day: no one sets leap seconds
        (_TRACING / "trace").write_text("")
        _EVENT.write_text("1")
        reader.start()
        try:
            yield self
        finally:
            stop.set()
            reader.join()
            _EVENT.write_text("0")
        moves = _MOVE.findall((_TRACING / "trace").read_text())
        self._moves = [(float(at), directory) for at, directory in moves]

    def _read_slurmstepds(self, stop):
        before = {}
        while not stop.wait(0.25):
            found = {}
            for file in map(Path, glob(_SLURMSTEPDS)):
                with suppress(OSError):  # the step has just ended
                    began, inode = time.time(), file.stat().st_ino
                    seconds = int(file.read_text().split()[1]) / 1e6
                    each = self._slurmstepds.setdefault(inode, _Slurmstepd(file.parts[-4]))
                    each.readings.append((time.time(), seconds))
                    found[inode] = began
            for inode in before.keys() - found.keys():
                self._slurmstepds[inode].unread_seconds = time.time() - before[inode]
            before = found
