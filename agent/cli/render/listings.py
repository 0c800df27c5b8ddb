"""The tables of jobs and of steps, running and ended, and the notes below them.

After an upgrade, the daemon is the older one until it is restarted. The fields that its steps lack
are read with `get`.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from agent.cli.render.display import Cell, show, table, text
from agent.cli.render.gpus import idle_gpus
from agent.client import Fields
from agent.formats.words import (
    CLAMPED,
    UNKNOWN,
    duration,
    needed_bytes,
    needed_size,
    number,
    outcome,
    percent,
    ran_out_of_memory,
    size,
    step_name,
    time_of_day,
)

_NOT_FINAL = "~ as of the last reading: the final counters were missed"
_WITH_CACHE = "< includes cached files, which could not be told apart"
_WORTH_A_NOTE = 0.1  # swap or huge pages, as a share of the memory that the table shows


class Column(NamedTuple):
    heading: str
    cell: Callable[[Fields], Cell]
    left: bool = False


def show_listing(columns: Sequence[Column], records: Sequence[Fields]) -> None:
    if any(record.get("gpu_use") for record in records):
        columns = _with_gpu_use(columns, has_ended="complete" in records[0])
    rows = [[column.cell(record) for column in columns] for record in records]
    left = (index for index, column in enumerate(columns) if column.left)
    marks = {cell[:1] for row in rows for cell in row if isinstance(cell, str)}
    legend = {"*": CLAMPED, "~": _NOT_FINAL, "<": _WITH_CACHE}
    notes = [*(legend[mark] for mark in legend if mark in marks), *_notes(records)]
    show(table([column.heading for column in columns], rows, left=left), *map(text, notes))


def _with_gpu_use(columns: Sequence[Column], *, has_ended: bool) -> list[Column]:
    heading, field = ("PEAK", "gpu_mem_peak_bytes") if has_ended else ("MEM", "gpu_mem_used_bytes")
    busy = Column("GPU BUSY", lambda record: percent(record.get("gpu_busy_percent")))
    memory = Column(f"GPU {heading}", lambda record: size(record.get(field)))
    place = len(columns) - (columns[-1] is _STATE)
    return [*columns[:place], busy, memory, *columns[place:]]


def _name(record: Fields) -> Cell:
    return text(step_name(record), "bold red" if record["oom_kills"] else "")


def _limit(record: Fields) -> str:
    has_no_limit = record["mem_allocated_bytes"] is None and record["mem_source"] != "none"
    return "no limit" if has_no_limit else size(record["mem_allocated_bytes"])


def _busy(record: Fields) -> str:
    return "suspended" if record.get("suspended") else percent(record["cpu_used_percent"])


def _ended(record: Fields) -> str:
    """An end that was not seen came at some time after the last reading."""
    if record.get("end_time") is None and record.get("read_time") is not None:
        return f"~{time_of_day(record['read_time'], time.time())}"
    return time_of_day(record.get("end_time"), time.time())


def _wall(record: Fields) -> str:
    start, read = record.get("start_time"), record.get("read_time")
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
    """Cached files grow to fill any limit, so `mem_efficiency_percent` is only an upper bound."""
    needed, limit = record.get("mem_needed_peak_bytes"), record["mem_allocated_bytes"]
    if needed is not None and limit:
        return percent(100 * needed / limit)
    with_cache = record["mem_efficiency_percent"]
    return UNKNOWN if with_cache is None else f"<{percent(with_cache)}"


def _notes(records: Sequence[Fields]) -> Iterator[str]:
    if any(_lacks_cpus(record) for record in records if "complete" not in record):
        yield "CPUs need ConstrainCores=yes, or controller.enabled; `status` shows what is failing."
    for record in records:
        name, has_ended = step_name(record), "complete" in record
        if pod := record.get("pod"):
            yield f"{name} is the pod {pod}"
        if record["oom_kills"]:
            yield ran_out_of_memory(name, record["oom_kills"])
        for words in idle_gpus(record.get("gpu_use") or (), has_ended=has_ended):
            yield f"{name}: {words}"
        if has_ended and (seconds := record.get("suspended_seconds")):
            yield f"{name} was suspended for {duration(seconds)}, which its efficiency leaves out"
        shown = record.get("mem_needed_peak_bytes") if has_ended else needed_bytes(record)
        for kind, place in (("swap", "swap"), ("huge", "huge pages")):
            field = f"mem_{kind}_peak_bytes" if has_ended else f"mem_{kind}_bytes"
            if (record.get(field) or 0) > _WORTH_A_NOTE * (shown or 0):
                verb = "had" if has_ended else "has"
                yield f"{name} also {verb} {size(record[field])} in {place}"


def _lacks_cpus(record: Fields) -> bool:
    return (record["scheduler"], record["cpus_source"]) == ("slurm", "none")


_JOB, _STEP = Column("JOB", _name, left=True), Column("STEP", _name, left=True)
_USER = Column("USER", lambda record: text(record["user"] or record["uid"]), left=True)
_CPUS = Column(
    "CPUS", lambda record: number((record.get("millicpus") or 0) / 1000 or record["cpus"])
)
_MEMORY = Column("MEMORY", _limit)
_USE_SO_FAR = (
    _CPUS,
    Column("SHARE", lambda record: percent(record["cpu_scaling"], record["cpu_clamped"])),
    Column("BUSY", _busy),
    Column("CPU TIME", lambda record: duration(record["cpu_seconds"])),
    _MEMORY,
    Column("SHARE", lambda record: percent(record["mem_scaling"], record["mem_clamped"])),
)
_GPUS = Column("GPUS", lambda record: number(record["gpus"]))
_USED = Column("USED", lambda step: size(step["mem_used_bytes"]))
_LIFE = (Column("ENDED", _ended), Column("WALL", _wall), _CPUS)
_USE_IN_ALL = (
    Column("EFFIC.", _final(percent, "cpu_efficiency_percent")),
    _MEMORY,
    Column("NEEDED", lambda record: size(record.get("mem_needed_peak_bytes"))),
    Column("EFFIC.", _memory_efficiency),
    Column("PEAK", _final(size, "mem_peak_bytes")),
)
_STARTED = Column("STARTED", lambda job: time_of_day(job["start_time"], time.time()))
_CPU_TIME = Column("CPU TIME", _final(duration, "cpu_seconds"))
_STATE = Column("STATE", lambda job: text(outcome(job)), left=True)

RUNNING_JOBS = (_JOB, _USER, _STARTED, *_USE_SO_FAR, Column("NEEDED", needed_size), _GPUS)
RUNNING_STEPS = (_STEP, _USER, *_USE_SO_FAR, _USED, _GPUS)
ENDED_JOBS = (_JOB, _USER, *_LIFE, *_USE_IN_ALL, _STATE)
ENDED_STEPS = (_STEP, _USER, *_LIFE, _CPU_TIME, *_USE_IN_ALL)
