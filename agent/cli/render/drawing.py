"""Shows a topology: as a drawing on a terminal, and otherwise as a summary line and a table."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from rich import box
from rich.columns import Columns
from rich.console import Group
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from agent.cli.render.display import Heading, show, table, text
from agent.client import Fields
from agent.formats.words import HARDWARE_NOUNS, UNKNOWN, counted, number

_WIDTH = 39  # two sockets fit side by side in 80 columns


def summary(topology: Fields) -> str:
    """The known counts. Sockets and GPUs are always listed, even if unknown."""
    counts = [
        counted(topology[field], noun)
        for field, noun in HARDWARE_NOUNS.items()
        if topology[field] is not None or field in ("sockets", "gpus")
    ]
    if topology["mics"]:
        counts.append(counted(topology["mics"], "Xeon Phi card"))
    return ", ".join(counts)


def show_topology(name: str | None, topology: Fields, *, is_of_pbs: bool) -> None:
    licenses = topology["licenses"] if is_of_pbs else None
    for_pbs = "" if licenses is None else f"; needs {counted(licenses, 'PBS license')}"
    on_terminal = sys.stdout.isatty()
    heading = f": {summary(topology)}\nFrom {topology['source']}{for_pbs}."
    show(Text.assemble(text(name or "node", "bold"), heading))
    gpus = topology["gpu_devices"] or []
    if on_terminal and topology["layout"]:
        show(Columns(_sockets(topology["layout"], gpus)))
        drawn = {domain["numa_node"] for domain in topology["layout"]} - {None}
        gpus = [gpu for gpu in gpus if gpu["numa_node"] not in drawn]
    if topology["source"] == "basil":  # a whole system's GPUs, with no addresses: count by model
        models = Counter(gpu["model"] or "unnamed" for gpu in gpus)
        show(*(text(f"  {count} x {model}") for model, count in models.items()))
    elif gpus:
        rows = (
            (
                gpu["address"],
                text(gpu["vendor"]),
                _pci_id(gpu),
                number(gpu["numa_node"]),
                text(gpu["model"]),
            )
            for gpu in gpus
        )
        of_gpu = (Heading(title, left=True) for title in ("GPU", "VENDOR", "PCI ID"))
        show(table((*of_gpu, Heading("NUMA"), Heading("MODEL", left=True, is_name=True)), rows))


def _sockets(layout: list[Fields], gpus: list[Fields]) -> Iterator[Panel]:
    """A box for each socket. Where sockets share a NUMA node, its GPUs go in the first box."""
    gpus_of: dict[int | None, list[Fields]] = defaultdict(list)
    for gpu in gpus:
        if gpu["numa_node"] is not None:
            gpus_of[gpu["numa_node"]].append(gpu)
    for socket, domains in groupby(layout, itemgetter("socket")):
        nodes = (_numa_node(each, gpus_of.pop(each["numa_node"], [])) for each in domains)
        title = Text("Unknown socket" if socket is None else f"Socket {socket}", style="bold")
        yield Panel(
            Group(*nodes), box.SQUARE, title=title, title_align="left", padding=0, width=_WIDTH
        )


def _numa_node(domain: Fields, gpus: list[Fields]) -> Panel:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="cyan")
    grid.add_column(overflow="fold")
    grid.add_row("CPUs", text(domain["cpus"].replace(",", ", ")))
    for gpu in gpus:
        grid.add_row("GPU", text(f"{gpu['address']}  {_pci_id(gpu)}"))
        if name := gpu["model"] or gpu["vendor"]:
            grid.add_row("", text(name))
    title = None if domain["numa_node"] is None else f"NUMA node {domain['numa_node']}"
    return Panel(grid, title=title, title_align="left", border_style="dim")


def _pci_id(gpu: Fields) -> str:
    return f"{gpu['vendor_id'] or UNKNOWN}:{gpu['device_id'] or UNKNOWN}"
