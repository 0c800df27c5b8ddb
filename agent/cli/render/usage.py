"""The tables of `node-agent usage`."""

from collections.abc import Sequence

from rich.console import RenderableType

from agent.cli.render.display import Cell, Heading, show, table, text
from agent.formats.words import hours, percent
from agent.runs.usage import Group
from agent.summaries.usage import notes, with_energy, with_gpus

_USE = (Heading("USED", spare=2), Heading("UNUSED"), Heading("EFFIC."))
_MEMORY = (Heading("GIB-H HELD", spare=1), Heading("NEEDED", spare=1))
_HEADINGS = (Heading("JOBS", spare=3), Heading("CPU-H HELD"), *_USE, *_MEMORY)
_OF_GPUS = (Heading("GPU-H HELD"), *_USE, Heading("UNSEEN"))
_OF_ENERGY = (Heading("KWH"), Heading("KG CO2E"))


def show_usage(by: str, groups: Sequence[Group]) -> None:
    name = Heading(by.upper(), left=True, is_name=True)
    grids: list[RenderableType] = [table((name, *_HEADINGS), map(_row, groups))]
    if of_gpus := with_gpus(groups):
        grids += [text(""), table((name, *_OF_GPUS), map(_gpu_row, of_gpus))]
    if of_energy := with_energy(groups):
        columns = 2 if any(group.carbon_kg is not None for group in groups) else 1
        rows = (_energy_row(group)[: columns + 1] for group in of_energy)
        grids += [text(""), table((name, *_OF_ENERGY[:columns]), rows)]
    show(*grids, *map(text, notes(by, groups)))


def _row(group: Group) -> list[Cell]:
    return [
        text(group.name),
        f"{group.jobs:,}",
        *map(hours, (group.cpu_hours_allocated, group.cpu_hours_used, group.cpu_hours_unused)),
        percent(group.cpu_efficiency_percent),
        *map(hours, (group.mem_gib_hours_allocated, group.mem_gib_hours_used)),
    ]


def _energy_row(group: Group) -> list[Cell]:
    return [text(group.name), hours(group.energy_kwh), hours(group.carbon_kg)]


def _gpu_row(group: Group) -> list[Cell]:
    figures = (group.gpu_hours_allocated, group.gpu_hours_used, group.gpu_hours_unused)
    return [
        text(group.name),
        *map(hours, figures),
        percent(group.gpu_efficiency_percent),
        hours(group.gpu_hours_unmeasured),
    ]
