"""The report of a job: its runs, each with its findings, and their form in JSON."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, get_args

import msgspec
from msgspec.structs import asdict, replace

from agent.advice.balance import imbalances
from agent.advice.rule import Finding, Severity
from agent.advice.rules import RULES, AdviceSettings, findings_of, why_withheld
from agent.advice.submission import Attempt, Scope, Submission, asked_by
from agent.formats.hostlist import natural
from agent.records import Run
from agent.runs.efficiency import wall_seconds
from agent.runs.figures import attempts_of, is_another_job, is_another_submission, span_of
from agent.runs.run import record_of

_PLACES = {rule.id: place for place, rule in enumerate(RULES)}


class Part(NamedTuple):
    run: Run
    findings: list[Finding]  # the gravest first
    imbalance: str | None  # how it differs from the job's other nodes
    withheld: str | None  # why it cannot be told whether less would do


class Report(NamedTuple):
    # The attempts of each job, oldest first. There are several jobs in an array's report.
    jobs: dict[str, list[list[Part]]]
    current: list[str]  # those of the latest submission, since an array's id can come again
    scope: Scope

    @property
    def parts(self) -> list[Part]:
        """Those of the last attempt of each current job."""
        return [part for job in self.current for part in self.jobs[job][-1]]

    @property
    def runs(self) -> list[Run]:
        return [part.run for part in self.parts]

    @property
    def is_array(self) -> bool:
        return len(self.current) > 1


def report_of(runs: Sequence[Run], scope: Scope | None = None, settings: Any = None) -> Report:
    """Applies the rules to the runs. `settings` is the config's section `advice`."""
    of_job = defaultdict(list)
    for run in sorted(runs, key=_by_start):
        of_job[run.job.job].append(run)
    attempts = {job: attempts_of(own) for job, own in of_job.items()}
    current = _latest_submission(attempts)
    scope = scope or Scope()
    judged = [attempt for job in current for attempt in _of_latest_job(attempts[job])]
    submission = Submission(
        attempts=list(map(_as_finished, judged)) if scope.is_inside else judged,
        asked=asked_by([run for attempt in judged for run in attempt]),
        scope=scope,
        thresholds=asdict(settings or AdviceSettings()),
    )
    own = {id(each): _of_attempt(submission, each) for job in attempts.values() for each in job}
    causes = {rule: found for each in judged for rule, found in own[id(each)].found.items()}
    of_all, with_figures = findings_of("submission", replace(submission, found=causes))
    withheld = why_withheld(with_figures)

    def parts_of(attempt: Attempt, *, is_judged: bool) -> list[Part]:
        notes = {id(run): note for run, note in imbalances(attempt)}
        return [
            Part(
                run,
                in_order([*findings, *(of_all if is_judged else ())]),
                notes.get(id(run)),
                withheld if is_judged else None,
            )
            for run, findings in zip(attempt, own[id(attempt)].of_runs, strict=True)
        ]

    latest = {id(attempts[job][-1]) for job in current}
    jobs = {
        job: [parts_of(attempt, is_judged=id(attempt) in latest) for attempt in its_attempts]
        for job, its_attempts in attempts.items()
    }
    return Report(jobs, current, scope)


class _Judged(NamedTuple):
    of_runs: list[list[Finding]]
    found: dict[str, Any]  # the figures of each rule that holds on any node


def _of_attempt(submission: Submission, attempt: Attempt) -> _Judged:
    alone = replace(submission, attempts=[attempt], asked=asked_by(attempt))
    of_all, alone = findings_of("attempt", alone)
    judged = _Judged([], {})
    for run in attempt:
        findings, with_figures = findings_of("run", alone, run)
        judged.of_runs.append([*of_all, *findings])
        judged.found.update(with_figures.found)
    return judged


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda f: (get_args(Severity).index(f.severity), _PLACES[f.rule]))


def _by_start(run: Run) -> tuple[tuple[float, float], str]:
    return span_of(run) or (0, 0), natural(run.job.job)


def _latest_submission(attempts: dict[str, list[list[Run]]]) -> list[str]:
    """Its jobs, in the order of their last starts."""
    *earlier, latest = sorted(attempts, key=lambda job: _by_start(attempts[job][-1][0]))
    jobs = [latest]
    for job in reversed(earlier):
        if not is_another_submission(attempts[job][-1], attempts[jobs[-1]][-1]):
            jobs.append(job)
    return jobs[::-1]


def _of_latest_job(attempts: list[list[Run]]) -> list[list[Run]]:
    """The last attempt, and those before it from which it was requeued."""
    breaks = (at for at, pair in enumerate(pairwise(attempts), 1) if is_another_job(*pair))
    return attempts[max(breaks, default=0) :]


def _as_finished(attempt: Attempt) -> Attempt:
    """Takes a job that asks about itself as ended, unless Slurm will tell how it ended."""
    return [
        _finished(run) if run.running and run.job.scheduler != "slurm" else run for run in attempt
    ]


def _finished(run: Run) -> Run:
    job = replace(run.job, wall_seconds=wall_seconds(run.job), complete=True)
    return replace(run, running=False, job=job)


def as_record(part: Part) -> dict[str, Any]:
    run = part.run
    return {
        "host": run.host,
        **_fields(run.job),
        "running": run.running,
        "steps": [_fields(s) | {"running": s.step_key in run.running_steps} for s in run.steps],
        "steps_left_out": run.steps_left_out,
        "timeline": msgspec.to_builtins(run.timeline),
        "findings": msgspec.to_builtins(part.findings),
        "advice": [finding.text for finding in part.findings],
        "advised_cpus": _advised(part, "advised_cpus"),
        "advised_mem_bytes": _advised(part, "advised_mem_bytes"),
        "advised_gpus": _advised(part, "advised_gpus"),
        "advice_withheld": part.withheld,
        "imbalance": part.imbalance,
    }


def run_from(record: dict[str, Any]) -> Run:
    """The inverse of `as_record`, also of another release's. Raises `ValueError`."""
    steps = msgspec.convert(record.get("steps"), list[dict[str, Any]])
    parts = {
        "job": record_of(record | {"event": "job_ended"}),
        "steps": [record_of(step | {"event": "step_ended"}) for step in steps],
        "running_steps": [step.get("step_key") for step in steps if step.get("running")],
    }
    return msgspec.convert(record | parts, Run)


def _advised(part: Part, name: str) -> int | None:
    amounts = (finding.evidence.get(name) for finding in part.findings)
    return next((amount for amount in amounts if amount is not None), None)


def _fields(record: msgspec.Struct) -> dict[str, Any]:
    return {name: value for name, value in msgspec.to_builtins(record).items() if name != "event"}
