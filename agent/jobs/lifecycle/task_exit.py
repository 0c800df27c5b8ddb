"""Notices a step's tasks leaving, where the cgroup does not tell of that, or not soon enough.

It waits on one task of each step through a pidfd, which needs no privilege. When that task exits,
the tracker reads the step, and names another task if one is left. Without a pidfd (before Linux
5.3, or with no descriptor to spare), it looks for the task in the cgroup twice a second.
"""

import select
from dataclasses import dataclass

from agent.cgroups.tasks import first_task
from agent.jobs.job import Step

POLL_SECONDS = 0.5
MAX_EXITS_PER_SECOND = 32  # a step whose tasks come and go faster is polled

_FIRST_POLL_SECONDS = POLL_SECONDS / 64  # a pidfd is also refused if the task has just exited


@dataclass(slots=True)
class _Watch:
    pid: int
    second: int  # in which the last `exits` tasks were named
    exits: int = 0
    pidfd: int | None = None
    pause: float = _FIRST_POLL_SECONDS


class TaskExits:
    def __init__(self) -> None:
        self._epoll: select.epoll | None = None
        self._watches: dict[Step, _Watch] = {}
        self._steps: dict[int, Step] = {}  # by pidfd
        self.polls: dict[Step, float] = {}  # when each step with no pidfd is next looked at
        self._exited: dict[Step, None] = {}

    @property
    def descriptor(self) -> int | None:
        """It is readable when `collect` has something to find."""
        return self._epoll.fileno() if self._epoll else None

    @property
    def exited(self) -> list[Step]:
        """The steps that the last `collect` found, and whose watch has not changed since."""
        return list(self._exited)

    def watch(self, step: Step, pid: int, now: float, *, may_poll: bool) -> None:
        watch = self._watches.setdefault(step, _Watch(pid, int(now)))
        if watch.pid == pid and (watch.pidfd is not None or step in self.polls):
            return
        assert step.cgroup
        self._release(step)
        watch.exits = watch.exits + 1 if watch.second == int(now) else 0
        watch.pid, watch.second = pid, int(now)
        is_calm = watch.exits < MAX_EXITS_PER_SECOND
        if is_calm and (pidfd := step.cgroup.root.keep_process(pid)) is not None:
            for cgroup in filter(None, {step.cgroup, step.job.cgroup}):
                cgroup.read_totals()  # there will be no time to open their files
            watch.pidfd, self._steps[pidfd] = pidfd, step
            self._epoll = self._epoll or select.epoll()
            self._epoll.register(pidfd, select.EPOLLIN)
        elif may_poll:
            watch.pause = _FIRST_POLL_SECONDS if is_calm else POLL_SECONDS
            self._poll_later(step, now)

    def forget(self, step: Step) -> None:
        if step in self._watches:
            self._release(step)
            del self._watches[step]

    def collect(self) -> None:
        """Find the steps whose pidfd is readable."""
        events = self._epoll.poll(0) if self._epoll else ()
        self._exited = dict.fromkeys(self._steps[pidfd] for pidfd, _ in events)

    def take(self, now: float) -> list[Step]:
        """The steps whose watched task has left: those that have `exited`, and the polled ones."""
        left = self.exited
        for step in [step for step, time in self.polls.items() if time <= now]:
            assert step.cgroup
            task = first_task(step.cgroup, has_step_daemon=step.has_step_daemon)
            if task == self._watches[step].pid:
                self._poll_later(step, now)
            else:
                left.append(step)
        for step in left:
            self._release(step)
        return left

    def close(self) -> None:
        for step in list(self._watches):
            self.forget(step)
        if self._epoll:
            self._epoll.close()
            self._epoll = None

    def _poll_later(self, step: Step, now: float) -> None:
        """At a multiple of the pause, so that all steps share their wake-ups."""
        watch = self._watches[step]
        self.polls[step] = (now // watch.pause + 1) * watch.pause
        watch.pause = min(2 * watch.pause, POLL_SECONDS)

    def _release(self, step: Step) -> None:
        watch = self._watches[step]
        self.polls.pop(step, None)
        self._exited.pop(step, None)
        if watch.pidfd is not None and self._epoll and step.cgroup:
            self._epoll.unregister(watch.pidfd)
            step.cgroup.root.release(watch.pidfd)
            del self._steps[watch.pidfd]
            watch.pidfd = None
