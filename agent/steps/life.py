"""When a step began and ended, as far as looks at its cgroup can tell."""

import asyncio

# A cgroup's limits are written up to 0.3 s after it is made. Where no file says when the tasks
# enter, this much later is late enough.
SETTLE_SECONDS = 1.0
# A step that has emptied can get one more task: Slurm's TaskEpilog.
LINGER_SECONDS = 0.5


class Life:
    """Times are the event loop's. One is noted only if the look was `timely`: prompted by the
    kernel, and not by a scan that came some unknown time after the fact.
    """

    def __init__(self, *, runs_once: bool, timely: bool, before_agent: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self.begun: asyncio.Future[None] = self._loop.create_future()
        self.over: asyncio.Future[None] = self._loop.create_future()
        self.found_at = self._loop.time()
        self.already_running = False
        self.first_in = self.found_at if timely else None
        self.last_out: float | None = None
        self.complete = False  # the counters were read after the last task left
        self._runs_once = runs_once
        self._before_agent = before_agent
        self._has_run = False
        self._emptied = False
        self._timer: asyncio.TimerHandle | None = None

    @property
    def age(self) -> float:
        return self._loop.time() - self.found_at

    @property
    def is_leaving(self) -> bool:
        return self.over.done() or (self._runs_once and self._emptied)

    def saw(self, *, populated: bool | None, cpu_seconds: float | None, timely: bool) -> None:
        """Take in one look: `cgroup.events`, where there is one, and then the CPU time."""
        now = self._loop.time() if timely else None
        if populated:
            if not self._has_run:
                self.first_in = now
            self._has_run = True
            self._emptied = self.complete = False
            self.last_out = None
            self._begin()
        elif populated is False and (self._has_run or cpu_seconds):
            # Empty is also a cgroup's first state; CPU time shows that tasks came and went.
            if not self._has_run:
                self.first_in = None
                self._has_run = True
                self._begin()
            if not self._emptied:
                self._emptied = True
                self.last_out = now
                if self._runs_once:
                    self._set_timer(LINGER_SECONDS, self.over)
        elif populated is False and self._runs_once:
            self._set_timer(None, self.begun)  # it will say when
        elif self.first_in is None:
            self._begin()
        elif self._timer is None and not self.begun.done():
            self._set_timer(SETTLE_SECONDS, self.begun)
        if populated is False and cpu_seconds is not None:
            self.complete = True
        self._before_agent = False

    def hurry(self) -> None:
        """Begin now, if all that is awaited is the passing of time."""
        if self._timer is not None:
            _resolve(self.begun)

    def end(self, *, timely: bool) -> None:
        """The step is gone."""
        if not self._emptied:
            self.last_out = self._loop.time() if timely else None
        if not timely and not (self._runs_once and self._emptied):
            self.complete = False  # tasks may have come and gone since the last look
        self._begin()
        _resolve(self.over)

    def _begin(self) -> None:
        self.already_running |= self._before_agent
        self._set_timer(None, self.begun)
        _resolve(self.begun)

    def _set_timer(self, delay: float | None, moment: asyncio.Future[None]) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None if delay is None else self._loop.call_later(delay, _resolve, moment)


def _resolve(moment: asyncio.Future[None]) -> None:
    if not moment.done():
        moment.set_result(None)
