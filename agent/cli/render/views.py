"""How each answer looks on a terminal. Imported only without `--json`."""

import sys
from collections.abc import Callable, Iterator

from rich.table import Table
from rich.text import Text

from agent.cli.render.display import Cell, facts, show, table, text
from agent.cli.render.drawing import summary
from agent.client import Fields
from agent.errors import printable
from agent.formats.words import (
    CLAMPED,
    counted,
    duration,
    number,
    percent,
    ran_out_of_memory,
    size,
    step_name,
)

_VERDICTS = {"ok": ("ok", "green"), "note": ("note", "yellow"), "gap": ("GAP", "bold red")}
_NODE_FIGURES: dict[str, list[tuple[str, Callable[[float], str], str]]] = {
    "CPUs": [
        ("cpus_online", number, "online"),
        ("cpus_allocated", number, "allocated"),
        ("cpus_free", number, "free"),
        ("cpu_used_percent", percent, "busy"),
    ],
    "Memory": [
        ("mem_total_bytes", size, "in all"),
        ("mem_allocated_bytes", size, "allocated"),
        ("mem_free_bytes", size, "free"),
        ("mem_available_bytes", size, "not in use"),
    ],
    "GPUs": [("gpus_allocated", number, "allocated"), ("gpus_free", number, "free")],
}


def show_status(status: Fields) -> None:
    show(facts(_status_rows(status)))


def show_node(node: Fields) -> None:
    show(facts([("Node", text(node["host"])), *_node_rows(node)]))


def show_share(share: Fields) -> None:
    def line(part: str, whole: str, scaling: int | None, clamped: bool | None) -> str:
        return f"{percent(scaling):>4}  {part} of {whole}{', clamped' if clamped else ''}"

    rows = []
    if share["cpus"]:
        cpus = number(share["cpus"]), counted(share["cpus_online"], "CPU")
        rows.append(("CPU scaling", line(*cpus, share["cpu_scaling"], share["cpu_clamped"])))
    limit = share["mem_allocated_bytes"]
    memory = size(limit) if limit else "no limit, on a node", size(share["mem_total_bytes"])
    rows.append(("Memory scaling", line(*memory, share["mem_scaling"], share["mem_clamped"])))
    show(facts(rows))


def show_steps(steps: list[Fields]) -> None:
    headings = (
        "STEP",
        "USER",
        "CPUS",
        "SHARE",
        "BUSY",
        "CPU TIME",
        "MEMORY",
        "SHARE",
        "USED",
        "GPUS",
    )
    rows = (
        (
            *_step_and_user(step),
            number(step["cpus"]),
            percent(step["cpu_scaling"], step["cpu_clamped"]),
            percent(step["cpu_used_percent"]),
            duration(step["cpu_seconds"]),
            _limit(step),
            percent(step["mem_scaling"], step["mem_clamped"]),
            size(step["mem_used_bytes"]),
            number(step["gpus"]),
        )
        for step in steps
    )
    show(table(headings, rows, left=(0, 1)), *map(text, _step_notes(steps)))


def show_ended(steps: list[Fields]) -> None:
    headings = (
        "STEP",
        "USER",
        "WALL",
        "CPUS",
        "CPU TIME",
        "EFFIC.",
        "MEMORY",
        "PEAK",
        "EFFIC.",
        "FINAL",
    )
    rows = (
        (
            *_step_and_user(step),
            duration(step["wall_seconds"]),
            number(step["cpus"]),
            duration(step["cpu_seconds"]),
            percent(step["cpu_efficiency_percent"]),
            _limit(step),
            size(step["mem_peak_bytes"]),
            percent(step["mem_efficiency_percent"]),
            "yes" if step["complete"] else "no",
        )
        for step in steps
    )
    show(table(headings, rows, left=(0, 1)), *map(text, _oom_notes(steps)))


def show_findings(findings: list[Fields]) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(style="bold", max_width=16, overflow="fold")
    grid.add_column(overflow="fold")
    for finding in findings:
        more = (
            f"\n{word}: {printable(finding[word])}" for word in ("costs", "fix") if finding[word]
        )
        verdict = text(*_VERDICTS[finding["verdict"]])
        grid.add_row(verdict, text(finding["check"]), Text.assemble(text(finding["found"]), *more))
    show(grid, fit=sys.stdout.isatty())


def _status_rows(status: Fields) -> Iterator[tuple[str, Cell]]:
    cgroup = f"cgroup {status['cgroup']}" if status["cgroup"] else "no cgroups"
    yield "Node", f"{status['host'] or 'unnamed'}, {cgroup}, read under {status['root']}"
    if daemon := status["daemon"]:
        up, cost = duration(daemon["uptime_seconds"]), duration(daemon["cpu_seconds"])
        memory, age = size(daemon["rss_bytes"]), duration(status["sample_age_seconds"])
        yield "Agent", f"{status['version']}, pid {daemon['pid']}, up {up}, {cost} of CPU, {memory}"
        yield "Config", daemon["config_file"] or "defaults"
        yield "Sampled", f"{age} ago, every {duration(daemon['interval_seconds'])}"
    yield from _node_rows(status["node"])
    yield "Hardware", summary(status["topology"]) if status["topology"] else "unknown"
    for source, error in status["failed_sources"].items():
        yield "Failing", text(f"{source}: {error}", "red")
    if daemon and daemon["config_error"]:
        yield "Refused", text(daemon["config_error"], "red")
    if daemon and daemon["lines_dropped"]:
        yield "Dropped", text(counted(daemon["lines_dropped"], "line"), "red")


def _node_rows(node: Fields) -> Iterator[tuple[str, Cell]]:
    yield "Running", f"{counted(node['steps'], 'step')} of {counted(node['jobs'], 'job')}"
    for label, figures in _NODE_FIGURES.items():
        if label != "GPUs" or node["gpus_allocated"] or node["gpus_free"]:
            known = (
                f"{form(node[key])} {word}" for key, form, word in figures if node[key] is not None
            )
            yield label, ", ".join(known) or "unknown"


def _step_and_user(step: Fields) -> tuple[Cell, Cell]:
    style = "bold red" if step["oom_kills"] else ""
    return text(step_name(step), style), text(step["user"] or step["uid"])


def _limit(step: Fields) -> str:
    has_no_limit = step["mem_allocated_bytes"] is None and step["mem_source"] != "none"
    return "no limit" if has_no_limit else size(step["mem_allocated_bytes"])


def _step_notes(steps: list[Fields]) -> Iterator[str]:
    if any(step["cpu_clamped"] or step["mem_clamped"] for step in steps):
        yield CLAMPED
    if any(step["cpus_source"] == "none" and step["scheduler"] == "slurm" for step in steps):
        yield "CPUs need ConstrainCores=yes, or controller.enabled; `status` shows what is failing."
    yield from _oom_notes(steps)


def _oom_notes(steps: list[Fields]) -> Iterator[str]:
    for step in steps:
        if step["oom_kills"]:
            yield ran_out_of_memory(step_name(step), step["oom_kills"])
