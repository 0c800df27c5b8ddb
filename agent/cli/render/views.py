"""How the node and the agent look on a terminal. Imported only without `--json`."""

from collections.abc import Callable, Iterator

import msgspec
from rich.table import Table
from rich.text import Text

from agent.cli.render.display import Cell, facts, show, text
from agent.cli.render.drawing import summary
from agent.client import Fields
from agent.errors import printable
from agent.formats.words import counted, duration, number, percent, power_meter, rate, size
from agent.records import UploadStatus
from agent.runs.gaps import describe_gap, describe_upload

_MAX_CHECK_WIDTH = 16
_VERDICTS = {"ok": ("ok", "green"), "note": ("note", "yellow"), "gap": ("GAP", "bold red")}
_NODE_FIGURES: dict[str, list[tuple[str, Callable[[float], str], str]]] = {
    "CPUs": [
        ("cpus_online", number, "online"),
        ("cpus_allocated", number, "allocated"),
        ("cpus_free", number, "free"),
        ("cpu_used_percent", percent, "busy"),
        ("cpu_outside_jobs_percent", percent, "outside jobs"),
    ],
    "Memory": [
        ("mem_total_bytes", size, "in all"),
        ("mem_allocated_bytes", size, "allocated"),
        ("mem_free_bytes", size, "free"),
        ("mem_available_bytes", size, "not in use"),
    ],
    "GPUs": [("gpus_allocated", number, "allocated"), ("gpus_free", number, "free")],
}
_RATES: list[tuple[str, Callable[[float], str], str]] = [
    ("read_bytes_per_second", rate, "in"),
    ("write_bytes_per_second", rate, "out"),
    ("operations_per_second", number, "calls a second"),
]


def show_status(status: Fields) -> None:
    show(facts(_status_rows(status)))


def show_node(node: Fields) -> None:
    show(facts([("Node", text(node["host"])), *_node_rows(node), *_power_and_io(node)]))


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


def show_findings(findings: list[Fields]) -> None:
    """Prints the findings. A command has unwrapped lines of its own, for pasting."""
    check_width = min(_MAX_CHECK_WIDTH, max(len(finding["check"]) for finding in findings))
    for finding in findings:
        grid = Table.grid(padding=(0, 2))
        grid.add_column(width=4)
        grid.add_column(style="bold", width=check_width, overflow="fold")
        grid.add_column(overflow="fold")
        more = (
            f"\n{word}: {printable(finding[word])}" for word in ("costs", "fix") if finding[word]
        )
        verdict = text(*_VERDICTS[finding["verdict"]])
        grid.add_row(verdict, text(finding["check"]), Text.assemble(text(finding["found"]), *more))
        show(grid)
        for line in (finding["command"] or "").splitlines():
            print(f"  {printable(line)}")


def _status_rows(status: Fields) -> Iterator[tuple[str, Cell]]:
    cgroup = f"cgroup {status['cgroup']}" if status["cgroup"] else "no cgroups"
    yield "Node", f"{status['host'] or 'unnamed'}, {cgroup}, read under {status['root']}"
    if daemon := status["daemon"]:
        up, cost = duration(daemon["uptime_seconds"]), duration(daemon["cpu_seconds"])
        memory, age = size(daemon["rss_bytes"]), duration(status["sample_age_seconds"])
        yield "Agent", f"{status['version']}, pid {daemon['pid']}, up {up}, {cost} of CPU, {memory}"
        yield "Config", daemon["config_file"] or "defaults"
        yield "Sampled", f"{age} ago, every {duration(daemon['interval_seconds'])}"
        if fields := daemon.get("upload"):
            yield "Hub", describe_upload(upload := msgspec.convert(fields, UploadStatus))
            yield from (("Hub's gap", describe_gap(gap)) for gap in upload.gaps[:3])
    yield from _node_rows(status["node"])
    yield "Hardware", summary(status["topology"]) if status["topology"] else "unknown"
    for source, error in status["failed_sources"].items():
        yield "Failing", text(f"{source}: {error}", "red")
    if daemon and daemon["config_error"]:
        yield "Refused", text(daemon["config_error"], "red")
    if daemon and daemon["lines_dropped"]:
        yield "Dropped", text(counted(daemon["lines_dropped"], "line"), "red")


def _power_and_io(node: Fields) -> Iterator[tuple[str, Cell]]:
    if (watts := node.get("power_watts")) is not None:
        yield "Power", text(f"{watts:,.0f} W; the meter is {power_meter(node['power_source'])}")
    for io in node.get("io") or ():
        known = [f"{form(io[name])} {word}" for name, form, word in _RATES if io[name] is not None]
        if known:
            yield "I/O", text(f"{io['name']} ({io['kind']}): {', '.join(known)}")


def _node_rows(node: Fields) -> Iterator[tuple[str, Cell]]:
    yield "Running", f"{counted(node['steps'], 'step')} of {counted(node['jobs'], 'job')}"
    for label, figures in _NODE_FIGURES.items():
        if label != "GPUs" or node["gpus_allocated"] or node["gpus_free"]:
            known = (
                f"{form(value)} {word}"
                for key, form, word in figures
                if (value := node[key]) is not None
            )
            yield label, ", ".join(known) or "unknown"
