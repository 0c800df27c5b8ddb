"""A bounded queue of lines, and the thread that writes them, so that no reader can stall a tick."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable

from msgspec import Struct

from agent.daemon.output.destination import Destination
from agent.errors import cause, printable
from agent.records import LinesDropped

HANDOVER_SECONDS = 1.0

_LINES_AT_ONCE = 128


class _Line(Struct, gc=False):
    data: bytes
    sheddable: bool
    must_deliver: bool


class Outbox:
    """Samples may fill half of `capacity` bytes, and give up even that to other events.

    Lines that cannot be written wait, and are tried again with the next ones. The thread calls
    `before_write` once it has taken some lines, and may be held up there.
    """

    def __init__(
        self,
        destination: Destination,
        capacity: int,
        before_write: Callable[[], None] = lambda: None,
    ) -> None:
        self._before_write = before_write
        self.capacity = capacity
        self.dropped = 0
        self.undelivered = 0  # `must_deliver` lines that are not yet written
        self.error: str | None = None
        self.reader_has_left = False
        self._lines: deque[_Line] = deque()
        self._writing: list[_Line] = []  # taken by a thread, and not yet written
        self._size = 0  # of both
        self._destination: Destination | None = None
        self._may_hold_samples = False
        self._dropped_samples = self._dropped_events = 0
        self._wake_is_due = False
        self._has_work = False
        self._lock = threading.Lock()
        self._state = threading.Condition(self._lock)
        self.redirect(destination)

    def put(self, lines: list[bytes], *, sheddable: bool, must_deliver: bool = False) -> None:
        room = self.capacity // 2 if sheddable else self.capacity
        with self._lock:
            for line in lines:
                if not sheddable and self._size + len(line) > room and self._may_hold_samples:
                    self._shed_samples()
                if self._size + len(line) <= room or must_deliver:
                    self._lines.append(_Line(line, sheddable, must_deliver))
                    self._may_hold_samples |= sheddable
                    self.undelivered += must_deliver
                    self._size += len(line)
                else:
                    self._count_loss(sheddable)
        if not self._wake_is_due:  # once for all of a tick's lines
            self._wake_is_due = True
            asyncio.get_running_loop().call_soon(self._wake)

    async def delivered(self) -> None:
        """Wait until every `must_deliver` line has been written, to whichever destination."""
        await _until(lambda: not self.undelivered)

    async def drained(self) -> None:
        """Wait for a moment at which no line is left to write."""
        await _until(lambda: not self._size)

    def take_losses(self) -> LinesDropped | None:
        """What was shed since the last report, once the reader has caught up."""
        samples, events = self._dropped_samples, self._dropped_events
        if not (samples or events) or self._size > self.capacity // 4:
            return None
        self._dropped_samples = self._dropped_events = 0
        return LinesDropped(count=samples + events, samples=samples, events=events)

    def redirect(self, destination: Destination) -> None:
        """Each destination has a thread of its own, so one that is stuck holds up no other."""
        with self._state:
            self._destination = destination
            self._state.notify_all()
        threading.Thread(target=self._work, args=[destination], name="output", daemon=True).start()

    def flush(self, timeout: float | None) -> bool:
        """Block until all is written or fails, or the time is up. Whether all is written."""
        self._wake()
        with self._state:
            self._state.wait_for(lambda: not self._has_work, timeout)
            return self._size == 0

    def close(self, timeout: float) -> None:
        """Write no more, and wait for a write that is under way, which exiting would cut short."""
        with self._state:
            self._destination = None
            self._state.notify_all()
            self._state.wait_for(lambda: not self._writing, timeout)

    def _shed_samples(self) -> None:
        for line in self._lines:
            if line.sheddable:
                self._size -= len(line.data)
                self._count_loss(sheddable=True)
        self._lines = deque(line for line in self._lines if not line.sheddable)
        self._may_hold_samples = False

    def _count_loss(self, sheddable: bool) -> None:
        self.dropped += 1
        self._dropped_samples += sheddable
        self._dropped_events += not sheddable

    def _wake(self) -> None:
        self._wake_is_due = False
        with self._state:
            self._has_work = True
            self._state.notify_all()

    def _work(self, destination: Destination) -> None:
        self._take_over(destination)
        while (batch := self._take(destination)) is not None:
            error = None
            self._before_write()
            try:
                self._write(destination, batch)
            except OSError as failure:
                error = failure
            with self._state:
                if batch is self._writing:
                    self._put_back()
                if destination is self._destination:
                    if error:
                        self.error = printable(f"{destination.name}: {cause(error)}")
                        self.reader_has_left = isinstance(error, BrokenPipeError)
                    self._has_work = bool(self._lines) and not error
                self._state.notify_all()
        destination.close()

    def _take_over(self, destination: Destination) -> None:
        """Wait for the last destination's thread to return its lines, and take them if it is stuck.

        If that thread's write ever ends, its lines are in both places, with the same `seq`.
        """
        with self._state:
            self._state.wait_for(lambda: not self._writing, HANDOVER_SECONDS)
            if destination is self._destination:
                self._put_back()

    def _put_back(self) -> None:
        self._lines.extendleft(reversed(self._writing))
        self._may_hold_samples |= any(line.sheddable for line in self._writing)
        self._writing = []

    def _take(self, destination: Destination) -> list[_Line] | None:
        """The next lines to write, when there is work; None once there is another destination."""
        with self._state:
            self._state.wait_for(lambda: self._has_work or destination is not self._destination)
            if destination is not self._destination:
                return None
            count = min(len(self._lines), _LINES_AT_ONCE)
            self._writing = [self._lines.popleft() for _ in range(count)]
            return self._writing

    def _write(self, destination: Destination, batch: list[_Line]) -> None:
        """Remove lines from `batch` as they are written, until its reader stalls or is replaced."""
        lines = [line.data for line in batch]
        while lines and destination is self._destination and (count := destination.write(lines)):
            with self._lock:
                if batch is not self._writing:
                    return
                for line in batch[:count]:
                    self._size -= len(line.data)
                    self.undelivered -= line.must_deliver
                del batch[:count], lines[:count]
                self.error = None


async def _until(condition: Callable[[], bool]) -> None:
    pause = 0.001
    while not condition():
        await asyncio.sleep(pause := min(1.0, 2 * pause))
