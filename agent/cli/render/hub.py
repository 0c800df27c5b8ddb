"""How `node-agent hub status` looks."""

import time
from collections import Counter
from collections.abc import Iterator

import msgspec

from agent.cli.render.display import Cell, facts, show, text
from agent.client import Fields
from agent.formats.by_host import folded
from agent.formats.words import counted, date_and_time, duration
from agent.records import Gap
from agent.runs.gaps import describe_gap

MAX_ROWS = 20  # of each kind

_STATES = ("ok", "unhealthy", "silent", "unheard", "stopped")


def show_hub(status: Fields) -> None:
    show(facts(_rows(status)))


def _rows(status: Fields) -> Iterator[tuple[str, Cell]]:
    nodes, where = status["nodes"], f" in {status['database']}" if status["database"] else ""
    yield "Hub", f"{status['version']} on {status['host']}, with format {status['format']}{where}"
    if read := status["accounted_time"]:
        yield "sacct", f"read up to {duration(max(0, time.time() - read))} ago"
    for source, error in status["failed_sources"].items():
        yield "Failing", text(f"{source}: {error}", "red")
    states = Counter(node["state"] for node in nodes)
    counts = ", ".join(f"{states[state]} {state}" for state in _STATES if states[state])
    yield "Nodes", counts or "none yet; `node-agent hub join` adds them"
    notes = [(label, node["host"], note) for node in nodes for label, note in _notes(node)]
    for label in ("Unhealthy", "Silent", "Unheard", "Degraded", "Secret", "Stopped"):
        own = ((host, note) for of, host, note in notes if of == label)
        yield from _limited(label, list(folded(own)))
    yield from _limited("Gap", list(map(describe_gap, msgspec.convert(status["gaps"], list[Gap]))))


def _notes(node: Fields) -> Iterator[tuple[str, str]]:
    if node["state"] in ("silent", "stopped"):
        yield node["state"].title(), f"since {date_and_time(node['heard_time'])}"
    elif node["state"] == "unheard":
        yield "Unheard", "given jobs by Slurm, but has sent nothing"
    else:
        yield from (("Unhealthy", problem) for problem in node["problems"])
        yield from (("Degraded", f"{source} is failing") for source in node["failed_sources"])
    if node["has_old_secret"]:
        yield "Secret", "still the old one"


def _limited(label: str, lines: list[str]) -> Iterator[tuple[str, Cell]]:
    yield from ((label, line) for line in lines[:MAX_ROWS])
    if len(lines) > MAX_ROWS:
        yield label, f"and {counted(len(lines) - MAX_ROWS, 'other')}; --json has them"
