"""Names the processes that the OOM killer took. The kernel counts its kills, but names nobody.

The killer takes the largest process, so the suspects are the largest that vanished as the count
rose. A pidfd clears one that exited by itself, and confirms one that SIGKILL ended.
"""

import signal
from collections import Counter
from collections.abc import Iterable
from heapq import nlargest
from typing import NamedTuple

from agent.collectors.processes.reading import Process, Reading
from agent.node.exits import wait_status
from agent.node.root import Root
from agent.records import JobRecord, OomVictim

MAX_VICTIMS = 4
MAX_SUSPECTS = 16
MAX_PIDFDS = 3  # of the largest processes, and one more of that with most CPU time
# Of the job's peak. Where only smaller programs vanished, the victim was one that no reading saw.
MIN_MEMORY_SHARE = 0.1

_Key = tuple[int, float]  # a process's id and its start


class _Suspect(NamedTuple):
    name: str
    mem_bytes: int
    program_bytes: int  # of all the processes of its name
    status: int | None


class Victims:
    def __init__(self, root: Root, last: JobRecord | None = None) -> None:
        self._root = root
        self._named = (last.oom_victims if last else None) or ()
        self._kills = (last.oom_kills if last else None) or 0  # that have been looked into
        self._open: JobRecord | None = None  # a sample with more kills than those
        self._living: dict[_Key, Process] = {}
        self._gone: list[_Suspect] = []  # since the last sample without a new kill
        self._pidfds: dict[_Key, int] = {}

    @property
    def needs_reading(self) -> bool:
        return self._open is not None

    def add_sample(self, sample: JobRecord) -> None:
        if (sample.oom_kills or 0) > self._kills:
            self._open = sample
        elif sample.oom_kills is not None:
            self._gone = []

    def add_reading(self, reading: Reading, is_after_sample: bool) -> None:
        processes = {**reading.unread, **reading.processes}
        living = {(pid, each.stat.start): each for pid, each in processes.items()}
        suspects = (*self._gone, *self._suspects(self._living.keys() - living))
        self._gone = nlargest(MAX_SUSPECTS, suspects, key=lambda each: each.mem_bytes)
        self._living = living
        self._hold_pidfds()
        if self._open and is_after_sample:
            self._named = self.of(self._open, has_ended=False) or ()
            self._kills, self._open, self._gone = self._open.oom_kills or 0, None, []

    def of(self, record: JobRecord, *, has_ended: bool) -> tuple[OomVictim, ...] | None:
        if (kills := (record.oom_kills or 0) - self._kills) <= 0:
            return self._named or None
        sizes = filter(None, (record.mem_peak_bytes, record.mem_allocated_bytes))
        least = MIN_MEMORY_SHARE * min(sizes, default=0)
        suspects = [
            each
            for each in (*self._gone, *self._suspects(self._living if has_ended else ()))
            if each.status == signal.SIGKILL or (each.status is None and each.program_bytes > least)
        ]
        victims = (
            OomVictim(
                name=each.name,
                mem_bytes=each.mem_bytes,
                certain=each.status is not None and len(suspects) <= kills,
            )
            for each in nlargest(kills, suspects, key=lambda each: each.mem_bytes)
        )
        return (*self._named, *victims)[:MAX_VICTIMS] or None

    def close(self) -> None:
        while self._pidfds:
            self._root.release(self._pidfds.popitem()[1])

    def _suspects(self, keys: Iterable[_Key]) -> list[_Suspect]:
        of_program: Counter[str] = Counter()
        for process in self._living.values() if keys else ():
            of_program[process.name] += process.stat.resident_bytes
        suspects = []
        for key in keys:
            name, size = self._living[key].name, self._living[key].stat.resident_bytes
            status = wait_status(self._pidfds[key]) if key in self._pidfds else None
            suspects.append(_Suspect(name, size, of_program[name], status))
        return suspects

    def _hold_pidfds(self) -> None:
        stats = {key: each.stat for key, each in self._living.items() if not each.place.is_extern}
        wanted = {
            *nlargest(MAX_PIDFDS, stats, key=lambda key: stats[key].resident_bytes),
            *nlargest(1, stats, key=lambda key: stats[key].cpu_seconds),
        }
        for key in self._pidfds.keys() - wanted:
            self._root.release(self._pidfds.pop(key))
        for key in wanted - self._pidfds.keys():
            if (descriptor := self._root.keep_process(key[0])) is not None:
                self._pidfds[key] = descriptor
