"""How the report of a job looks on a terminal, or in the job's own output."""

import shutil
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import asdict
from rich.console import RenderableType
from rich.text import Text

from agent.advice.advice import Advice, has_failed
from agent.advice.report import Part, Report
from agent.cli.render import summary
from agent.cli.render.chart import chart
from agent.cli.render.display import Cell, Heading, show, table, text
from agent.cluster.answers import folded
from agent.formats import hostlist
from agent.formats.words import counted, duration, number, outcome, percent, size
from agent.records import JobEnded, StepEnded
from agent.runs.efficiency import busy_percent, wall_seconds

MOST_ROWS = 6

_WIDEST = 100
_FIGURES = (
    *(Heading("TIME"), Heading("CPUS"), Heading("BUSY"), Heading("CPU TIME", spare=3)),
    *(Heading("MEMORY", spare=1), Heading("NEEDED"), Heading("PEAK", spare=2)),
    Heading("", left=True),
)


def show_report(report: Report) -> None:
    width = max(40, min(_WIDEST, shutil.get_terminal_size().columns))
    parts = [part for attempts in report.jobs.values() for part in attempts[-1]]
    sections: list[list[RenderableType]]
    if len(report.jobs) > 1:
        sections = [[text(summary.of_array([part.run for part in parts]), "bold")], _tasks(parts)]
    else:
        (attempts,) = report.jobs.values()
        runs = [part.run for part in parts]
        heading = [*_wrapped("", summary.title(runs), width, "bold")]
        for label, sentence in summary.facts(runs, [[p.run for p in a] for a in attempts[:-1]]):
            heading += _wrapped(label, sentence, width)
        details = _nodes(parts, width) if len(parts) > 1 else _steps(parts[0])
        sections = [[*heading], [*chart(runs, width)], details]
    sections.append([*_advice(parts, report.why_no_less, width)])
    spaced = [line for section in sections if section for line in [Text(), *section]]
    show(*spaced[1:])


def _wrapped(label: str, sentence: str, width: int, style: str = "") -> Iterator[Text]:
    indent = 8 if label else 0
    lines = textwrap.wrap(text(sentence).plain, width - indent, break_on_hyphens=False)
    for index, line in enumerate(lines):
        yield Text.assemble(((label * (index == 0)).ljust(indent), "bold"), (line, style))


def _advice(parts: Sequence[Part], why_no_less: str | None, width: int) -> Iterator[Text]:
    """One sentence of each kind: that of the run which asks for most, or else of the first."""
    of_kind: dict[str, tuple[Advice, Part]] = {}
    for part in parts:
        for each in part.advice:
            earlier, _ = of_kind.setdefault(each.kind, (each, part))
            if (each.mem_bytes or 0) > (earlier.mem_bytes or 0):
                of_kind[each.kind] = each, part
    counts = Counter(each.kind for part in parts for each in part.advice)
    sentences = []
    for each, part in of_kind.values():
        is_of_all = len(parts) == 1 or each.kind in ("fewer_cpus", "less_memory", "fewer_gpus")
        others = f" and {counts[each.kind] - 1} more" if counts[each.kind] > 1 else ""
        sentences.append(each.text + ("" if is_of_all else f" ({_place(part, parts)}{others})"))
    none = f"None: {why_no_less or 'nothing that was measured calls for a change'}."
    for index, sentence in enumerate(sentences or [none]):
        yield from _wrapped(" " if index else "Advice", sentence, width)


def _place(part: Part, parts: Sequence[Part]) -> str:
    job = part.run.job
    is_array = any(other.run.job.job != job.job for other in parts)
    return f"Task {job.array_id or job.job}" if is_array else f"On {part.run.host}"


def _steps(part: Part) -> list[RenderableType]:
    run = part.run
    # An extern step that did nothing, or the one step that is the whole job, adds nothing.
    steps = [s for s in run.steps if s.step and (s.step != "extern" or (s.cpu_seconds or 0) >= 1)]
    shown = sorted(steps, key=lambda s: (not s.oom_kills, -(s.cpu_seconds or 0)))[:MOST_ROWS]
    rows = (
        [text(step.step), *_figures(step, "running" * (step.step_key in run.running_steps))]
        for step in steps
        if step in shown
    )
    return _table("STEP", list(rows), len(steps) + run.steps_left_out, "step")


def _nodes(parts: Sequence[Part], width: int) -> list[RenderableType]:
    shown = sorted(parts, key=lambda p: (not p.run.job.oom_kills, not p.imbalance))[:MOST_ROWS]
    in_order = sorted(shown, key=lambda part: hostlist.natural(part.run.host or ""))
    rows = [[text(part.run.host), *_figures(part.run.job)] for part in in_order]
    notes = list(folded((part.run.host or "-", part.imbalance) for part in parts if part.imbalance))
    if len(notes) > MOST_ROWS:
        notes[MOST_ROWS:] = ["More nodes stand out; --json has them all."]
    lines = (line for note in notes for line in _wrapped("", note, width, "yellow"))
    return [*_table("NODE", rows, len(parts), "node"), *lines]


def _tasks(parts: Sequence[Part]) -> list[RenderableType]:
    """Those that failed come first, and then those that needed the most memory."""

    def rank(part: Part) -> tuple[bool, int]:
        return not has_failed(part.run), -(part.run.job.mem_needed_peak_bytes or 0)

    shown = [part.run for part in sorted(parts, key=rank)[: 2 * MOST_ROWS]]
    has_nodes = len({part.run.job.job for part in parts}) < len(parts)
    rows = [
        [
            text((run.job.array_id or run.job.job) + f" on {run.host}" * has_nodes),
            *_figures(run.job, "running" if run.running else outcome(asdict(run.job)) or ""),
        ]
        for run in sorted(shown, key=lambda run: hostlist.natural(run.job.array_id or ""))
    ]
    return _table("TASK", rows, len(parts), "run" if has_nodes else "task")


def _figures(record: JobEnded | StepEnded, note: str = "") -> list[Cell]:
    return [
        duration(wall_seconds(record)),
        number(record.exact_cpus),
        percent(
            busy_percent(record) if isinstance(record, JobEnded) else record.cpu_efficiency_percent
        ),
        duration(record.cpu_seconds),
        size(record.mem_allocated_bytes),
        size(record.mem_needed_peak_bytes),
        size(record.mem_peak_bytes),
        text(counted(record.oom_kills, "OOM kill"), "red") if record.oom_kills else text(note),
    ]


def _table(name: str, rows: list[list[Cell]], count: int, noun: str) -> list[RenderableType]:
    if not rows:
        return []
    grid = table((Heading(name, left=True, is_name=name == "NODE"), *_FIGURES), rows)
    rest = f"and {counted(count - len(rows), f'other {noun}')}"
    return [grid, text(rest, "dim")] if count > len(rows) else [grid]
