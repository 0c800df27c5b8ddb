"""When a step began and ended, as far as looks at its cgroup can tell."""

import asyncio
from collections.abc import Callable
from enum import Enum, auto

# A cgroup's limits are written up to 0.3 s after it is made. Where no file says when the tasks
# enter, this much later is late enough.
SETTLE_SECONDS = 1.0
# A step that has emptied can get one more task: Slurm's TaskEpilog.
LINGER_SECONDS = 0.5


class _Tasks(Enum):
    NONE_SEEN = auto()
    INSIDE = auto()
    LEFT = auto()


class Life:
    """Times are the event loop's. One is noted only if the look was `timely`: prompted by the
    kernel, and not by a scan that came some unknown time after the fact.
    """

    __slots__ = (
        "_lingering",
        "_loop",
        "_on_turn",
        "_runs_once",
        "_settling",
        "_tasks",
        "already_running",
        "complete",
        "first_in",
        "found_at",
        "has_begun",
        "is_over",
        "last_out",
    )

    def __init__(
        self, on_turn: Callable[["Life"], None], *, runs_once: bool, timely: bool, is_old: bool
    ) -> None:
        """`on_turn` is called when it `has_begun`, and when it `is_over`."""
        self._loop = asyncio.get_running_loop()
        self._on_turn = on_turn
        self.has_begun = self.is_over = False
        self.found_at = self._loop.time()
        self.already_running = is_old
        self.first_in = self.found_at if timely else None
        self.last_out: float | None = None
        self.complete = False  # the counters were read after the last task left
        self._runs_once = runs_once
        self._tasks = _Tasks.NONE_SEEN
        self._settling: asyncio.TimerHandle | None = None
        self._lingering: asyncio.TimerHandle | None = None

    @property
    def age(self) -> float:
        return self._loop.time() - self.found_at

    @property
    def is_leaving(self) -> bool:
        return self.is_over or self._is_spent

    @property
    def _is_spent(self) -> bool:
        return self._runs_once and self._tasks is _Tasks.LEFT

    def saw(self, *, populated: bool | None, cpu_seconds: float | None, timely: bool) -> None:
        """Take in one look: `cgroup.events`, where there is one, and then the CPU time."""
        now = self._loop.time() if timely else None
        if populated:
            self._tasks_are_inside(now)
        elif populated is None:
            self._await_settling()
        # Empty is also a cgroup's first state; CPU time shows that tasks came and went.
        elif self._tasks is not _Tasks.NONE_SEEN or cpu_seconds:
            self._tasks_have_left(now)
            self.complete |= cpu_seconds is not None
        elif self._runs_once:  # its first task will say when it begins
            _cancel(self._settling)
            self._settling = None
            self.already_running = False
        else:
            self._await_settling()
            self.complete |= cpu_seconds is not None

    def missed_tasks(self) -> None:
        """Tasks came or went, and the cgroup was gone before it could be read."""
        self.complete &= self._is_spent

    def hurry(self) -> None:
        """Begin now, if all that is awaited is the passing of time."""
        if self._settling:
            self._begin()

    def end(self, *, timely: bool) -> None:
        """The step is gone."""
        if self._tasks is not _Tasks.LEFT:
            self.last_out = self._loop.time() if timely else None
        if not timely:
            self.missed_tasks()
        self._finish()

    def _tasks_are_inside(self, now: float | None) -> None:
        if self._tasks is _Tasks.NONE_SEEN:
            self.first_in = now
        self._tasks = _Tasks.INSIDE
        _cancel(self._lingering)
        self.last_out, self.complete = None, False
        self._begin()

    def _tasks_have_left(self, now: float | None) -> None:
        if self._tasks is _Tasks.LEFT:
            return
        if self._tasks is _Tasks.NONE_SEEN:
            self.first_in = None
        self._tasks = _Tasks.LEFT
        self.last_out = now
        self._begin()
        if self._runs_once:
            self._lingering = self._loop.call_later(LINGER_SECONDS, self._finish)

    def _await_settling(self) -> None:
        if self.first_in is None:  # it has been there for a while
            self._begin()
        elif not (self._settling or self.has_begun):
            self._settling = self._loop.call_later(SETTLE_SECONDS, self._begin)

    def _begin(self) -> None:
        if not self.has_begun:
            self.has_begun = True
            self._on_turn(self)

    def _finish(self) -> None:
        if not self.is_over:
            self.has_begun = self.is_over = True
            self._on_turn(self)


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()
