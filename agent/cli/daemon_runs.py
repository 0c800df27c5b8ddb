"""Asks the daemon for what a report is made from. On a login node, the hub answers."""

import argparse
import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec

from agent.advice.recent import Similar
from agent.advice.rules import AdviceSettings
from agent.advice.submission import Scope, scope_of, told
from agent.cli import complain, job_runs
from agent.cli.query import ask, ask_pages
from agent.client import Fields
from agent.errors import AgentError
from agent.records import Run

ENDING_SECONDS = 20.0  # how long to wait for the daemon to learn how a job has just ended

_IDS_AT_ONCE = 200
_ELSEWHERE = (
    "; `node-agent cluster report` asks the nodes that it ran on, and with a hub "
    "(`node-agent hub join --login`), a login node knows every job"
)


class Found(NamedTuple):
    runs: list[Run]
    scope: Scope
    status: int
    settings: Any = None  # the daemon's section `advice`
    is_from_hub: bool = False
    web_url: str | None = None  # of the hub's pages


def latest_job(args: argparse.Namespace) -> tuple[str, str | None]:
    """The id and the cluster of the caller's."""
    latest = ask(args, "latest", local=_local(job_runs.is_local()))
    if latest["problem"]:
        complain(f"your latest job may be missing: {latest['problem']}")
    if latest["job"] is None:
        where = "to the hub" if latest.get("hub") else f"on this node{_ELSEWHERE}"
        raise AgentError(f"no job of yours is known {where}")
    return latest["job"], latest["cluster"]


def ask_for(args: argparse.Namespace, job: str, *, is_inside: bool) -> Found:
    """A job that asks about itself is read afresh on its node, even if that is a login node."""
    if job_runs.is_local() or is_inside:
        try:
            return _ask(args, job, is_local=True, asks_sacct=not is_inside)
        except AgentError:  # salloc's shell is in a job, but not on its nodes
            if job_runs.is_local() or args.root:
                raise
    return _ask(args, job, is_local=False, asks_sacct=not is_inside)


def runs_of(args: argparse.Namespace, job: str) -> tuple[list[Run], list[Fields]]:
    """The runs as the daemon has them now, and the pages of its answer."""
    pages = _pages(args, job, is_local=False, waits=False)
    return _runs_in(pages), pages


def found_in(args: argparse.Namespace, job: str, answer: Sequence[Fields]) -> Found:
    """Completes an answer of `runs_of`. It does not wait for a job that is ending."""
    return _ask(args, job, is_local=False, asks_sacct=True, answer=answer)


def similar_to(args: argparse.Namespace, runs: Sequence[Run]) -> list[Similar]:
    """The recent jobs of the same owner and name. The report does not depend on them."""
    asked = {field: told(runs, field) for field in ("uid", "name", "cluster")}
    try:
        if asked["uid"] and asked["name"]:
            similar: list[Similar] = _decoded(ask(args, "recent", **asked)["jobs"], list[Similar])
            return similar
    except AgentError as error:
        complain(f"there is no advice from recent jobs: {error}")
    return []


def _ask(
    args: argparse.Namespace,
    job: str,
    *,
    is_local: bool,
    asks_sacct: bool,
    answer: Sequence[Fields] = (),
) -> Found:
    pages = list(answer)

    def find(ids: Collection[str]) -> list[Run]:
        listed, runs = sorted(ids), dict[object, Run]()
        for start in range(0, len(listed), _IDS_AT_ONCE):
            some = ",".join(listed[start : start + _IDS_AT_ONCE])
            pages.extend(more := _pages(args, some, is_local=is_local, waits=not answer))
            runs |= {(run.host, run.job.cluster, run.job.job_key): run for run in _runs_in(more)}
        return list(runs.values())

    first, about = _runs_in(answer) if answer else find([job]), pages[-1]
    runs, tasks = job_runs.gather(job, first, find, asks_sacct=asks_sacct and not args.root)
    error = next(filter(None, (page["problem"] for page in pages)), None)
    if not runs:
        raise AgentError(_why_none(args, job, about, error))
    if error:
        complain(f"part of its history may be missing: {error}")
    scope = scope_of(about, has_error=bool(error))
    scope = scope._replace(array_tasks=tasks or scope.array_tasks)
    lacks_ends = scope.nodes_missing and not all(run.running for run in runs)
    settings = _decoded(about["advice"], AdviceSettings) if "advice" in about else None
    status = 1 if error or lacks_ends else 0
    return Found(runs, scope, status, settings, bool(about.get("hub")), about.get("web_url"))


def _why_none(args: argparse.Namespace, job: str, page: Fields, error: str | None) -> str:
    if page.get("absence"):
        return f"job {job} {page['absence']}"
    none = f"no job {job}{' of yours' * page['filtered']}"
    if page.get("hub"):
        return f"{none} is known to the hub"
    where = f"is running under {args.root}" if args.root else "is known on this node"
    return f"{none} {where}{f': {error}' if error else '' if args.root else _ELSEWHERE}"


def _pages(args: argparse.Namespace, ids: str, *, is_local: bool, waits: bool) -> list[Fields]:
    """The daemon's pages, once the job has ended. The wait is halved for `cluster report`."""
    deadline = time.monotonic() + ENDING_SECONDS / (2 if job_runs.is_local() else 1)
    while True:
        pages = list(ask_pages(args, "runs", job=ids, cluster=args.cluster, local=_local(is_local)))
        if not (waits and pages[-1].get("ending")) or time.monotonic() > deadline:
            return pages
        time.sleep(0.5)


def _runs_in(pages: Sequence[Fields]) -> list[Run]:
    runs: list[Run] = _decoded([run for page in pages for run in page["runs"]], list[Run])
    return runs


def _local(is_local: bool) -> str | None:
    return "yes" if is_local else None


def _decoded(answer: object, kind: Any) -> Any:
    try:
        return msgspec.convert(answer, kind)
    except msgspec.ValidationError:
        raise AgentError("the daemon is of another release; restart it") from None
