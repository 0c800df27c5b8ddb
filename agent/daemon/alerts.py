"""Applies the rules of advice to the running jobs, and gives a line when a grave finding begins."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from agent.advice.evidence import MIN_SECONDS
from agent.advice.report import report_of
from agent.advice.rule import Finding
from agent.advice.submission import Scope
from agent.jobs.snapshot import JobsSnapshot
from agent.records import JobFinding, JobSample, Point, Record, StepEnded, StepRecord
from agent.runs.efficiency import seconds_between
from agent.runs.run import run_of

CHECK_SECONDS = 55.0  # between two checks of a job, so on every second tick by default
REPEAT_SECONDS = 600.0  # a finding begins anew once it has been absent for so long
MAX_KILLED_STEPS = 16

_OF_JOB = (
    *("scheduler", "job", "job_key", "cluster", "array_id", "uid", "user"),
    *("nodes", "cpus", "gpus", "program"),
)


@dataclass(slots=True)
class _Checked:
    at: float | None = None
    news: object = (None, ())  # the victims and faults, which cannot wait for the next check
    last_seen: dict[str, float] = field(default_factory=dict)  # by rule
    killed_steps: list[StepEnded] = field(default_factory=list)  # whose limit may be the cause

    def begun(self, findings: list[Finding], now: float) -> list[Finding]:
        grave = [each for each in findings if each.severity != "info"]
        recent = {rule for rule, at in self.last_seen.items() if now - at <= REPEAT_SECONDS}
        self.last_seen |= {each.rule: now for each in grave}
        return [each for each in grave if each.rule not in recent]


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
            age = seconds_between(job.start_time, job.read_time) or 0
            is_due = age >= MIN_SECONDS if checked.at is None else now - checked.at >= CHECK_SECONDS
            if is_due or news != checked.news:
                checked.at, checked.news = now, news
                own = [*steps[job.job_key], *checked.killed_steps]
                run = run_of(None, job, own, self._timeline_of(job.job_key))
                [[part]] = report_of([run], Scope(has_all_sources=None), settings).jobs[job.job]
                yield from (_line(job, each) for each in checked.begun(part.findings, now))


def _line(job: JobSample, finding: Finding) -> JobFinding:
    return JobFinding(
        **{name: getattr(job, name) for name in _OF_JOB},
        rule=finding.rule,
        severity="error" if finding.severity == "error" else "warning",
        text=finding.text,
        evidence=dict(finding.evidence),
    )
