"""One frame of `node-agent top`. Whatever colour says, a letter or a word says too."""

import math
import string
import textwrap
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from rich.text import Text

from agent.cli.encoding import as_printed
from agent.cli.render.gpus import state_of
from agent.errors import printable
from agent.formats.words import (
    UNKNOWN,
    counted,
    gpu_name,
    none_running,
    number,
    percent,
    size,
    step_name,
)
from agent.jobs.snapshot import JobsSnapshot
from agent.monitor.queries import jobs_on_gpus
from agent.monitor.snapshot import Snapshot
from agent.node.cpus import parse_cpu_list
from agent.records import NodeSample, StepSample
from agent.records.base import UNFILTERED
from agent.runs.efficiency import cpus_given

IDLE_PERCENT = 5  # a job is flagged as idle if its CPUs and its GPUs are less busy than this

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_COLOURS = ("cyan", "magenta", "green", "blue", "bright_cyan", "bright_magenta", "bright_green")
_USED, _UNUSED, _FREE, _SHARED = "█", "░", "·", "+"
_MAX_MAP_LINES = 8
_GPU_BAR_WIDTH = 10

_Job = tuple[str, str]  # a scheduler and an id


class Frame(NamedTuple):
    head: list[Text]
    rows: list[Text]

    def whole(self) -> Text:
        return Text("\n").join([*self.head, *self.rows])

    def room(self, height: int) -> int:
        return max(1, height - len(self.head) - 1)

    def page(self, first: int, height: int) -> Text:
        rows = self.rows[first : first + self.room(height)]
        foot = f"{_USED} used  {_UNUSED} allocated  {_FREE} free  q quits"
        if len(rows) < len(self.rows):
            foot += f"  ↑↓ scroll: {first + 1}-{first + len(rows)} of {len(self.rows)}"
        page = Text("\n").join([*self.head, *rows, Text(foot, style="dim")])
        page.no_wrap, page.overflow = True, "crop"
        return page


def frame_of(snapshot: Snapshot, width: int) -> Frame:
    steps = snapshot.workload.steps
    jobs = dict.fromkeys(_job_of(step.sample) for step in steps)
    marks = {
        job: Text(_LETTERS[index % len(_LETTERS)], style=f"bold {_COLOURS[index % len(_COLOURS)]}")
        for index, job in enumerate(jobs)
    }
    head = [*_summary(snapshot), *_cpu_map(snapshot, marks, width), *_gpu_rows(snapshot, marks)]
    failures = list(snapshot.failures.values())
    head += (Text(as_printed(printable(error)), style="red") for error in failures[:2])
    head.append(Text())
    if not steps:
        found, sought = list(snapshot.coverage.homes), snapshot.coverage.looked_for
        why = none_running("steps", found, sought, snapshot.cpus_outside_jobs)
        return Frame(head, list(map(Text, textwrap.wrap(why, width))))
    heading, *rows = _table(snapshot.workload, snapshot.node, marks, width)
    return Frame([*head, heading], rows)


def _job_of(step: StepSample) -> _Job:
    return step.scheduler, step.job


def _summary(snapshot: Snapshot) -> Iterator[Text]:
    node = snapshot.node
    running = f"{counted(node.steps, 'step')} of {counted(node.jobs, 'job')}"
    if snapshot.topology and snapshot.topology.gpus:
        running += f"  {counted(snapshot.topology.gpus, 'GPU')}"
    yield Text.assemble(
        (as_printed(snapshot.host or "node"), "bold"),
        f"  {time.strftime('%H:%M:%S')}  {running}",
    )
    in_use = None
    if node.mem_total_bytes and node.mem_available_bytes is not None:
        in_use = node.mem_total_bytes - node.mem_available_bytes
    yield Text(
        f"CPUs {number(node.cpus_allocated)} of {number(node.cpus_online)} allocated, "
        f"{percent(node.cpu_used_percent)} busy   "
        f"Memory {size(node.mem_allocated_bytes)} of {size(node.mem_total_bytes)} allocated, "
        f"{size(in_use)} in use"
    )


