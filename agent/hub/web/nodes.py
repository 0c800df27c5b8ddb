"""The page of the cluster's nodes. Those that need a look come first."""

from collections import Counter

from agent.hub.questions.nodes import Node, all_nodes
from agent.hub.web.page import Page, Visit
from agent.pages.html import render
from agent.pages.links import ROWS_A_PAGE, address, pager_of

_STATES = ("unhealthy", "silent", "unheard", "busy", "idle", "ok", "stopped")


def page(visit: Visit) -> Page:
    view, asked, visitor = visit
    wanted, text = asked.choice("state", ("all", *_STATES)), asked.get("q", "").strip()
    every = [(_state(node), node) for node in all_nodes(view, ())]
    found = [
        (state, node)
        for state, node in sorted(every, key=lambda each: _STATES.index(each[0]))
        if text.lower() in f"{node.host} {node.cluster or ''}".lower()
    ]
    counts = Counter(state for state, _ in found)
    links = [(f"All {len(found):,}", address("nodes", q=text), wanted == "all")] + [
        (f"{count:,} {state}", address("nodes", state=state, q=text), state == wanted)
        for state, count in counts.items()
    ]
    found = [(state, node) for state, node in found if wanted in ("all", state)]
    shown = found[visit.skip : visit.skip + ROWS_A_PAGE]
    pager = pager_of("nodes", asked, visit.skip, len(shown), len(found))
    states = links if every else []
    return Page(
        render(
            "nodes", visitor, title="Nodes", asked=asked, states=states, nodes=shown, pager=pager
        )
    )


def _state(node: Node) -> str:
    """A node that is well stays `ok` only if it has not said whether it has jobs."""
    if node.state != "ok" or node.load.jobs is None:
        return node.state
    return "busy" if node.load.jobs else "idle"
