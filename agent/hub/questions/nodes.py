"""Which nodes are well, unhealthy or silent."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

import msgspec
from sqlalchemy import or_, select

from agent.formats import hostlist
from agent.hub.questions.view import View
from agent.hub.store.database import AnyRow
from agent.hub.store.tables import accounted, nodes
from agent.records import NodeState

_RECENT_SECONDS = 86400

_decode = msgspec.msgpack.Decoder(NodeState).decode


class Node(msgspec.Struct, frozen=True, kw_only=True):
    host: str
    cluster: str | None = None
    state: Literal["ok", "unhealthy", "silent", "stopped", "unheard"]
    heard_time: float | None = None
    version: str | None = None
    problems: tuple[str, ...] = ()
    failed_sources: tuple[str, ...] = ()
    has_old_secret: bool = False


def short_name(host: str) -> str:
    return host.partition(".")[0].lower()


def all_nodes(view: View) -> list[Node]:
    heard = [_node(row, view.now) for row in view.db.execute(select(nodes))]
    unheard = set(_given_jobs(view))
    known = {short_name(node.host) for node in heard}
    heard += (Node(host=host, state="unheard") for host in unheard if short_name(host) not in known)
    return sorted(heard, key=lambda node: hostlist.natural(node.host))


def silent_since(view: View) -> list[tuple[str, float]]:
    """Those that may have ends which they cannot send."""
    rows = select(nodes.c.host, nodes.c.heard_at).where(
        nodes.c.silent_at < view.now, ~nodes.c.has_stopped
    )
    return [(host, heard_at) for host, heard_at in view.db.execute(rows)]


def _node(row: AnyRow, now: float) -> Node:
    told = _decode(row.state)
    return Node(
        host=row.host,
        cluster=told.cluster,
        state="stopped"
        if row.has_stopped
        else "silent"
        if row.silent_at < now
        else "unhealthy"
        if told.problems
        else "ok",
        heard_time=round(row.heard_at, 3),
        version=told.version,
        problems=told.problems,
        failed_sources=told.failed_sources,
        has_old_secret=row.has_old_secret,
    )


def _given_jobs(view: View) -> Iterator[str]:
    """The nodes on which, by sacct, a job has run within a day."""
    is_recent = or_(accounted.c.ended > view.now - _RECENT_SECONDS, accounted.c.ended.is_(None))
    lists = view.select(accounted, accounted.c.hosts).where(is_recent).distinct()
    for hosts in filter(None, view.db.scalars(lists)):
        with suppress(ValueError):
            yield from hostlist.expand(hosts)
