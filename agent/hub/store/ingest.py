"""Stores runs, each once, however often and in whatever order their documents come."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, func, select

from agent.formats.hostlist import short_name
from agent.hub.store.database import AnyRow, upsert
from agent.hub.store.tables import changed_jobs, documents, positions, runs, store
from agent.runs.counting import SHARED_FACTS
from agent.runs.document import Document, joined, pack, unpack
from agent.runs.ids import aliases_of
from agent.runs.job_line import JobLine, line_of
from agent.runs.run import rank

MAX_TEXT_BYTES = 600  # of an id or a name; PostgreSQL has to fit three into an entry of an index
MAX_NAME = 256  # in characters
MAX_RUN_YEARS = 10

_LEARNED = (*SHARED_FACTS, "alias", "array_job", "name")
_identity = itemgetter("host", "job_key", "cluster")
_STORED = (
    select(runs, documents.c.packed)
    .outerjoin(documents, documents.c.run == runs.c.id)
    .where(runs.c.job_key.in_(bindparam("keys", expanding=True)))
)
_LAST_ID = select(func.max(runs.c.id), select(store.c.sums_from).scalar_subquery())

decode_line = msgspec.msgpack.Decoder(JobLine).decode


class Arrival(NamedTuple):
    packed: bytes
    row: dict[str, Any]  # of `runs`, with no id


def arrival(host: str, document: Document, packed: bytes, running_at: float | None) -> Arrival:
    """Raises `ValueError` for what either database could not hold."""
    job, line = document.job, line_of(document.job)
    line.host = host
    (began, ended), (alias, array) = line.span, aliases_of(job)
    if began < 0 or ended - began > MAX_RUN_YEARS * 366 * 86400:
        raise ValueError(f"it began before 1970, or is over the limit of {MAX_RUN_YEARS} years")
    short_job, array = job.job.partition(".")[0], array or job.job.partition("[")[0]
    texts = {
        "host": host,
        "job_key": job.job_key,
        "job": job.job,
        "short_job": None if short_job == job.job else short_job,
        "alias": alias,
        "array_job": None if array == job.job and not alias else array,
        **{fact: getattr(job, fact) for fact in SHARED_FACTS},
    }
    if not _fits("".join(filter(None, (*texts.values(), job.program)))):  # all at once is quicker
        for name, value in (*texts.items(), ("program", job.program)):
            if not _fits(value or ""):
                raise ValueError(f"{name} has a null character, or over {MAX_TEXT_BYTES} bytes")
    others = {
        "name": stored_name(job.name),
        "began": began,
        "ended": ended,
        "running_at": None if line.is_end else running_at,
        "line": msgspec.msgpack.encode(line),
        "points": None,
    }
    return Arrival(packed, texts | others)


def _fits(text: str) -> bool:
    return "\0" not in text and len(text.encode()) <= MAX_TEXT_BYTES


def stored_name(name: str | None) -> str | None:
    """A job's name, as either database can hold it in an index."""
    return name and name.replace("\0", "")[:MAX_NAME]


def store_runs(db: Connection, arrivals: Sequence[Arrival], history: str | None = None) -> int:
    """Takes a few thousand at most, of logs or of one `history`. Returns how many had news."""
    if not arrivals:
        return 0
    last_id, sums_from = db.execute(_LAST_ID).one()
    next_id, known = (last_id or 0) + 1, defaultdict(list)
    for stored in db.execute(_STORED, {"keys": [each.row["job_key"] for each in arrivals]}):
        known[stored.job_key].append(stored)
    changed: dict[int, Arrival] = {}
    jobs = set()
    for new in {_identity(each.row): each for each in arrivals}.values():
        row = new.row
        old = _same_run(db, row, known.get(row["job_key"], ()), history)
        if old is None and not row["ended"] < (sums_from or 0) < time.time():
            changed[next_id], next_id = new, next_id + 1
        elif old and (update := _update(old, new)):
            changed[old.id] = update
            jobs.add(old.job)  # a job's id can be learned late
    upsert(db, runs, [{"id": run, **new.row} for run, new in changed.items()])
    upsert(
        db,
        documents,
        [
            {"run": run, "ended": new.row["ended"], "packed": new.packed}
            for run, new in changed.items()
        ],
    )
    mark_changed(db, jobs | {new.row["job"] for new in changed.values()})
    return len(changed)


def _same_run(
    db: Connection, row: dict[str, Any], rivals: Sequence[AnyRow], history: str | None
) -> AnyRow | None:
    """Of the stored runs with its key. Its node may have had another name then."""
    # Two clusters can have a host and a key in common, and an early record names no cluster.
    rivals = [each for each in rivals if len({each.cluster, row["cluster"]} - {None}) < 2]
    own = next((each for each in rivals if each.host == row["host"]), None)
    if own or not rivals:
        return own
    hosts = select(positions.c.host).where(positions.c.host.in_([each.host for each in rivals]))
    former = set(db.scalars(hosts.filter_by(history=history)))
    name = short_name(row["host"])
    return next((r for r in rivals if r.host in former or short_name(r.host) == name), None)


def mark_changed(db: Connection, jobs: set[str]) -> None:
    upsert(db, changed_jobs, [{"job": job} for job in sorted(jobs)])


def _update(old: AnyRow, new: Arrival) -> Arrival | None:
    """What the run is with both documents; None if the new one adds nothing."""
    before, now = decode_line(old.line), decode_line(new.row["line"])
    running_at = max(old.running_at or 0, new.row["running_at"] or 0) or None
    if old.packed is None:  # only its sums were kept
        if rank(now, is_end=now.is_end) <= rank(before, is_end=before.is_end):
            return None
    elif stored := _readable(old.packed):
        both = joined(stored, offered := unpack(new.packed))
        if both == stored and (before.is_end or running_at == old.running_at):
            return None
        packed = new.packed if both == offered else old.packed if both == stored else pack(both)
        new = arrival(new.row["host"] if old.running_at else old.host, both, packed, running_at)
    learned = {name: new.row[name] or getattr(old, name) for name in _LEARNED}
    return new._replace(row=new.row | learned)


def _readable(packed: bytes) -> Document | None:
    with suppress(ValueError):
        return unpack(packed)
    return None
