"""The page that lists and searches jobs."""

from typing import cast

from agent.hub.questions.listing import listed
from agent.hub.questions.search import Order, Search
from agent.hub.web import periods
from agent.hub.web.page import Page, Visit
from agent.pages.html import render
from agent.pages.links import ROWS_A_PAGE, address, open_pager
from agent.runs.usage import Selection

_FILTERS = (*Selection._fields, "program", "node")
_ORDERS = {
    "end": "Latest",
    "unused": "Unused CPUs",
    "unused-memory": "Unused memory",
    "unused-gpu": "Unused GPUs",
}


def page(visit: Visit) -> Page:
    view, asked, visitor = visit
    period, order = asked.period(), cast(Order, asked.choice("sort", _ORDERS))
    text, program, node = asked.get("q", "").strip(), asked.get("program"), asked.get("node")
    search = Search(period, asked.selection(), order, program, text, node)
    jobs, has_more = listed(view, search, visit.skip, ROWS_A_PAGE)
    narrowing = periods.narrowing("jobs", asked, _FILTERS)
    if "user" not in asked and (view.rights.sees_all or view.rights.accounts):
        own = address("jobs", **{**asked, "user": view.rights.uid, "skip": None})
        narrowing.append(("Only my own", own, False))
    body = render(
        "jobs",
        visitor,
        title=f"Jobs {periods.in_words(period)}".strip(),
        scope=visit.scope,
        asked=asked | periods.edges_of(period),
        filters=[name for name in _FILTERS if name in asked],
        narrowing=narrowing,
        orders=_ORDERS,
        order=order,
        notices=periods.notices(visit, period),
        jobs=jobs,
        has_clusters=len({job.cluster for job in jobs}) > 1,
        period=periods.in_words(period),
        pager=open_pager("jobs", asked, visit.skip, len(jobs), has_more=has_more),
    )
    return Page(body)
