"""The table of `node-agent cluster steps`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import msgspec

from agent.cli.render.display import Heading, show, table
from agent.client import Fields
from agent.cluster.answers import Step
from agent.formats import hostlist
from agent.formats.by_host import folded
from agent.formats.words import (
    CLAMPED,
    memory_share,
    number,
    percent,
    ran_out_of_memory,
    size,
    step_name,
)

_HEADINGS = (
    Heading("STEP", left=True),
    *(Heading(title, left=True, is_name=True) for title in ("NODES", "USER")),
    *(Heading("CPUS"), Heading("CPU SHARE", spare=3), Heading("BUSY")),
    *(Heading("MEMORY", spare=1), Heading("MEM SHARE", spare=4), Heading("USED", spare=2)),
)


class _Allocation(NamedTuple):
    """The cells that nodes must have in common to share a row."""

    step: str
    user: str
    cpus: str
    cpu_share: str
    memory: str
    mem_share: str


def show_steps(answers: Mapping[str, list[Fields]]) -> None:
    """Prints the table of steps. `answers` has the records of each host."""
    groups: dict[_Allocation, list[tuple[str, Step]]] = defaultdict(list)
    for host, records in answers.items():
        for step in msgspec.convert(records, list[Step]):
            groups[_allocation(step)].append((host, step))
    if groups:
        in_order = sorted(groups, key=lambda key: (hostlist.natural(key.step), -len(groups[key])))
        show(grid := table(_HEADINGS, (_row(key, groups[key]) for key in in_order)))
        if any("*" in str(cell) for row in grid.rows for cell in row[3:]):
            print(CLAMPED)
    killed = (
        (host, ran_out_of_memory(allocation.step, step.oom_kills))
        for allocation, members in groups.items()
        for host, step in members
        if step.oom_kills
    )
    idle = ((host, "no steps") for host, records in answers.items() if not records)
    for line in (*folded(killed), *folded(idle)):
        print(line)


def _allocation(step: Step) -> _Allocation:
    fields = msgspec.structs.asdict(step)
    return _Allocation(
        step=step_name(fields),
        user=step.user or step.uid or "-",
        cpus=number(step.cpus),
        cpu_share=percent(step.cpu_scaling, step.cpu_clamped),
        memory=size(step.mem_allocated_bytes),
        mem_share=memory_share(fields),
    )


def _row(allocation: _Allocation, members: list[tuple[str, Step]]) -> list[str]:
    name, user, cpus, cpu_share, memory, mem_share = allocation
    nodes = hostlist.fold(hostlist.in_order(host for host, _ in members))
    busy = _range_text(percent, (step.cpu_used_percent for _, step in members))
    used = _range_text(size, (step.mem_used_bytes for _, step in members))
    return [name, nodes, user, cpus, cpu_share, busy, memory, mem_share, used]


def _range_text(
    format_figure: Callable[[float | None], str], figures: Iterable[float | None]
) -> str:
    """The range of the known figures, as ``lowest-highest``, or one value if the two are equal."""
    known = [figure for figure in figures if figure is not None]
    return "-".join(dict.fromkeys(format_figure(end(known, default=None)) for end in (min, max)))
