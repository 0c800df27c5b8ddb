"""What advice is about: all the runs that one submission of a job or an array led to."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import Struct

from agent.records import JobEnded, Request, Run, StepEnded

Attempt = Sequence[Run]  # a job's runs between two requeues, one on each node


class Asked(NamedTuple):
    """What the submission asked for. Often only one node of a job was told."""

    nodes: int | None
    time_limit_seconds: int | None
    mem_per_cpu_bytes: int | None
    cpus_per_task: int | None
    request: Request | None

    @property
    def details(self) -> Request:
        return self.request or Request()

    @property
    def has_form(self) -> bool:
        """Whether it is known which options were used, so that advice can name the same ones."""
        return bool(self.cpus_per_task or self.mem_per_cpu_bytes)


class Scope(NamedTuple):
    """What the caller knows of the runs that it has, beyond what they say themselves."""

    has_all_sources: bool | None = True  # every source was read; None if other nodes may have more
    array_tasks: int | None = None  # by the scheduler's accounting
    is_inside: bool = False  # the job asks about itself, as its last act
    nodes_missing: str | None = None  # a hostlist of those that sent the hub nothing of it


def scope_of(coverage: Mapping[str, Any], *, has_error: bool = False) -> Scope:
    """The scope that the hub's coverage of a job gives. A lone node's answer has no coverage."""
    has_all_nodes = not coverage.get("may_lack_nodes", True)
    return Scope(
        has_all_sources=False if has_error else has_all_nodes or None,
        array_tasks=coverage.get("array_tasks"),
        nodes_missing=coverage.get("nodes_missing"),
    )


class Submission(Struct, frozen=True, kw_only=True, dict=True):
    attempts: Sequence[Attempt]  # of every task, oldest first; with those before a requeue
    asked: Asked
    scope: Scope
    thresholds: Mapping[str, Any]  # of each rule, by its id
    found: Mapping[str, Any] = {}  # the figures of the rules that came earlier in the list

    @cached_property
    def runs(self) -> list[Run]:
        return [run for attempt in self.attempts for run in attempt]

    @property
    def jobs(self) -> list[JobEnded]:
        return [run.job for run in self.runs]

    @property
    def last_attempts(self) -> list[Attempt]:
        """The last attempt of each task."""
        return list({attempt[0].job.job: attempt for attempt in self.attempts}.values())

    @cached_property
    def srun_options(self) -> list[dict[str | None, tuple[str, ...] | None]]:
        """For each attempt and each launched step's id, what its srun asked for by itself."""
        return list(map(_srun_options, self.attempts))

    @cached_property
    def has_oom_kills(self) -> bool:
        return any(each.oom_kills for run in self.runs for each in (run.job, *run.steps))

    @property
    def is_slurm(self) -> bool:
        return self.attempts[-1][0].job.scheduler == "slurm"

    @property
    def has_several_nodes(self) -> bool:
        return any(len({run.host for run in attempt}) > 1 for attempt in self.attempts)


def asked_by(runs: Sequence[Run]) -> Asked:
    """What was asked for, each figure from the latest run that has it."""
    return Asked(*(told(runs[::-1], field) for field in Asked._fields))


def told(runs: Sequence[Run], field: str) -> Any:
    return next((value for run in runs if (value := getattr(run.job, field)) is not None), None)


def is_launched(step: str | None) -> bool:
    """Whether srun started it, unlike the batch script and the extern step."""
    return (step or "")[:1].isdigit()


def launched_steps(run: Run) -> list[StepEnded]:
    return [step for step in run.steps if is_launched(step.step)]


def _srun_options(attempt: Attempt) -> dict[str | None, tuple[str, ...] | None]:
    """Each step's srun options, or None if unknown. Only the node of the script sees an srun, and
    a job with no script was made by its own.
    """
    steps = [step for run in attempt for step in launched_steps(run)]
    has_script = any(s.step in ("batch", "interactive") for run in attempt for s in run.steps)
    unseen = None if has_script and told(attempt, "request") else ()
    seen = {step.step: step.srun_options for step in steps if step.srun_options is not None}
    return {step.step: seen.get(step.step, unseen) for step in steps}


def may_ask_for(submission: Submission, option: str) -> bool:
    """Whether the srun of any step has, or may have, this option of its own."""
    of_steps = (own for of_attempt in submission.srun_options for own in of_attempt.values())
    return any(own is None or option in own for own in of_steps)
