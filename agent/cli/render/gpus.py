"""The table of `node-agent gpus`, and what the other tables say of GPUs."""

from collections.abc import Iterator, Sequence

from agent.cli.render.display import Cell, Heading, show, table, text
from agent.client import Fields
from agent.formats.words import UNKNOWN, gpu_name, percent, size
from agent.runs.gpu_totals import IDLE_PERCENT

_HEADINGS = (
    *(Heading("GPU", left=True), Heading("BUSY"), Heading("SM", spare=2)),
    *(Heading("USED"), Heading("MEMORY"), Heading("POWER", spare=1)),
    *(Heading("JOBS", left=True, is_name=True), Heading("STATE", left=True)),
)
_MODES = {
    "none": "No GPUs: this node has none.",
    "disabled": "They are not read: gpus.enabled is false.",
    "unsupported": "They cannot be read; `node-agent doctor` says why.",
    "paused": "Their reading is paused, until `node-agent gpus --resume`.",
    "idle": "No job is running on a GPU, so they are not being read; `--root /` reads them now.",
    "replayed": "These figures are replayed from a snapshot.",
}
_MAX_JOBS = 2


def show_gpus(answer: Fields) -> None:
    gpus = answer["gpus"]
    problems = (each for each in answer["health_problems"] if each != answer["problem"])
    notes = [*_notes(gpus), *problems, _MODES.get(answer["mode"])]
    grids = [table(_HEADINGS, map(_row, gpus))] if gpus else []
    show(*grids, *map(text, filter(None, notes)))


def _row(gpu: Fields) -> list[Cell]:
    jobs = gpu["jobs"]
    more = f" +{len(jobs) - _MAX_JOBS}" * (len(jobs) > _MAX_JOBS)
    return [
        gpu_name(gpu["address"], gpu["instance"]),
        percent(gpu["busy_percent"]),
        percent(gpu["sm_percent"]),
        size(gpu["mem_used_bytes"]),
        size(gpu["mem_total_bytes"]),
        UNKNOWN if gpu["power_watts"] is None else f"{gpu['power_watts']:.0f}W",
        ",".join(jobs[:_MAX_JOBS]) + more or UNKNOWN,
        text(*state_of(gpu)),
    ]


def state_of(gpu: Fields) -> tuple[str, str]:
    """A word for a `gpu_sample`, and its style."""
    if gpu["healthy"] is False:
        return "FAILED", "bold red"
    if gpu["throttled"]:
        return "throttled", "yellow"
    if gpu["shared"]:
        return "shared", ""
    is_idle = gpu["busy_percent"] is not None and gpu["busy_percent"] < IDLE_PERCENT
    if is_idle and (gpu["allocated"] or gpu["processes"]):
        return "IDLE", "bold yellow"
    if gpu["processes"] or (gpu["busy_percent"] and not is_idle):
        return "in use", ""
    return {True: "allocated", False: "free", None: ""}[gpu["allocated"]], ""


def _notes(gpus: Sequence[Fields]) -> Iterator[str]:
    for gpu in gpus:
        name = gpu_name(gpu["address"], gpu["instance"])
        if held := gpu["mem_unattributed_bytes"]:
            yield f"GPU {name}: processes outside any job hold {size(held)}"
