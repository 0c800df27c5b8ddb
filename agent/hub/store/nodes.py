"""What the hub knows of each node: how far its history has come, its health, and its gaps."""

import math
from collections.abc import Iterable, Mapping, Sequence

import msgspec
from sqlalchemy import Connection, bindparam, func, select

from agent.formats.hostlist import short_name
from agent.hub.store.database import AnyRow, AnySelect, in_lists, upsert
from agent.hub.store.ingest import mark_changed
from agent.hub.store.tables import awaited, gaps, nodes, positions, runs
from agent.records import Batch, Gap, Position, Receipt
from agent.runs.accounted import Accounted, hosts_of
from agent.runs.figures import MAX_SILENCE_SECONDS

MISSED_UPLOADS = 3  # a node is silent after so many of its intervals, and the next
GRACE_SECONDS = 5.0
BOOT_SECONDS = 900.0  # Slurm gives a job to a node that is powered down, and then starts the node

_NODES = select(nodes).where(nodes.c.host == bindparam("host"))
_POSITION = select(positions).where(
    positions.c.host == bindparam("host"), positions.c.history == bindparam("history")
)
_ANY_POSITION = select(positions).where(positions.c.host == bindparam("host")).limit(1)
_HEARD_FROM = (
    awaited.delete().where(awaited.c.name == bindparam("heard")).returning(awaited.c.since)
)
_RUNNING = select(runs.c.id, runs.c.job, runs.c.job_key, runs.c.cluster).where(
    runs.c.running_at.is_not(None)
)
_RUNNING_ON = _RUNNING.where(runs.c.host == bindparam("host"))


def follow_rename(db: Connection, batch: Batch, sent_keys: Iterable[str]) -> None:
    """A node with a new name carries on from where it was. Its old position keeps its old name.

    The id of the history does not prove it, since nodes may boot from one image.
    """
    host, keys = batch.node.host, {*(batch.running or ()), *sent_keys}
    if db.execute(_POSITION, {"host": host, "history": batch.history}).first():
        return
    same = {"history": batch.history, "number": batch.after.number, "key": batch.after.key}
    latest = select(positions).filter_by(**same).order_by(positions.c.moved_at.desc()).limit(1)
    for old in db.execute(latest).mappings().all():
        running = db.execute(_RUNNING_ON, {"host": old["host"]}).all()
        if batch.after.number or any(run.job_key in keys for run in running):
            upsert(db, positions, [{**old, "host": host}])
            db.execute(nodes.delete().filter_by(host=old["host"], history=batch.history))
            for ids in in_lists(run.id for run in running):
                db.execute(runs.update().where(runs.c.id.in_(ids)).values(host=host))


def take_batch(
    db: Connection, batch: Batch, rejected: Sequence[Gap], now: float, secret_digest: str
) -> Receipt:
    """All but its runs, which the same transaction has stored."""
    host, found = batch.node.host, [*rejected, *_note_node(db, batch, now, secret_digest)]
    if batch.complete_from and not db.execute(_ANY_POSITION, {"host": host}).first():
        _add_gaps(db, host, [Gap("earlier", None, batch.complete_from)])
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


def _note_node(db: Connection, batch: Batch, now: float, secret_digest: str) -> list[Gap]:
    """Returns a gap if the node has lost a history of which it had not sent everything."""
    node, cluster, found = batch.node, batch.node.cluster or "", []
    name = short_name(node.node_name or node.host)
    given_job_at = db.scalar(_HEARD_FROM, {"heard": name})
    for old in db.execute(_NODES, {"host": node.host}).all():
        if old.cluster != cluster and old.history == batch.history:
            db.execute(nodes.delete().filter_by(host=node.host, cluster=old.cluster))
        elif old.cluster == cluster and old.history != batch.history:
            if not old.has_stopped:
                last = db.execute(_POSITION, {"host": node.host, "history": old.history}).first()
                found.append(Gap("replaced", last.moved_at if last else None, now))
            elif given_job_at and given_job_at < now - BOOT_SECONDS:
                found.append(Gap("replaced", given_job_at, now))
    row = {
        "host": node.host,
        "cluster": cluster,
        "history": batch.history,
        "heard_at": now,
        "silent_at": now + MISSED_UPLOADS * node.interval_seconds + GRACE_SECONDS,
        "has_stopped": batch.is_last and batch.running is not None,
        "name": name,
        "secret_digest": secret_digest,
        "state": msgspec.msgpack.encode(node),
    }
    upsert(db, nodes, [row])
    return found


def await_nodes(db: Connection, entries: Iterable[Accounted]) -> None:
    """Notes each node that was given one of these jobs after it was last heard from."""
    heard: dict[str, float] = dict(
        db.execute(select(nodes.c.name, func.max(nodes.c.heard_at)).group_by("name")).all()
    )
    earlier: dict[str, float] = dict(db.execute(select(awaited.c.name, awaited.c.since)).all())
    new: dict[str, float] = {}
    for entry in entries:
        start = entry.start_time or 0
        for name in map(short_name, hosts_of(entry)):
            if heard.get(name, 0) < start < new.get(name, earlier.get(name, math.inf)):
                new[name] = start
    upsert(db, awaited, [{"name": name, "since": since} for name, since in new.items()])


def note_import(db: Connection, spans: Mapping[str, tuple[float, float]]) -> None:
    """Closes a node's gap from before it joined, if its logs span the end of that."""
    for gap in db.execute(select(gaps).filter_by(cause="earlier")).all():
        since, until = spans.get(gap.host, (0, 0))
        if since < gap.until <= until:
            db.execute(gaps.delete().filter_by(host=gap.host, cause="earlier"))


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
        names = {short_name(host): host for host in some}
        for column in (nodes.c.host, gaps.c.host):
            known.update(
                db.scalars(column.table.delete().where(column.in_(some)).returning(column))
            )
        gone = awaited.delete().where(awaited.c.name.in_(names)).returning(awaited.c.name)
        known.update(names[name] for name in db.scalars(gone))
    return known
