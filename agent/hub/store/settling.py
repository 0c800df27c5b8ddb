"""Works out anew what follows from the runs of a job that has changed: its facts and its sums."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import msgspec
from sqlalchemy import Connection, bindparam, func, select

from agent.hub.store.accounting import entries_of
from agent.hub.store.database import AnyRow, upsert
from agent.hub.store.ingest import decode_line, stored_name
from agent.hub.store.rollups import mark_stale
from agent.hub.store.tables import GROUPS, changed_jobs, job_sums, runs, store, users
from agent.runs.accounted import Accounted, entry_of
from agent.runs.counting import SHARED_FACTS, Counted, share_facts
from agent.runs.figures import MAX_PAUSE_SECONDS
from agent.runs.ids import array_of
from agent.runs.job_line import JobLine
from agent.runs.periods import Period, hours_in
from agent.runs.usage import Sums

CHANGED = select(changed_jobs.c.job).order_by(changed_jobs.c.job).limit(500)

_RUNS_AT_ONCE = 5000
_NAMES = ("alias", "array_job", "name")
_LEARN = runs.update().where(runs.c.id == bindparam("run"))

_Run = tuple[AnyRow, JobLine]


def line_in(run: AnyRow) -> JobLine:
    """The line of a row of `runs`, with all that has been learned of it."""
    line = decode_line(run.line)
    for fact in SHARED_FACTS:
        setattr(line, fact, getattr(run, fact))
    return line


def settle(db: Connection, changed: Sequence[AnyRow]) -> None:
    jobs = _as_many_as_fit(db, [each.job for each in changed])
    of_job: dict[str, list[_Run]] = defaultdict(list)
    for run in db.execute(select(runs).where(runs.c.job.in_(jobs)).order_by(runs.c.id)):
        of_job[run.job].append((run, line_in(run)))
    entries = entries_of(db, of_job)
    if learned := [row for job, own in of_job.items() for row in _learn(own, entries.get(job, []))]:
        db.execute(_LEARN, learned)
    _note_users(db, (line for own in of_job.values() for _, line in own))
    _replace_sums(db, jobs, [row for own in of_job.values() for row in _sums_of_id(own)])
    db.execute(changed_jobs.delete().where(changed_jobs.c.job.in_(jobs)))


def _as_many_as_fit(db: Connection, jobs: list[str]) -> list[str]:
    """The first jobs whose runs fit in one transaction, and at least one."""
    counts = select(runs.c.job, func.count()).where(runs.c.job.in_(jobs)).group_by(runs.c.job)
    of_job = dict(db.execute(counts).all())
    totals = list(accumulate(of_job.get(job, 0) for job in jobs))
    return jobs[: max(1, bisect_right(totals, _RUNS_AT_ONCE))]


def _learn(own: Sequence[_Run], entries: Sequence[Accounted]) -> Iterator[dict[str, Any]]:
    """Completes the lines from sacct and from each other. Gives the rows that have changed."""
    names = [{name: getattr(run, name) for name in _NAMES} for run, _ in own]
    for (_, line), known in zip(own, names, strict=True):
        if entries and (entry := entry_of(line, line.span, entries)):
            told = entry.details
            line.uid = line.uid or entry.uid
            line.account = line.account or told.account
            line.partition = line.partition or told.partition
            known["alias"] = known["alias"] or told.array_id or told.het_id
            known["array_job"] = known["array_job"] or (told.array_id and array_of(told.array_id))
            known["name"] = known["name"] or stored_name(told.name)
    share_facts(line for _, line in own)
    for (run, line), known in zip(own, names, strict=True):
        known |= {fact: getattr(line, fact) for fact in SHARED_FACTS}
        if any(value != getattr(run, name) for name, value in known.items()):
            yield {"run": run.id, **known}


def _note_users(db: Connection, lines: Iterable[JobLine]) -> None:
    names = {(line.uid, line.cluster or ""): line.user for line in lines if line.uid and line.user}
    upsert(db, users, [{"uid": uid, "cluster": c, "name": names[uid, c]} for uid, c in names])


def _sums_of_id(own: Sequence[_Run]) -> Iterator[dict[str, Any]]:
    """An id comes again on another cluster, and when the scheduler's counter wraps."""
    job: list[_Run] = []
    ended = 0.0
    for run, line in sorted(own, key=lambda each: (each[1].cluster or "", each[0].began)):
        if job and (line.cluster != job[0][1].cluster or run.began - ended > MAX_PAUSE_SECONDS):
            yield from _sums_of_job(job)
            job, ended = [], 0.0
        job.append((run, line))
        ended = max(ended, run.ended)
    yield from _sums_of_job(job)


def _sums_of_job(job: Sequence[_Run]) -> Iterator[dict[str, Any]]:
    parts: dict[tuple[str | None, ...], list[_Run]] = defaultdict(list)
    for run, line in job:
        parts[tuple(getattr(line, group) or None for group in GROUPS)].append((run, line))
    is_mixed = len({groups[:-1] for groups in parts}) > 1
    is_apart = is_mixed or any(run.running_at for run, _ in job)
    common = {
        "job": job[0][1].job,
        "began": math.floor(job[0][0].began),
        "ended": math.floor(max(run.ended for run, _ in job)),
    }
    for place, (groups, own) in enumerate(parts.items()):
        sums = Sums()
        for _, line in () if is_apart else own:
            sums.add(Counted(line, line.is_end, hours_in(Period(), line), is_over=True))
        yield {
            **common,
            **dict(zip(GROUPS, groups, strict=True)),
            **{count: sums.counts[count] for count in Sums.COUNTS},
            **{hours: sums.hours.get(hours) for hours in Sums.HOURS},
            "jobs": int(place == 0),
            "program_jobs": 1,
            "run_ids": msgspec.msgpack.encode([run.id for run, _ in own]),
        }


def _replace_sums(db: Connection, jobs: Sequence[str], new: Sequence[dict[str, Any]]) -> None:
    """Only a day whose jobs have really changed is summed again."""
    gone = job_sums.delete().where(job_sums.c.job.in_(jobs)).returning(job_sums)
    old = db.execute(gone).mappings().all()
    before, after = (
        {(row["ended"], frozenset(row.items())) for row in rows if row["runs"]}
        for rows in (old, new)
    )
    mark_stale(db, {ended for ended, _ in before ^ after})
    if new:
        db.execute(job_sums.insert(), new)
        longest = max(row["ended"] - row["began"] + 1 for row in new)
        is_longer = store.c.longest_seconds < longest
        db.execute(store.update().where(is_longer).values(longest_seconds=longest))
