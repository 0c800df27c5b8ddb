"""What the hub knows of each node: how far its history has come, its health, and its gaps."""

from collections.abc import Iterable, Sequence

import msgspec
from sqlalchemy import Connection, bindparam, select

from agent.hub.store.database import AnyRow, AnySelect, in_lists, upsert
from agent.hub.store.ingest import mark_changed
from agent.hub.store.tables import gaps, nodes, positions, runs
from agent.records import Batch, Gap, Position, Receipt

MISSED_UPLOADS = 3  # a node is silent after so many of its intervals, and the next
GRACE_SECONDS = 5.0
MAX_SILENCE_SECONDS = 3600.0  # after this, a run that has no end is taken to be over

_NODES = select(nodes).where(nodes.c.host == bindparam("host"))
_POSITION = select(positions).where(
    positions.c.host == bindparam("host"), positions.c.history == bindparam("history")
)
_RUNNING = select(runs.c.id, runs.c.job, runs.c.job_key, runs.c.cluster).where(
    runs.c.running_at.is_not(None)
)
_RUNNING_ON = _RUNNING.where(runs.c.host == bindparam("host"))


def take_batch(
    db: Connection, batch: Batch, rejected: Sequence[Gap], now: float, *, has_old_secret: bool
) -> Receipt:
    """All but its runs, which the same transaction has stored."""
    host, found = batch.node.host, [*rejected, *_note_node(db, batch, now, has_old_secret)]
    # The node has the hub's own gaps from earlier receipts, with no details.
    _add_gaps(db, host, [*(gap for gap in batch.gaps if gap.cause != "rejected"), *found])
    if batch.running is not None:
        keys, clusters = set(batch.running), (None, batch.node.cluster)
        running = db.execute(_RUNNING_ON, {"host": host})
        close(db, [run for run in running if run.job_key not in keys and run.cluster in clusters])
    key = {"host": host, "history": batch.history}
    stored = db.execute(_POSITION, key).first()
    position = Position(stored.number, stored.key) if stored else Position()
    if batch.after not in (position, Position()):  # so ends may be missing before the batch
        return Receipt(position=position, moved_at=stored.moved_at if stored else None, gaps=found)
    upsert(db, positions, [key | msgspec.structs.asdict(batch.up_to) | {"moved_at": now}])
    return Receipt(position=batch.up_to, moved_at=now, gaps=found)


def _note_node(db: Connection, batch: Batch, now: float, has_old_secret: bool) -> list[Gap]:
    """Returns a gap if the node has lost a history of which it had not sent everything."""
    host, cluster, found = batch.node.host, batch.node.cluster or "", []
    for old in db.execute(_NODES, {"host": host}).all():
        if old.cluster != cluster and old.history == batch.history:
            db.execute(nodes.delete().filter_by(host=host, cluster=old.cluster))
        elif old.cluster == cluster and old.history != batch.history and not old.has_stopped:
            complete_at = db.execute(_POSITION, {"host": host, "history": old.history}).first()
            found.append(Gap("replaced", complete_at.moved_at if complete_at else None, now))
    row = {
        "host": host,
        "cluster": cluster,
        "history": batch.history,
        "heard_at": now,
        "silent_at": now + MISSED_UPLOADS * batch.node.interval_seconds + GRACE_SECONDS,
        "has_stopped": batch.is_last and batch.running is not None,
        "has_old_secret": has_old_secret,
        "state": msgspec.msgpack.encode(batch.node),
    }
    upsert(db, nodes, [row])
    return found


def _add_gaps(db: Connection, host: str, found: Iterable[Gap]) -> None:
    rows = {
        (gap.cause, gap.since or 0): {
            "host": host,
            "cause": gap.cause,
            "since": gap.since or 0,
            "until": gap.until,
            "detail": gap.detail if gap.cause == "rejected" else None,
        }
        for gap in sorted(found, key=lambda gap: gap.until)
    }
    upsert(db, gaps, list(rows.values()))


def silent_runs(now: float) -> AnySelect:
    return _RUNNING.where(runs.c.running_at < now - MAX_SILENCE_SECONDS)


def close(db: Connection, over: Sequence[AnyRow]) -> None:
    """These runs will get no end. One whose node reports it again is running again."""
    for ids in in_lists(run.id for run in over):
        db.execute(runs.update().where(runs.c.id.in_(ids)).values(running_at=None))
    mark_changed(db, {run.job for run in over})


def forget(db: Connection, hosts: Iterable[str]) -> set[str]:
    """Removes nodes and their gaps, but not their runs. Returns those that were known."""
    known: set[str] = set()
    for some in in_lists(hosts):
        for table in (nodes, gaps):
            known.update(
                db.scalars(table.delete().where(table.c.host.in_(some)).returning(table.c.host))
            )
    return known
