"""The page of a period's sums, each of which leads to its jobs, and the same as CSV."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import cast, get_args

from agent.formats.words import UNKNOWN
from agent.hub.questions import sums
from agent.hub.web import periods
from agent.hub.web.page import Page, Visit, download
from agent.pages.html import render
from agent.pages.links import ROWS_A_PAGE, address, pager_of
from agent.runs.figures import known_total
from agent.runs.periods import Period
from agent.runs.usage import Group, Grouping, Selection
from agent.summaries import usage

DEFAULT_DAYS = 30

_TOTALS = {"CPU-hours": "cpu", "GPU-hours": "gpu"}


def page(visit: Visit) -> Page:
    by, period, groups = _sums(visit)
    asked, skip = visit.asked, visit.skip
    within = periods.edges_of(period) | {n: asked[n] for n in Selection._fields if n in asked}

    def jobs_of(group: Group, order: str) -> str:
        return address("jobs", **within | {by: group.name or UNKNOWN, "sort": order})

    shown = groups[skip : skip + ROWS_A_PAGE]
    body = render(
        "usage",
        visit.visitor,
        title=f"Usage {periods.in_words(period)}",
        scope=visit.scope,
        asked=asked | within,
        by=by,
        groupings=[
            (f"By {each}", address("usage", **within, by=each), each == by)
            for each in get_args(Grouping)
        ],
        periods=list(_usual_periods(asked, within)),
        filters=Selection._fields,
        narrowing=periods.narrowing("usage", asked, Selection._fields),
        notices=periods.notices(visit, period),
        totals=list(_totals(groups)),
        groups=shown,
        of_gpus=usage.with_gpus(groups)[skip : skip + ROWS_A_PAGE],
        of_energy=usage.with_energy(groups)[skip : skip + ROWS_A_PAGE],
        kwh=known_total([group.energy_kwh for group in groups]),
        carbon_kg=known_total([group.carbon_kg for group in groups]),
        jobs_of=jobs_of,
        pager=pager_of("usage", within | {"by": by}, skip, len(shown), len(groups)),
        remarks=usage.notes(by, groups, "unknown"),
        csv=address("usage.csv", **within, by=by),
    )
    return Page(body)


def csv(visit: Visit) -> Page:
    by, _, groups = _sums(visit)
    return download(f"usage-by-{by}.csv", usage.csv_of(by, groups))


def _sums(visit: Visit) -> tuple[Grouping, Period, list[Group]]:
    view, asked, _ = visit
    if not asked.period().edges:
        asked["since"] = _days_ago(DEFAULT_DAYS)
    by, period = cast(Grouping, asked.choice("by", get_args(Grouping))), asked.period()
    return by, period, sums.usage(view, by, period, asked.selection(), only_ended=False)


def _days_ago(days: int) -> str:
    return (date.today() - timedelta(days)).isoformat()


def _usual_periods(asked: dict[str, str], within: dict[str, str]) -> Iterator[periods.Link]:
    this_month = date.today().replace(day=1)
    last_month = (this_month - timedelta(1)).replace(day=1)
    usual = {
        "7 days": (_days_ago(7), None),
        f"{DEFAULT_DAYS} days": (_days_ago(DEFAULT_DAYS), None),
        f"{this_month:%B}": (this_month.isoformat(), None),
        f"{last_month:%B}": (last_month.isoformat(), this_month.isoformat()),
        "A year": (_days_ago(365), None),
    }
    for label, (since, until) in usual.items():
        link = address("usage", **within | {"since": since, "until": until, "by": asked.get("by")})
        yield label, link, (since, until) == (within.get("since"), within.get("until"))


def _totals(groups: Sequence[Group]) -> Iterator[tuple[object, ...]]:
    """The hours that were used, held and unused, each over the groups that have that figure."""
    for label, kind in _TOTALS.items():
        used, held, unused = (
            known_total([getattr(group, f"{kind}_hours_{figure}") for group in groups])
            for figure in ("used", "allocated", "unused")
        )
        if held or kind == "cpu":
            yield label, used, held, unused
