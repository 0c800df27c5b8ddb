"""Measures, with neither Slurm nor the agent, the two things that set their figures apart."""

import re
import threading
import time
from contextlib import contextmanager, suppress
from glob import glob
from pathlib import Path
from typing import NamedTuple

_TRACING = Path("/sys/kernel/tracing")
_EVENT = _TRACING / "events/cgroup/cgroup_notify_populated/enable"
# A step's tasks are in `user` on v2, and in `task_N` on v1. slurmstepd is in neither.
_MOVE = re.compile(r" (\d+\.\d+): .* path=\S*/([^/]+)/step_\w+/(?:user|task_\d+) val=")
_SLURMSTEPDS = "/sys/fs/cgroup/system.slice/*slurmstepd.scope/*/step_*/slurm/cpu.stat"


class _Reading(NamedTuple):
    """The last one of a slurmstepd's cgroup."""

    directory: str
    seconds: float
    at: float
    next_at: float  # the cgroup was gone by then


class Witness:
    """Its methods take the names of a job's cgroup, and the times of day that one run is within."""

    def __init__(self):
        self._moves = []
        self._slurmstepds = {}

    def wall_seconds(self, directories, within):
        """From the coming of the job's first task to the leaving of its last, by the kernel."""
        times = [at for at, each in self._moves if each in directories and int(at) in within]
        return max(times) - min(times)

    def slurmstepd_cpu(self, directories, within):
        """The least and the most CPU time that the job's slurmstepds can have used. v2 only."""
        own = [
            reading
            for reading in self._slurmstepds.values()
            if reading.directory in directories and int(reading.at) in within
        ]
        least = sum(reading.seconds for reading in own)
        return least, least + sum(reading.next_at - reading.at for reading in own)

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
            for path in glob(_SLURMSTEPDS):
                with suppress(OSError):  # the step has just ended
                    at, file = time.time(), Path(path)
                    seconds = int(file.read_text().split()[1]) / 1e6
                    found[file.stat().st_ino] = file.parts[-4], seconds, at
            now = time.time()
            self._slurmstepds |= {inode: _Reading(*last, now) for inode, last in before.items()}
            before = found