def _cpu_map(snapshot: Snapshot, marks: dict[_Job, Text], width: int) -> list[Text]:
    """A cell for each online CPU, in the order of their numbers, socket by socket."""
    holders: dict[int, set[_Job]] = defaultdict(set)
    for step in snapshot.workload.steps:
        for cpu in () if step.sample.suspended else step.cpuset or ():
            holders[cpu].add(_job_of(step.sample))
    is_known = all(step.cpuset for step in snapshot.workload.steps)
    free = Text(_FREE if is_known else "?", style="dim")

    def cell(cpu: int) -> Text:
        cells = [marks[job] for job in holders[cpu]] or [free]
        return Text(_SHARED) if len(cells) > 1 else cells[0]

    groups = _cpus_by_socket(snapshot)
    per_line = max(8, (width - 10) // 8 * 8)
    lines = [
        Text.assemble(
            (f"{label * (start == 0):<10}", "dim"), *map(cell, cpus[start : start + per_line])
        )
        for label, cpus in groups.items()
        for start in range(0, len(cpus), per_line)
    ]
    if len(lines) > _MAX_MAP_LINES:
        lines[_MAX_MAP_LINES - 1 :] = [Text("(a wider terminal shows the other CPUs)", style="dim")]
    return lines


def _gpu_rows(snapshot: Snapshot, marks: dict[_Job, Text]) -> list[Text]:
    """A row for each GPU. If they do not all fit, failed, throttled and idle ones come first."""
    if snapshot.gpus.mode not in ("reading", "replayed"):
        return []
    rows = []
    for gpu, jobs in jobs_on_gpus(snapshot, UNFILTERED):
        state, style = state_of(msgspec.structs.asdict(gpu))
        holders = [marks[key] for job in jobs if (key := (job.scheduler, job.job)) in marks]
        row = Text.assemble(
            (f"GPU {gpu_name(gpu.address, gpu.instance):<16}", "dim"),
            _bar(gpu.busy_percent, 100, 100, _GPU_BAR_WIDTH),
            f" {percent(gpu.busy_percent):>4}  ",
            _bar(gpu.mem_used_bytes, gpu.mem_total_bytes, gpu.mem_total_bytes or 1, _GPU_BAR_WIDTH),
            f" {size(gpu.mem_used_bytes):>5} {size(gpu.mem_total_bytes):>5}  ",
            (f"{state:<10}", style),
            *holders,
        )
        is_normal = not style
        rows.append((is_normal, row))
    if len(rows) <= _MAX_MAP_LINES:
        return [row for _, row in rows]
    shown = sorted(rows, key=lambda each: each[0])[: _MAX_MAP_LINES - 1]
    return [*(row for _, row in shown), Text("(`node-agent gpus` shows the others)", style="dim")]


def _cpus_by_socket(snapshot: Snapshot) -> dict[str, list[int]]:
    online = snapshot.capacity.online or frozenset()
    sockets: dict[str, set[int]] = defaultdict(set)
    for domain in (snapshot.topology.layout if snapshot.topology else None) or ():
        if domain.socket is not None:
            sockets[f"socket {domain.socket}"] |= parse_cpu_list(domain.cpus) & online
    if len(sockets) > _MAX_MAP_LINES or sum(map(len, sockets.values())) != len(online):
        return {"CPUs": sorted(online)}
    return {label: sorted(cpus) for label, cpus in sockets.items()}


def _table(
    workload: JobsSnapshot, node: NodeSample, marks: dict[_Job, Text], width: int
) -> Iterator[Text]:
    """Each kind of bar is to one scale: the largest allocation, or if one is unknown, the node."""
    steps = workload.step_samples
    names = [step_name(msgspec.structs.asdict(step)) for step in steps]
    name_width = min(max(4, *map(len, names)), max(16, width - 64))
    longest_user = max(len(step.user or step.uid or "") for step in steps)
    user_width = max(8, min(longest_user, width - name_width - 76))
    programs = {job.job_key: job.program for job in workload.job_samples if job.program}
    room = width - name_width - user_width - 36
    longest_program = max((len(name) for name in programs.values()), default=0)
    program_width = longest_program and max(7, min(longest_program, 15, room - 9))
    bar_width = max(4, min(30, (room - program_width - bool(programs)) // 2))
    node_cpus = node.cpus_online or 1
    max_cpus = max(cpus_given(step) or node_cpus for step in steps)
    max_memory = max(step.mem_allocated_bytes or node.mem_total_bytes or 1 for step in steps)
    yield Text(
        f"  {'STEP':<{name_width}} {'USER':<{user_width}}"
        f"{' PROGRAM'.ljust(program_width + 1) if programs else ''}"
        f" {'CPUS':<{bar_width}} {'BUSY':>4} {'HAS':>4}"
        f"  {'MEMORY':<{bar_width}} {'USED':>5} {'LIMIT':>5}",
        style="bold",
    )
    idle = _idle(workload)
    rows = zip(names, steps, strict=True)
    for name, step in sorted(
        rows, key=lambda row: (not row[1].oom_kills, row[1].step_key not in idle)
    ):
        colour = str(marks[_job_of(step)].style).removeprefix("bold ")
        flag = Text()
        if step.oom_kills:
            colour, flag = "red", Text(f"OOM {step.oom_kills}", style="bold reverse red")
        elif step.suspended:
            flag = Text("SUSP", style="reverse")
        elif step.step_key in idle:
            colour, flag = "yellow", Text("IDLE", style="bold reverse yellow")
        busy = (step.cpu_used_percent or 0) / 100 * (cpus_given(step) or node_cpus)
        yield Text.assemble(
            marks[_job_of(step)],
            " ",
            _fitted(name, name_width),
            " ",
            _fitted(step.user or step.uid or UNKNOWN, user_width),
            " ",
            _fitted(programs.pop(step.job_key, ""), program_width) + " " if program_width else "",
            (_bar(busy, cpus_given(step), max_cpus, bar_width), colour),
            f" {percent(step.cpu_used_percent):>4} {number(cpus_given(step)):>4}  ",
            (_bar(step.mem_used_bytes, step.mem_allocated_bytes, max_memory, bar_width), colour),
            f" {size(step.mem_used_bytes):>5} {size(step.mem_allocated_bytes):>5} ",
            flag,
        )


def _idle(workload: JobsSnapshot) -> set[str]:
    """The keys of the steps of each job that holds CPUs, and works neither on them nor on a GPU.

    A job's own figure includes the steps that were too short to be sampled.
    """
    steps = workload.steps
    readings = [*workload.job_samples, *(step.sample for step in steps)]
    working = {
        each.job_key
        for each in readings
        if max(each.cpu_used_percent or 0, each.gpu_busy_percent or 0) >= IDLE_PERCENT
    }
    with_work = {step.sample.job_key for step in steps if not step.kind.is_extern}
    return {
        step.sample.step_key
        for step in steps
        if _can_be_judged(step.sample)
        and step.sample.job_key not in working
        and not (step.kind.is_extern and step.sample.job_key in with_work)
    }


def _can_be_judged(step: StepSample) -> bool:
    """Whether its use shows idleness. With no `cpus`, that use is of the whole node."""
    return bool(step.cpus) and step.cpu_used_percent is not None and not step.suspended


def _bar(used: float | None, allocated: float | None, scale: float, width: int) -> str:
    cells = min(width, math.ceil(width * (allocated or used or 0) / scale))
    filled = min(cells, round(cells * (used or 0) / (allocated or used or 1)))
    return (_USED * filled + _UNUSED * (cells - filled)).ljust(width)


def _fitted(words: str, width: int) -> Text:
    text = Text(as_printed(printable(words)))
    text.truncate(width, overflow="ellipsis", pad=True)
    return text
