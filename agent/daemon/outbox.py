"""A bounded queue of lines, and the thread that writes them, so that no reader can stall a tick."""

import asyncio
import threading
from collections import deque
from itertools import islice

from agent.daemon.destination import Destination
from agent.errors import cause, printable
from agent.records import LinesDropped

_LINES_AT_ONCE = 512


class Outbox:
    """Samples may fill half of `capacity` bytes, which keeps the rest for starts, ends and other
    events. Lines that cannot be written wait, and are tried again with the next ones.
    """

    def __init__(self, destination: Destination, capacity: int) -> None:
        self.capacity = capacity
        self.dropped = 0
        self.error: str | None = None
        self.reader_has_left = False
        self._destination = destination
        self._successor: Destination | None = None
        self._lines: deque[bytes] = deque()
        self._size = 0
        self._dropped_samples = self._dropped_events = 0
        self._wake_is_due = False
        self._has_work = False
        self._state = threading.Condition()
        threading.Thread(target=self._work, name="output", daemon=True).start()

    def put(self, line: bytes, *, sheddable: bool) -> None:
        room = self.capacity // 2 if sheddable else self.capacity
        with self._state:
            if self._size + len(line) <= room:
                self._lines.append(line)
                self._size += len(line)
            else:
                self.dropped += 1
                self._dropped_samples += sheddable
                self._dropped_events += not sheddable
        if not self._wake_is_due:  # once for all of a tick's lines
            self._wake_is_due = True
            asyncio.get_running_loop().call_soon(self._wake)

    def take_losses(self) -> LinesDropped | None:
        """What was shed since the last report, once the reader has caught up."""
        samples, events = self._dropped_samples, self._dropped_events
        if not (samples or events) or self._size > self.capacity // 4:
            return None
        self._dropped_samples = self._dropped_events = 0
        return LinesDropped(count=samples + events, samples=samples, events=events)

    def redirect(self, destination: Destination) -> None:
        with self._state:
            unused, self._successor = self._successor, destination
        if unused:
            unused.close()

    def flush(self, timeout: float | None) -> int:
        """Block until all is written or fails, or the time is up. How many lines are left."""
        self._wake()
        with self._state:
            self._state.wait_for(lambda: not self._has_work, timeout)
            return len(self._lines)

    def _wake(self) -> None:
        self._wake_is_due = False
        with self._state:
            self._has_work = True
            self._state.notify_all()

    def _work(self) -> None:
        while True:
            with self._state:
                self._state.wait_for(lambda: self._has_work)
                lines = list(islice(self._lines, _LINES_AT_ONCE))
                successor, self._successor = self._successor, None
            if successor:
                self._destination.close()
                self._destination = successor
            written = self._write(lines) if lines else 0
            with self._state:
                for _ in range(written):
                    self._size -= len(self._lines.popleft())
                if not self._lines or (lines and not written):
                    self._has_work = False
                    self._state.notify_all()

    def _write(self, lines: list[bytes]) -> int:
        try:
            written = self._destination.write(lines)
        except OSError as error:
            self.error = printable(f"{self._destination.name}: {cause(error)}")
            self.reader_has_left = isinstance(error, BrokenPipeError)
            return 0
        self.error = None
        return written
