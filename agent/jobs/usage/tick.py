"""One tick's work on the jobs: read every cgroup, and then make every sample."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from agent.jobs.identity.lookups import Lookups
from agent.jobs.job import Job, Step
from agent.jobs.lifecycle.state import Phase
from agent.jobs.usage import meter
from agent.jobs.usage.sampler import Moment, Sampler
from agent.jobs.usage.totals import Totals
from agent.runtime.sources import Sources

T = TypeVar("T", bound=Job | Step)


@dataclass
class Tick:
    lookups: Lookups
    sampler: Sampler
    totals: Totals
    sources: Sources
    clock: Callable[[], float]
    failed: set[str] = field(default_factory=set)  # by name, which two jobs or steps can share

    def run(self, running: list[tuple[Job, list[Step]]], moment: Moment) -> None:
        jobs = [job for job, _ in running]
        steps = [step for _, own in running for step in own if step.life.phase is not Phase.ENDED]
        self._each(self._read_limits, jobs)
        read: list[Job | Step] = [*self._each(self._read_step, steps)]
        read += self._each(lambda job: meter.read_job(job, self.clock(), keep_open=True), jobs)
        sampled = self._each(lambda tracked: self._sample(tracked, moment), read)
        errors = {each.source: error for each in sampled if (error := each.error)}
        if errors or self.sources.failures:
            for source in sorted({each.source for each in sampled} - self.failed):
                self.sources.report(source, errors.get(source))

    def _each(self, action: Callable[[T], object], jobs_or_steps: list[T]) -> list[T]:
        """Returns those for which it worked. A failure costs only that job's or step's sample."""
        done = []
        for tracked in jobs_or_steps:
            try:
                action(tracked)
                done.append(tracked)
            except Exception as error:
                self.sampler.drop_sample(tracked)
                self.sources.fail(tracked.source, error)
                self.failed.add(tracked.source)
        return done

    def _read_limits(self, job: Job) -> None:
        meter.read_limits(job, keep_open=True)
        self.lookups.ask_controller(job)

    def _read_step(self, step: Step) -> None:
        meter.read_step(step, now := self.clock(), may_take_census=True, keep_open=True)
        meter.discard_early_readings(step)
        self.lookups.look_up_running_step(step, now)

    def _sample(self, tracked: Job | Step, moment: Moment) -> None:
        self.lookups.ask_name(tracked)
        sample = self.sampler.make_sample(tracked, moment, is_tick=True)
        self.totals.add(tracked, is_exact=sample.cpu_seconds is not None)
