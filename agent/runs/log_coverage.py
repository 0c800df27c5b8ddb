"""What the nodes' own lines show: which parts of a log are missing, and which runs are over."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import msgspec
from msgspec import Struct

from agent.runs.figures import MAX_SILENCE_SECONDS
from agent.runs.job_line import JobLine
from agent.runs.log_reader import time_of
from agent.runs.periods import Period

EVENTS = (b"node_sample", b"agent_started", b"lines_dropped")

_BLOCK_SECONDS = 6 * 3600  # a running agent that has no line in a whole block has lost some


class Hole(NamedTuple):
    """A time whose lines were written, and are not there."""

    host: str | None  # None is all of them
    since: float  # 0 if it is all the time before
    until: float


class _NodeLine(Struct, gc=False):
    event: str
    host: str | None = None
    timestamp: str | None = None
    run_id: str | None = None
    events: int = 0


class _Agent(Struct, gc=False):
    """One life of the daemon."""

    first: float = math.inf
    last: float = 0.0
    has_start: bool = False
    blocks: set[int] = msgspec.field(default_factory=set)


_decode = msgspec.json.Decoder(_NodeLine).decode


class LogCoverage:
    def __init__(self) -> None:
        self.drops: list[float] = []  # when agents said that they had dropped starts or ends
        self._now = time.time()  # no node whose clock is ahead makes the others seem silent
        self._newest = 0.0
        self._last_lines: dict[str | None, float] = defaultdict(float)
        self._last_starts: dict[str | None, float] = defaultdict(float)
        self._agents: dict[str | None, dict[str, _Agent]] = defaultdict(lambda: defaultdict(_Agent))

    def add_node_line(self, text: bytes) -> None:
        line = _decode(text)
        if (when := time_of(line.timestamp)) is None:
            return
        self.add_time(line.host, when)
        if is_start := line.event == "agent_started":
            self._last_starts[line.host] = max(self._last_starts[line.host], when)
        if line.events:
            self.drops.append(when)
        if line.run_id:
            agent = self._agents[line.host][line.run_id]
            agent.first, agent.last = min(agent.first, when), max(agent.last, when)
            agent.has_start |= is_start
            agent.blocks.add(int(when // _BLOCK_SECONDS))

    def add_time(self, host: str | None, when: float) -> None:
        if when > self._last_lines[host]:
            self._last_lines[host] = when
            self._newest = max(self._newest, min(when, self._now))

    def is_over(self, last: JobLine) -> bool:
        """Whether a run whose end is in no line will get none, as when its node has died.

        A restarted agent writes a line for each job that still runs. A site may write no samples,
        so a job that has only its start may run for as long as its node is heard from.
        """
        seen_at = time_of(last.timestamp) or last.read_time or 0
        heard_at = seen_at if last.event == "job_sample" else self._last_lines[last.host]
        has_restarted = self._last_starts[last.host] > seen_at
        return has_restarted or self._newest - heard_at > MAX_SILENCE_SECONDS

    def holes(self, period: Period) -> list[Hole]:
        """Those that take over an hour of the period. A node that falls silent may be down."""
        holes = [hole for host in self._agents for hole in self._holes_of(host)]
        if self._agents and math.isfinite(period.until):
            holes.append(Hole(None, self._newest, min(period.until, self._now)))
        return [
            hole
            for hole in holes
            if min(hole.until, period.until) - max(hole.since, period.since) > MAX_SILENCE_SECONDS
        ]

    def _holes_of(self, host: str | None) -> Iterator[Hole]:
        last = 0.0
        for agent in sorted(self._agents[host].values(), key=lambda agent: agent.first):
            if not agent.has_start:
                yield Hole(host, last, agent.first)
            for before, after in pairwise(sorted(agent.blocks)):
                if after > before + 1:
                    yield Hole(host, (before + 1) * _BLOCK_SECONDS, after * _BLOCK_SECONDS)
            last = agent.last
