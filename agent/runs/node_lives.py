"""What a log says of the nodes themselves: which part of it is there, and which runs are over."""

from collections import defaultdict

import msgspec
from msgspec import Struct

from agent.runs.job_line import JobLine
from agent.runs.log_reader import time_of

EVENTS = (b"node_sample", b"agent_started", b"lines_dropped")
MAX_SILENCE_SECONDS = 3600.0


class _NodeLine(Struct, gc=False):
    event: str
    host: str | None = None
    timestamp: str | None = None
    seq: int | None = None
    events: int = 0


_decode = msgspec.json.Decoder(_NodeLine).decode


class NodeLives:
    def __init__(self) -> None:
        self.drops: list[float] = []  # when agents said that they had dropped starts or ends
        self._first: tuple[float, bool] | None = None  # its time, and whether an agent began then
        self._newest = 0.0
        self._last_lines: dict[str | None, float] = defaultdict(float)
        self._last_starts: dict[str | None, float] = defaultdict(float)

    @property
    def cut_off_at(self) -> float | None:
        """When the logs begin, if their first agent was running before that."""
        return self._first[0] if self._first and not self._first[1] else None

    def add_node_line(self, text: bytes) -> None:
        line = _decode(text)
        if (time := time_of(line.timestamp)) is None:
            return
        self.add_time(line.host, time)
        is_start = line.event == "agent_started"
        if is_start:
            self._last_starts[line.host] = max(self._last_starts[line.host], time)
        if line.events:
            self.drops.append(time)
        if line.seq and (self._first is None or (time, not is_start) < (self._first[0], True)):
            self._first = time, is_start

    def add_time(self, host: str | None, time: float) -> None:
        if time > self._last_lines[host]:
            self._last_lines[host], self._newest = time, max(self._newest, time)

    def is_over(self, last: JobLine) -> bool:
        """Whether a run whose end is in no line will get none, as when its node has died.

        A restarted agent writes a line for each job that still runs. A site may write no samples,
        so a job that has only its start may run for as long as its node is heard from.
        """
        seen_at = time_of(last.timestamp) or last.read_time or 0
        heard_at = seen_at if last.event == "job_sample" else self._last_lines[last.host]
        has_restarted = self._last_starts[last.host] > seen_at
        return has_restarted or self._newest - heard_at > MAX_SILENCE_SECONDS
