"""The table of `node-agent usage`."""

from collections.abc import Iterator, Sequence

from agent.cli.render.display import Cell, show, table, text
from agent.formats.words import UNKNOWN, counted, percent
from agent.history.usage import Group


def show_usage(by: str, groups: Sequence[Group]) -> None:
    has_gpus = any(group.gpu_hours_allocated for group in groups)
    headings = [by.upper(), "JOBS", "CPU-H HELD", "USED", "UNUSED", "EFFIC."]
    headings += ["GIB-H HELD", "NEEDED", *["GPU-H HELD"] * has_gpus]
    rows = (_row(group)[: len(headings)] for group in groups)
    show(table(headings, rows, left=[0]), *map(text, _notes(by, groups)))


def _row(group: Group) -> list[Cell]:
    return [
        text(group.name),
        f"{group.jobs:,}",
        *map(_hours, (group.cpu_hours_allocated, group.cpu_hours_used, group.cpu_hours_unused)),
        percent(group.cpu_efficiency_percent),
        *map(_hours, (group.mem_gib_hours_allocated, group.mem_gib_hours_used)),
        _hours(group.gpu_hours_allocated),
    ]


def _hours(hours: float | None) -> str:
    if hours is None:
        return UNKNOWN
    return f"{hours:,.{0 if hours >= 100 or not hours else 1 if hours >= 1 else 3}f}"


def _notes(by: str, groups: Sequence[Group]) -> Iterator[str]:
    runs = counted(sum(group.runs for group in groups), "run")
    if unfinished := sum(group.runs_unfinished for group in groups):
        yield f"With no end so far, and counted up to the last sample: {unfinished} of {runs}."
    if unmeasured := sum(group.runs_unmeasured for group in groups):
        yield f"With unknown CPUs, time or use, and so not in every sum: {unmeasured} of {runs}."
    if unlimited := sum(group.runs_unlimited for group in groups):
        yield f"With no known memory limit, and so only in NEEDED: {unlimited} of {runs}."
    if by != "user" and any(group.name is None for group in groups):
        yield f"A job's {by} comes from the Prolog or the controller; {UNKNOWN} is those with none."
