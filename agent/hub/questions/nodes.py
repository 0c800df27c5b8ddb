"""Which nodes are well, unhealthy or silent."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, Literal

import msgspec
from sqlalchemy import select

from agent.advice.rules import AdviceSettings
from agent.formats import hostlist
from agent.hub.questions.view import View
from agent.hub.store.database import AnyRow
from agent.hub.store.nodes import BOOT_SECONDS
from agent.hub.store.tables import awaited, nodes
from agent.records import Gap, NodeLoad, NodeState

_State = Literal["ok", "unhealthy", "silent", "stopped", "unheard"]

_decode = msgspec.msgpack.Decoder(NodeState).decode


class Node(msgspec.Struct, frozen=True, kw_only=True):
    host: str
    cluster: str | None = None
    state: _State
    heard_time: float | None = None
    version: str | None = None
    problems: tuple[str, ...] = ()
    failed_sources: tuple[str, ...] = ()
    has_old_secret: bool = False
    load: NodeLoad = NodeLoad()  # not known of one that is silent or has stopped


def all_nodes(view: View, secrets: Collection[str]) -> list[Node]:
    """`secrets` are the digests of those in force."""
    overdue, rows = _overdue(view), view.db.execute(select(nodes)).all()
    found = [_node(row, view.now, row.name in overdue, secrets) for row in rows]
    found += (Node(host=name, state="unheard") for name in overdue.keys() - {r.name for r in rows})
    return sorted(found, key=lambda node: hostlist.natural(node.host))


def advice_settings(view: View, login_secrets: Collection[str]) -> Any:
    """Those of the login node that was heard from last. `login_secrets` are digests."""
    of_login = select(nodes.c.state).where(nodes.c.secret_digest.in_(login_secrets))
    for state in view.db.scalars(of_login.order_by(nodes.c.heard_at.desc()).limit(1)):
        with suppress(ValueError):
            return msgspec.json.decode(_decode(state).advice or b"", type=AdviceSettings)
    return AdviceSettings()


def present_gaps(view: View) -> list[Gap]:
    """Of the nodes that may have ends which they have not sent."""
    silent = select(nodes.c.host, nodes.c.name, nodes.c.heard_at)
    rows = view.db.execute(silent.where(nodes.c.silent_at < view.now, ~nodes.c.has_stopped)).all()
    named = {row.name for row in rows}
    return [Gap("silent", row.heard_at, view.now, row.host) for row in rows] + [
        Gap("unheard", since, view.now, name)
        for name, since in _overdue(view).items()
        if name not in named
    ]


def _overdue(view: View) -> dict[str, float]:
    """Since when each has had a job of which it has sent nothing."""
    rows = select(awaited.c.name, awaited.c.since).where(awaited.c.since < view.now - BOOT_SECONDS)
    return dict(view.db.execute(rows).all())


def _node(row: AnyRow, now: float, is_overdue: bool, secrets: Collection[str]) -> Node:
    told = _decode(row.state)
    state: _State = "unhealthy" if told.problems else "ok"
    if is_overdue or (row.silent_at < now and not row.has_stopped):
        state = "silent"
    elif row.has_stopped:
        state = "stopped"
    return Node(
        host=row.host,
        cluster=told.cluster,
        state=state,
        heard_time=round(row.heard_at, 3),
        version=told.version,
        problems=told.problems,
        failed_sources=told.failed_sources,
        has_old_secret=row.secret_digest not in secrets,
        load=told.load if state in ("ok", "unhealthy") else NodeLoad(),
    )
