"""The tables of jobs and of steps, running and ended, and the notes below them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from agent.cli.render.display import Cell, Heading, show, table, text
from agent.client import Fields
from agent.formats.words import (
    CLAMPED,
    duration,
    hours,
    idle_gpus,
    memory_share,
    needed_size,
    number,
    outcome,
    percent,
    ran_out_of_memory,
    size,
    step_name,
    time_of_day,
)
from agent.runs.efficiency import mem_efficiency

_NOT_FINAL = "~ as of the last reading: the final counters were missed"
_WITH_CACHE = "< includes cached files, which could not be told apart"
_WORTH_A_NOTE = 0.1  # swap or huge pages, as a share of the memory that the table shows


class Column(NamedTuple):
    heading: Heading
    cell: Callable[[Fields], Cell]
    needs: str | None = None  # it is shown only if some record has this field


def show_listing(columns: Sequence[Column], records: Sequence[Fields]) -> None:
    shown = [c for c in columns if not c.needs or any(record.get(c.needs) for record in records)]
    rows = [[column.cell(record) for column in shown] for record in records]
    grid = table([column.heading for column in shown], rows)
    marks = {str(cell)[:1] for row in grid.rows for cell in row[2:]}
    legend = {"*": CLAMPED, "~": _NOT_FINAL, "<": _WITH_CACHE}
    show(grid, *map(text, [*(legend[mark] for mark in legend if mark in marks), *_notes(records)]))


def _name(record: Fields) -> Cell:
    return text(step_name(record), "bold red" if record["oom_kills"] else "")


def _limit(record: Fields) -> str:
    has_no_limit = record["mem_allocated_bytes"] is None and record["mem_source"] != "none"
    return "no limit" if has_no_limit else size(record["mem_allocated_bytes"])


def _busy(record: Fields) -> str:
    return "suspended" if record["suspended"] else percent(record["cpu_used_percent"])


def _ended(record: Fields) -> str:
    """The time of the end, or if the end was not seen, of the last reading."""
    if record["end_time"] is None and record["read_time"] is not None:
        return f"~{time_of_day(record['read_time'])}"
    return time_of_day(record["end_time"])


def _wall(record: Fields) -> str:
    start, read = record["start_time"], record["read_time"]
    if record["wall_seconds"] is None and start is not None and read is not None:
        return f"~{duration(max(0, read - start))}"
    return duration(record["wall_seconds"])


def _final(form: Callable[[float | None], str], field: str) -> Callable[[Fields], str]:
    """The cell of a counter, which is marked if it was not read at the very end."""

    def cell(record: Fields) -> str:
        is_early = record[field] is not None and not record["complete"]
        return "~" * is_early + form(record[field])

    return cell


def _memory_efficiency(record: Fields) -> str:
    """Its need against its limit. A stored record's own figure may count cached files."""
    return percent(mem_efficiency(record["mem_needed_peak_bytes"], record["mem_allocated_bytes"]))


def _notes(records: Sequence[Fields]) -> Iterator[str]:
    if any(_lacks_cpus(record) for record in records if "complete" not in record):
        yield "CPUs need ConstrainCores=yes, or controller.enabled; `status` shows what is failing."
    for record in records:
        name, has_ended = step_name(record), "complete" in record
        if pod := record["pod"]:
            yield f"{name} is the pod {pod}"
        if record["oom_kills"]:
            yield ran_out_of_memory(name, record["oom_kills"])
        for words in idle_gpus(record.get("gpu_use") or (), has_ended=has_ended):
            yield f"{name}: {words}"
        if has_ended and (seconds := record["suspended_seconds"]):
            yield f"{name} was suspended for {duration(seconds)}, which its efficiency leaves out"
        shown = record.get("mem_needed_peak_bytes" if has_ended else "mem_needed_bytes")
        for kind, place in (("swap", "swap"), ("huge", "huge pages")):
            field = f"mem_{kind}_peak_bytes" if has_ended else f"mem_{kind}_bytes"
            if (record.get(field) or 0) > _WORTH_A_NOTE * (shown or 0):
                verb = "had" if has_ended else "has"
                yield f"{name} also {verb} {size(record[field])} in {place}"


def _lacks_cpus(record: Fields) -> bool:
    return (record["scheduler"], record["cpus_source"]) == ("slurm", "none")


def _cpus(record: Fields) -> str:
    return number(record["millicpus"] and record["millicpus"] / 1000)


def _figure(
    title: str, form: Callable[[Any], str], field: str, spare: int = 0, needs: str | None = None
) -> Column:
    return Column(Heading(title, spare=spare), lambda record: form(record.get(field)), needs)


_JOB, _STEP = (Column(Heading(title, left=True), _name) for title in ("JOB", "STEP"))
_USER = Column(Heading("USER", left=True, is_name=True), lambda r: text(r["user"] or r["uid"]))
_CPUS, _MEMORY = Column(Heading("CPUS"), _cpus), Column(Heading("MEMORY", spare=2), _limit)
_USE_SO_FAR = (
    _CPUS,
    Column(Heading("CPU SHARE", spare=4), lambda r: percent(r["cpu_scaling"], r["cpu_clamped"])),
    Column(Heading("BUSY"), _busy),
    _figure("CPU TIME", duration, "cpu_seconds", spare=8),
    _MEMORY,
    Column(Heading("MEM SHARE", spare=5), memory_share),
)
_GPU_BUSY = _figure("GPU BUSY", percent, "gpu_busy_percent", spare=2, needs="gpu_use")
_GPUS_SO_FAR = (
    _figure("GPUS", number, "gpus", spare=6, needs="gpus"),
    _GPU_BUSY,
    _figure("GPU MEM", size, "gpu_mem_used_bytes", spare=7, needs="gpu_use"),
)
_LIFE = (Column(Heading("ENDED", spare=6), _ended), Column(Heading("WALL"), _wall), _CPUS)
_USE_IN_ALL = (
    Column(Heading("CPU TIME", spare=9), _final(duration, "cpu_seconds")),
    Column(Heading("CPU EFF"), _final(percent, "cpu_efficiency_percent")),
    _MEMORY,
    _figure("NEEDED", size, "mem_needed_peak_bytes", spare=1),
    Column(Heading("MEM EFF", spare=5), _memory_efficiency),
    Column(Heading("PEAK", spare=7), _final(size, "mem_peak_bytes")),
    _GPU_BUSY,
    _figure("GPU PEAK", size, "gpu_mem_peak_bytes", spare=8, needs="gpu_use"),
)
_STARTED = _figure("STARTED", time_of_day, "start_time", spare=9)
_NEEDED = Column(Heading("NEEDED", spare=3), needed_size)
_USED = _figure("USED", size, "mem_used_bytes", spare=3)
_STATE = Column(Heading("STATE", left=True, spare=4), lambda job: text(outcome(job)))

RUNNING_JOBS = (_JOB, _USER, _STARTED, *_USE_SO_FAR, _NEEDED, *_GPUS_SO_FAR)
RUNNING_STEPS = (_STEP, _USER, *_USE_SO_FAR, _USED, *_GPUS_SO_FAR)
ENDED_JOBS = (_JOB, _USER, *_LIFE, *_USE_IN_ALL, _STATE)
HOST = Column(Heading("HOST", left=True, spare=1), lambda job: text(job["host"]))
UNUSED_HOURS = (
    _figure("UNUSED CPU-H", hours, "cpu_hours_unused"),
    _figure("UNUSED GPU-H", hours, "gpu_hours_unused", needs="gpu_hours_unused"),
)
ENDED_STEPS = (_STEP, _USER, *_LIFE, *_USE_IN_ALL)
