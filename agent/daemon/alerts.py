"""Applies the rules of advice to the running jobs, and gives a line when a grave finding begins."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from agent.advice.report import report_of
from agent.advice.submission import Scope
from agent.jobs.snapshot import JobsSnapshot
from agent.records import JobFinding, JobSample, Point, Record, StepEnded, StepRecord
from agent.runs.run import run_of

CHECK_SECONDS = 55.0  # between two checks of a job, so on every second tick by default
REPEAT_SECONDS = 600.0  # a finding begins anew once it has been absent for so long
MAX_KILLED_STEPS = 16

_NAMING = ("scheduler", "job", "job_key", "cluster", "array_id", "uid", "user")
_FACTS = ("nodes", "cpus", "gpus", "program")


@dataclass(slots=True)
class _Checked:
    at: float | None = None
    news: object = None  # that cannot wait for the next check
    last_seen: dict[str, float] = field(default_factory=dict)  # by rule
    killed_steps: list[StepEnded] = field(default_factory=list)  # whose limit may be the cause


class Alerts:
    def __init__(self, timeline_of: Callable[[str], tuple[Point, ...]]) -> None:
        self._timeline_of = timeline_of
        self._jobs: dict[str, _Checked] = defaultdict(_Checked)

    def note(self, record: Record) -> None:
        if isinstance(record, StepEnded) and record.oom_kills:
            steps = self._jobs[record.job_key].killed_steps
            steps[:] = [*steps, record][-MAX_KILLED_STEPS:]

    def check(self, jobs: JobsSnapshot, settings: Any, now: float) -> Iterator[JobFinding]:
        """`settings` is the config's section `advice`."""
        samples = [job for job in jobs.job_samples if job.job_key not in jobs.ending]
        self._jobs = defaultdict(_Checked, {j.job_key: self._jobs[j.job_key] for j in samples})
        steps: dict[str, list[StepRecord]] = defaultdict(list)
        for step in jobs.step_samples:
            steps[step.job_key].append(step)
        for job in samples:
            checked = self._jobs[job.job_key]
            news = job.oom_victims, job.node_conditions.faults if job.node_conditions else ()
            if checked.at is None or now - checked.at >= CHECK_SECONDS or news != checked.news:
                checked.at, checked.news = now, news
                yield from self._begun(job, [*steps[job.job_key], *checked.killed_steps], settings)

    def _begun(
        self, job: JobSample, steps: list[StepRecord], settings: Any
    ) -> Iterator[JobFinding]:
        checked, run = (
            self._jobs[job.job_key],
            run_of(None, job, steps, self._timeline_of(job.job_key)),
        )
        [[part]] = report_of([run], Scope(has_all_sources=None), settings).jobs[job.job]
        for finding in part.findings:
            assert checked.at is not None
            before, checked.last_seen[finding.rule] = (
                checked.last_seen.get(finding.rule),
                checked.at,
            )
            if finding.severity != "info" and (
                before is None or checked.at - before > REPEAT_SECONDS
            ):
                yield JobFinding(
                    **{name: getattr(job, name) for name in (*_NAMING, *_FACTS)},
                    rule=finding.rule,
                    severity=finding.severity,
                    text=finding.text,
                    evidence=dict(finding.evidence),
                )
