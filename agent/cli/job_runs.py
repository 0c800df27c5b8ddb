"""Gathers all the runs of one job for its report, and completes them from Slurm's accounting."""

import argparse
import os
from collections.abc import Callable, Collection, Sequence

from agent.cli.options import parse_filter
from agent.errors import AgentError, UsageError
from agent.paths import LOCAL_VARIABLE
from agent.records import Run
from agent.runs.accounted import Accounted, array_size, with_accounting
from agent.runs.figures import attempts_of
from agent.runs.ids import array_of, job_names, matches

# Gives the runs of the jobs with these ids.
Find = Callable[[Collection[str]], list[Run]]


def add_cluster(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cluster", metavar="NAME", type=parse_filter, help="if several have such a job"
    )


def is_local() -> bool:
    return bool(os.environ.get(LOCAL_VARIABLE))


def gather(
    job: str, runs: list[Run], find_more: Find | None, *, asks_sacct: bool
) -> tuple[list[Run], int | None]:
    """The runs of `job`, given those that answer to that id, and if known its array's size.

    A task or a component answers to its alias only on a node that was told it, and from then on.
    So the rest of its runs are sought by its own id.
    """
    entries = _accounting(job) if asks_sacct and not is_local() and _lacks_details(runs) else []
    named = (entry for entry in entries if job in _names(entry))
    ids = {run.job.job for run in runs} | {entry.job for entry in named}
    if find_more and any(job not in job_names(each) for each in ids):
        runs = [run for run in find_more(ids | {job}) if run.job.job in ids]
    runs, latest = with_accounting(runs, entries)
    # An id of sacct's may have belonged to another job on this node.
    own = {run.job.job for run in runs if matches(run.job, [job])}
    # Asked by a task's own id, sacct lists only that task.
    has_array = latest and array_of(latest.details.array_id or "") == array_of(job)
    tasks = array_size(latest, entries) if latest and has_array else None
    return [run for run in runs if run.job.job in own], tasks


def of_one_cluster(job: str, runs: list[Run], cluster: str | None) -> list[Run]:
    """The runs of `cluster`. A run that names none counts only if there is just one."""
    found = sorted({run.job.cluster for run in runs if run.job.cluster})
    if cluster is None and len(found) > 1:
        raise UsageError(f"job {job} is on {' and '.join(found)}; choose one with --cluster")
    if cluster is None or found == [cluster]:
        return runs
    if cluster not in found:
        raise AgentError(
            f"job {job} is not on {cluster}, but on {' and '.join(found) or 'no named cluster'}"
        )
    return [run for run in runs if run.job.cluster == cluster]


def _accounting(job: str) -> list[Accounted]:
    """What sacct has of the job, or of a task's whole array, so that its size is known."""
    from agent.schedulers.slurm.sacct import accounting_of

    return accounting_of(array_of(job))


def _names(entry: Accounted) -> set[str]:
    details = entry.details
    return job_names(entry.job, details.array_id, details.het_id, array_of(details.array_id or ""))


def _lacks_details(runs: Sequence[Run]) -> bool:
    if not (of_slurm := [run for run in runs if run.job.scheduler == "slurm"]):
        return not runs
    latest = attempts_of(of_slurm)[-1]
    is_told = any(run.job.name is not None and (run.job.state or run.running) for run in latest)
    return not is_told or any(run.job.array_id for run in of_slurm)
