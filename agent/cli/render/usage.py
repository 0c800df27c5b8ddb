"""The tables of `node-agent usage`."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from agent.cli.render.display import Cell, Heading, show, table, text
from agent.formats.words import UNKNOWN, counted, hours, percent
from agent.runs.usage import Group

_USE = (Heading("USED", spare=2), Heading("UNUSED"), Heading("EFFIC."))
_MEMORY = (Heading("GIB-H HELD", spare=1), Heading("NEEDED", spare=1))
_HEADINGS = (Heading("JOBS", spare=3), Heading("CPU-H HELD"), *_USE, *_MEMORY)
_OF_GPUS = (Heading("GPU-H HELD"), *_USE, Heading("UNSEEN"))


def show_usage(by: str, groups: Sequence[Group]) -> None:
    name = Heading(by.upper(), left=True, is_name=True)
    grids: list[RenderableType] = [table((name, *_HEADINGS), map(_row, groups))]
    with_gpus = [group for group in groups if group.gpu_hours_allocated or group.gpu_hours_used]
    with_gpus.sort(key=lambda group: -(group.gpu_hours_unused or 0))
    if with_gpus:
        grids += [text(""), table((name, *_OF_GPUS), map(_gpu_row, with_gpus))]
    show(*grids, *map(text, _notes(by, groups)))


def _row(group: Group) -> list[Cell]:
    return [
        text(group.name),
        f"{group.jobs:,}",
        *map(hours, (group.cpu_hours_allocated, group.cpu_hours_used, group.cpu_hours_unused)),
        percent(group.cpu_efficiency_percent),
        *map(hours, (group.mem_gib_hours_allocated, group.mem_gib_hours_used)),
    ]


def _gpu_row(group: Group) -> list[Cell]:
    figures = (group.gpu_hours_allocated, group.gpu_hours_used, group.gpu_hours_unused)
    return [
        text(group.name),
        *map(hours, figures),
        percent(group.gpu_efficiency_percent),
        hours(group.gpu_hours_unmeasured),
    ]


def _notes(by: str, groups: Sequence[Group]) -> Iterator[str]:
    runs = counted(sum(group.runs for group in groups), "run")
    if unfinished := sum(group.runs_unfinished for group in groups):
        yield f"With no end so far, and counted up to the last sample: {unfinished} of {runs}."
    if missed := sum(group.runs_end_missed for group in groups):
        yield f"With an end that was not seen, and so perhaps too short: {missed} of {runs}."
    if unmeasured := sum(group.runs_unmeasured for group in groups):
        yield f"With unknown CPUs, time or use, and so not in every sum: {unmeasured} of {runs}."
    if unlimited := sum(group.runs_unlimited for group in groups):
        yield f"With no known memory limit, and so only in NEEDED: {unlimited} of {runs}."
    if unread := sum(group.runs_gpus_unmeasured for group in groups):
        yield f"With GPUs whose use was never seen: {unread} of {runs}."
    if by == "program":
        unseen = f"; {UNKNOWN} is those with none seen" * any(g.name is None for g in groups)
        yield f"Each run counts whole for its main program{unseen}."
    if by in ("account", "partition") and any(group.name is None for group in groups):
        yield f"A job's {by} comes from the Prolog or the controller; {UNKNOWN} is those with none."
