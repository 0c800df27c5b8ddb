"""A period's jobs, each on one row, with the hours that `usage` counts for it."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import func, true

from agent.advice.evidence import has_failed
from agent.advice.submission import told
from agent.hub.questions import jobs, sums
from agent.hub.questions.search import Runs, Search, is_found, job_total, ranked, run_ids, waste_of
from agent.hub.questions.view import View
from agent.hub.store.tables import runs
from agent.records import Run
from agent.runs import efficiency
from agent.runs.counting import MAX_CLOCK_SKEW_SECONDS
from agent.runs.figures import cpus_busy_of, total
from agent.runs.usage import Group, Sums, name_of
from agent.summaries.figures import state_of

RUNS_A_LIST = 10_000  # it ends with the job that reaches this
RUNS_FOR_A_STATE = 8


class Listed(NamedTuple):
    """The amounts are those of its last attempt, and the memory that of its neediest node."""

    id: str
    cluster: str | None
    name: str | None
    user: str | None
    account: str | None
    state: str | None
    has_failed: bool
    start_time: float | None
    seconds: float | None
    limit_seconds: int | None
    nodes: int  # those of which the hub has a run
    all_nodes: int
    cpus: float | None
    cpus_busy: float | None
    mem_bytes: float | None
    mem_needed_bytes: float | None
    gpus: float | None
    sums: Group  # of the period
    mem_hours_unused: float | None
    until: int | None = None  # its end, if a later job has its id

    @property
    def cpu_percent(self) -> float | None:
        return efficiency.percent(self.cpus_busy, self.cpus)

    @property
    def mem_percent(self) -> float | None:
        return efficiency.percent(self.mem_needed_bytes, self.mem_bytes)


def listed(view: View, search: Search, skip: int, count: int) -> tuple[list[Listed], bool]:
    """Up to `count` jobs, and whether more follow."""
    keys = ranked(view, search, skip + count + 1)[skip:]
    ids = run_ids(view, keys[:count], true())
    fitting = keys[: min(count, 1 + sum(n < RUNS_A_LIST for n in accumulate(map(len, ids))))]
    names = sums.user_names(view)
    whole = list(sums.runs_in_period(view, ids[: len(fitting)], search.period, names))
    # Only some of a job's runs may be in the group that is wanted, such as a program's.
    wanted = map(set, run_ids(view, fitting, is_found(view, search)))
    chosen = [run for own in filter(None, whole) for run in _likeliest_told(own)]
    opened = jobs.as_runs(view, jobs.opened(view, jobs.with_documents(view, runs.c.id.in_(chosen))))
    told_runs = {(run.host, run.job.job_key): run for run in opened}
    starts = _latest_starts(view, {key[0] for key in fitting})
    rows = [
        _row(own, job_total([run for run in own if run[0].id in counting]), told_runs)._replace(
            until=ended + 1 if starts.get((job, cluster), 0) >= ended + 1 else None
        )
        for (job, cluster, _, ended, _), own, counting in zip(fitting, whole, wanted, strict=True)
        if own
    ]
    return rows, len(keys) > len(fitting)


def _likeliest_told(own: Runs) -> list[int]:
    """The ids of the few runs that are most likely to have the job's name and state."""
    rows = sorted((row for row, _ in _last_attempt(own)), key=lambda row: not row.name)
    return [row.id for row in rows[:RUNS_FOR_A_STATE]]


def _latest_starts(view: View, ids: set[str]) -> dict[tuple[str, str | None], float]:
    of_id = (runs.c.job, runs.c.cluster)
    rows = view.select(runs, *of_id, func.max(runs.c.began)).where(runs.c.job.in_(ids))
    return {(job, cluster): at for job, cluster, at in view.db.execute(rows.group_by(*of_id))}


def _row(own: Runs, counting: Sums, told_runs: dict[tuple[str | None, str], Run]) -> Listed:
    """A job whose details are gone has no name and no state."""
    last = _last_attempt(own)
    rows, lines = [row for row, _ in last], [run.line for _, run in last]
    known = [*filter(None, (told_runs.get((row.host, row.job_key)) for row in rows))]
    neediest = max(lines, key=lambda line: line.mem_needed_peak_bytes or 0)
    is_running, first = any(row.running_at for row in rows), lines[0]
    nodes = len({row.host for row in rows})
    return Listed(
        id=next(filter(None, (row.alias for row, _ in own)), first.job),
        cluster=first.cluster,
        name=next(filter(None, (row.name for row, _ in own)), None),
        user=name_of(first, "user"),
        account=first.account,
        state="running" if is_running else _state(known),
        has_failed=not is_running and any(map(has_failed, known)),
        start_time=min(filter(None, (line.start_time for line in lines)), default=None),
        seconds=max(efficiency.wall_seconds(line) or 0 for line in lines) or None,
        limit_seconds=told(known, "time_limit_seconds"),
        nodes=nodes,
        all_nodes=max(nodes, told(known, "nodes") or 0),
        cpus=total(map(efficiency.mean_cpus, lines)),
        cpus_busy=cpus_busy_of(lines),
        mem_bytes=neediest.mem_allocated_bytes,
        mem_needed_bytes=neediest.mem_needed_peak_bytes,
        gpus=sum(line.gpus or 0 for line in lines) or None,
        sums=counting.group(None),
        mem_hours_unused=waste_of(counting, "unused-memory"),
    )


def _state(known: Sequence[Run]) -> str | None:
    if told(known, "state") is None and any(run.job.oom_kills for run in known):
        return "OUT_OF_MEMORY"
    return next(filter(None, map(state_of, sorted(known, key=lambda run: not run.job.state))), None)


def _last_attempt(own: Runs) -> Runs:
    """Each node's last run, if that reaches the last start of any."""
    latest = {row.host: (row, run) for row, run in sorted(own, key=lambda each: each[0].began)}
    start = max(row.began for row, _ in own) - MAX_CLOCK_SKEW_SECONDS
    return [(row, run) for row, run in latest.values() if row.running_at or row.ended >= start]
