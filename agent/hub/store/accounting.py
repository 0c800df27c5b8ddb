"""What sacct has said of each job."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec
from sqlalchemy import Connection, select

from agent.hub.store.database import in_lists, upsert
from agent.hub.store.ingest import mark_changed
from agent.hub.store.nodes import await_nodes
from agent.hub.store.tables import accounted, runs, store
from agent.runs.accounted import Accounted
from agent.runs.ids import array_of

_MAX_ALIAS = 100  # a longer one is the list of an array's waiting tasks

decode_entry = msgspec.msgpack.Decoder(Accounted).decode


def store_entries(db: Connection, entries: Sequence[Accounted]) -> None:
    rows = {
        (entry.job, entry.submit_time, entry.cluster): {
            "job": entry.job,
            "submit_time": int(entry.submit_time),
            "cluster": entry.cluster or "",
            "alias": (entry.details.array_id or entry.details.het_id or "")[:_MAX_ALIAS] or None,
            "array_job": entry.details.array_id and array_of(entry.details.array_id),
            "uid": entry.uid,
            "account": entry.details.account,
            "ended": entry.end_time,
            "entry": msgspec.msgpack.encode(entry),
        }
        for entry in entries
    }
    upsert(db, accounted, list(rows.values()))
    await_nodes(db, entries)
    for jobs in in_lists({entry.job for entry in entries}):
        mark_changed(db, set(db.scalars(select(runs.c.job).where(runs.c.job.in_(jobs)).distinct())))


def entries_of(db: Connection, jobs: Iterable[str]) -> dict[str, list[Accounted]]:
    """Only to complete runs that the caller already has."""
    found = defaultdict(list)
    for some in in_lists(jobs):
        for packed in db.scalars(select(accounted.c.entry).where(accounted.c.job.in_(some))):
            entry = decode_entry(packed)
            found[entry.job].append(entry)
    return found


def unended_jobs(db: Connection) -> set[str]:
    return set(db.scalars(select(accounted.c.job).where(accounted.c.ended.is_(None))))


def read_until(db: Connection) -> float | None:
    until: float | None = db.scalar(select(store.c.accounted_until))
    return until


def note_read(db: Connection, until: float) -> None:
    db.execute(store.update().values(accounted_until=until))
