"""Follows the jobs, and has a thread read the processes of those that are due."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from agent.collectors.interface import Collector, Context, Fields
from agent.collectors.processes.budget import Budget
from agent.collectors.processes.schedule import Timing, plan
from agent.collectors.processes.watched import Result, WatchedJob
from agent.config import Config
from agent.jobs.snapshot import JobsSnapshot, LiveJob
from agent.records import JobRecord, Record, StepRecord
from agent.runtime.threads import ThreadPool

# A read of `/proc` can hang behind a process's own locks. Then the others are read without it.
MAX_READ_SECONDS = 2.0
MAX_STUCK_READS = 8


class ProcessCollector(Collector):
    """With `watch`, jobs are read in the background. Without, each tick reads them all."""

    name = "processes"

    def __init__(self, context: Context, config: Config) -> None:
        super().__init__(context, config)
        self._jobs: dict[str, WatchedJob] = {}
        self._budget = Budget(config.processes.max_cpu_percent, time.monotonic())
        self._pool = ThreadPool(MAX_STUCK_READS)
        self._task: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        self._results: deque[tuple[WatchedJob, Result | Exception]] = deque()
        self._ticked_at = time.monotonic()

    @property
    def follows_jobs(self) -> bool:
        return self.config.processes.enabled

    @property
    def _interval(self) -> float:
        return self.config.processes.interval or self.config.interval

    def configure(self, config: Config) -> None:
        self.config, self._budget.percent = config, config.processes.max_cpu_percent
        self._stop()
        if not self.follows_jobs:
            self.close()

    def follow(self, jobs: Sequence[LiveJob]) -> None:
        before, self._jobs = self._jobs, {}
        for job in jobs:
            watched = before.pop(job.key, None) or self._jobs.get(job.key)
            if watched is None or len(watched.steps) != len(job.steps):
                self._changed.set()
            self._jobs[job.key] = watched = watched or WatchedJob(self.context.root)
            watched.steps = job.steps
            for step in job.steps:
                if step.began_at is not None and step.began_at > watched.newest_step_at:
                    watched.newest_step_at = step.began_at
                    self._changed.set()
        for ended in before.values():
            ended.close()

    def restore(self, last: JobRecord | StepRecord) -> None:
        if isinstance(last, JobRecord) and last.programs and self.follows_jobs:
            if replaced := self._jobs.get(last.job_key):
                replaced.close()
            self._jobs[last.job_key] = WatchedJob(self.context.root, last)

    async def read_jobs(self) -> None:
        """A daemon's tick waits only at its start, and after a reload."""
        if not self.follows_jobs or (self._task and not self._task.done()):
            return
        if self.context.watch:
            await self._read(self._readable(), self._budget.left(time.monotonic()))
            self._task = asyncio.create_task(self._keep_reading())
        else:
            await self._read(self._readable(), math.inf)

    def end_tick(self, jobs: JobsSnapshot) -> Sequence[Record]:
        self._ticked_at = time.monotonic()
        for sample in jobs.job_samples:
            if watched := self._jobs.get(sample.job_key):
                watched.add_sample(sample, self._interval)
                self._changed.set()  # a kill may call for a reading, or a stuck one have ended
        return ()

    def job_fields(self, record: JobRecord | StepRecord) -> Fields:
        if isinstance(record, JobRecord) and (watched := self._jobs.get(record.job_key)):
            return watched.fields(record)
        return {}

    def close(self) -> None:
        self._stop()
        self.follow(())

    def _stop(self) -> None:
        if self._task:
            self._task.cancel()
            self._task = None

    async def _keep_reading(self) -> None:
        """If this fails, the next tick begins it again."""
        with self.context.sources.isolate(self.name):
            while self._task is asyncio.current_task():  # `wait_for` can swallow a cancel
                self._changed.clear()
                began, now = time.thread_time(), time.monotonic()
                timing = Timing(self._interval, self.config.interval, self._ticked_at)
                due, next_at = plan(self._readable(), self._budget, timing, now)
                left = self._budget.left(now)
                self._budget.spend(time.thread_time() - began, now)
                if due:
                    await self._read(due, left)
                    continue
                await asyncio.sleep(self._budget.ready_at(now) - now)  # planning costs too
                with suppress(asyncio.TimeoutError):
                    pause = next_at - time.monotonic() if next_at < math.inf else None
                    await asyncio.wait_for(self._changed.wait(), pause)

    def _readable(self) -> list[WatchedJob]:
        return [job for job in self._jobs.values() if job.steps and not job.is_being_read]

    async def _read(self, jobs: list[WatchedJob], cpu_seconds: float) -> None:
        """Read them in turn, until `cpu_seconds` have been used."""
        queue = deque(jobs)

        def read() -> None:
            with suppress(IndexError):
                while time.thread_time() < cpu_seconds:  # each call has a new thread
                    job = queue.popleft()
                    try:
                        self._results.append((job, job.read(is_on_budget=self.context.watch)))
                    except Exception as error:
                        self._results.append((job, error))

        try:
            while queue:
                waiting = len(queue)
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._pool.call(read), MAX_READ_SECONDS)
                    break
                if self.context.watch or len(queue) == waiting:
                    break
        finally:
            queue.clear()
            self._take_results()

    def _take_results(self) -> None:
        began, spent, current = time.thread_time(), 0.0, set(self._jobs.values())
        while self._results:
            job, result = self._results.popleft()
            with self.context.sources.isolate(self.name):
                if isinstance(result, Exception):
                    job.put_off()
                    raise result
                spent += result.cpu_seconds
                if job in current:
                    job.take(result)
        self._budget.spend(spent + time.thread_time() - began, time.monotonic())
