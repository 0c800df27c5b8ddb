"""The report of a job: its runs, each with its advice, and their form in JSON."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from agent.advice import advice
from agent.advice import gpus as gpu_advice
from agent.advice.advice import Advice
from agent.advice.balance import imbalances
from agent.records import Run
from agent.runs.efficiency import wall_seconds
from agent.runs.figures import attempts_of, is_another_job
from agent.runs.run import record_of

_A_PART_IS_MISSING = "a part of the job is missing, such as another node's"


class Part(NamedTuple):
    run: Run
    advice: list[Advice]
    imbalance: str | None  # how it differs from the job's other nodes


Attempt = list[Part]  # one run of a job, on each of its nodes


class Report(NamedTuple):
    jobs: dict[str, list[Attempt]]  # oldest first; there are several jobs in an array's report
    why_no_less: str | None  # why it cannot be told whether less would do


def report_of(
    runs: Sequence[Run], *, is_at_its_end: bool = False, is_whole: bool | None = True
) -> Report:
    """`is_whole` is whether these are all of the job's runs, or None if it may have other nodes.

    A job that asks about itself `is_at_its_end`: it is taken to have done its work.
    """
    of_job = defaultdict(list)
    for run in runs:
        of_job[run.job.job].append(run)
    attempts = {job: attempts_of(own) for job, own in of_job.items()}
    judged: list[Run] = []
    requeued: list[Run] = []
    for *earlier, last in attempts.values():
        judged += [_as_finished(run) if run.running and is_at_its_end else run for run in last]
        for attempt in (each for each in earlier if not is_another_job(each, last)):
            # A requeue is no failure. But the job may have done most of its work before it.
            is_requeued = any(run.job.state == "REQUEUED" for run in attempt)
            (requeued if is_requeued else judged).extend(attempt)
    obstacle = _A_PART_IS_MISSING if is_whole is False else advice.obstacle(judged)
    provisos = ["it has done its work"] * is_at_its_end
    provisos += ["this was its only node"] * (is_whole is None)
    less: list[Advice] = []
    if not obstacle:
        less += gpu_advice.to_ask_for_fewer(judged + requeued, provisos)
        less += advice.to_ask_for_less(judged + requeued, provisos)
    jobs = {
        job: [_attempt(each, less if each is own[-1] else []) for each in own]
        for job, own in attempts.items()
    }
    return Report(jobs, obstacle)


def as_record(part: Part) -> dict[str, Any]:
    run = part.run
    return {
        "host": run.host,
        **_fields(run.job),
        "running": run.running,
        "steps": [_fields(s) | {"running": s.step_key in run.running_steps} for s in run.steps],
        "steps_left_out": run.steps_left_out,
        "timeline": msgspec.to_builtins(run.timeline),
        "advice": [each.text for each in part.advice],
        "advised_cpus": next(filter(None, (each.cpus for each in part.advice)), None),
        "advised_mem_bytes": next(filter(None, (each.mem_bytes for each in part.advice)), None),
        "advised_gpus": next((each.gpus for each in part.advice if each.gpus is not None), None),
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


def _as_finished(run: Run) -> Run:
    job = replace(run.job, wall_seconds=wall_seconds(run.job), complete=True)
    return replace(run, running=False, job=job)


def _attempt(runs: list[Run], less: Iterable[Advice]) -> Attempt:
    notes = {id(run): note for run, note in imbalances(runs)}
    return [
        Part(
            run,
            [*advice.on_what_went_wrong(run), *gpu_advice.on_its_gpus(run.job), *less],
            notes.get(id(run)),
        )
        for run in runs
    ]


def _fields(record: msgspec.Struct) -> dict[str, Any]:
    return {name: value for name, value in msgspec.to_builtins(record).items() if name != "event"}
