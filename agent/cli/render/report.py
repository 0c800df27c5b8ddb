"""How the report of a job looks on a terminal, or in the job's own output."""

import os
import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import asdict
from rich.console import RenderableType
from rich.text import Text

from agent.advice.evidence import has_failed
from agent.advice.recent import Recent
from agent.advice.report import Part, Report, in_order
from agent.advice.rule import Finding
from agent.advice.rules import RULES
from agent.cli.render import arrays, programs, summary
from agent.cli.render.chart import chart
from agent.cli.render.display import Cell, Heading, show, table, text
from agent.cluster.answers import folded
from agent.formats import hostlist
from agent.formats.words import counted, duration, number, outcome, percent, size
from agent.records import JobEnded, Run, StepEnded
from agent.runs.efficiency import busy_percent, cpus_given, wall_seconds

MAX_ROWS = 6
FIRST_FINDINGS = 3
FINDINGS_PAGE = "docs/findings.md"

_MAX_WIDTH = 100
_FIGURES = (
    *(Heading("TIME"), Heading("CPUS"), Heading("BUSY"), Heading("CPU TIME", spare=3)),
    *(Heading("MEMORY", spare=1), Heading("NEEDED"), Heading("PEAK", spare=2)),
    Heading("", left=True),
)


_DETAIL_NOTES = {
    "sampled": "To keep the agent light, its threads were read less often, or only in part.",
    "hidden": "Its processes are hidden from the agent; `node-agent doctor` gives the fix.",
}


def show_report(report: Report, recent: Recent | None = None) -> None:
    width = max(40, min(_MAX_WIDTH, shutil.get_terminal_size().columns))
    parts = [part for job in report.current for part in report.jobs[job][-1]]
    runs = [part.run for part in parts]
    notes = list(summary.limits(runs, report.scope.nodes_missing))
    sections: list[list[RenderableType]]
    if len(report.current) > 1:
        title = arrays.title(runs, report.scope.array_tasks)
        sections = [_heading(title, [*arrays.facts(runs), *notes], width), _tasks(parts)]
    else:
        earlier = [[part.run for part in each] for each in report.jobs[report.current[0]][:-1]]
        heading = _heading(summary.title(runs), [*summary.facts(runs, earlier), *notes], width)
        details = _nodes(parts, width) if len(parts) > 1 else _steps(parts[0])
        sections = [heading, [*chart(runs, width)], details, _programs(runs, width)]
    sections.append([*_advice(parts, width)])
    sections.append([*_wrapped("Recent", recent.text, width)] if recent else [])
    spaced = [line for section in sections if section for line in [Text(), *section]]
    show(*spaced[1:])


def _heading(title: str, facts: Iterable[tuple[str, str]], width: int) -> list[RenderableType]:
    lines = (line for label, sentence in facts for line in _wrapped(label, sentence, width))
    return [*_wrapped("", title, width, "bold"), *lines]


def _wrapped(label: str, sentence: str, width: int, style: str = "") -> Iterator[Text]:
    indent = 8 if label else 0
    lines = textwrap.wrap(text(sentence).plain, width - indent, break_on_hyphens=False)
    for index, line in enumerate(lines):
        yield Text.assemble(((label * (index == 0)).ljust(indent), "bold"), (line, style))


def _advice(parts: Sequence[Part], width: int) -> Iterator[Text]:
    """One finding of each rule: that of the run which asks for most, or else of the first."""
    of_rule: dict[str, list[tuple[Finding, Part]]] = defaultdict(list)
    for part in parts:
        for finding in part.findings:
            of_rule[finding.rule].append((finding, part))
    chosen = {
        rule: max(found, key=lambda each: each[0].evidence.get("advised_mem_bytes") or 0)
        for rule, found in of_rule.items()
    }
    is_array = len({part.run.job.job for part in parts}) > 1
    subjects = ("run", "attempt") if is_array else ("run",)
    of_each_run = {rule.id for rule in RULES if rule.judges in subjects and len(parts) > 1}
    sentences = []
    findings = in_order(finding for finding, _ in chosen.values())
    for finding in findings:
        more = len(of_rule[finding.rule]) - 1
        place = f" ({_place(chosen[finding.rule][1], parts)}{f' and {more} more' * bool(more)})"
        sentences.append(finding.text + place * (finding.rule in of_each_run))
    withheld = parts[0].withheld
    if not sentences:
        sentences = [f"None: {withheld or 'nothing that was measured calls for a change'}."]
    elif withheld and all(finding.severity == "info" for finding in findings):
        sentences.append(f"No other advice: {withheld}.")
    for index, sentence in enumerate(sentences):
        if is_rest := index == FIRST_FINDINGS < len(chosen):
            yield Text()
        yield from _wrapped("Also" if is_rest else " " if index else "Advice", sentence, width)
    if rules := ", ".join(finding.rule for finding in findings):
        yield from _wrapped("Manual", f"See {rules} in {_page_of_findings()}", width, "dim")


def _page_of_findings() -> str:
    """Every way of installing the agent puts the manual in a directory above its code."""
    pages = (directory / FINDINGS_PAGE for directory in Path(__file__).parents)
    return str(next(filter(os.path.exists, pages), FINDINGS_PAGE))


def _place(part: Part, parts: Sequence[Part]) -> str:
    job = part.run.job
    is_array = any(other.run.job.job != job.job for other in parts)
    return f"Task {job.array_id or job.job}" if is_array else f"On {part.run.host}"


def _steps(part: Part) -> list[RenderableType]:
    run = part.run
    # An extern step that did nothing, or the one step that is the whole job, adds nothing.
    steps = [s for s in run.steps if s.step and (s.step != "extern" or (s.cpu_seconds or 0) >= 1)]
    shown = sorted(steps, key=lambda s: (not s.oom_kills, -(s.cpu_seconds or 0)))[:MAX_ROWS]
    rows = (
        [text(step.step), *_figures(step, "running" * (step.step_key in run.running_steps))]
        for step in steps
        if step in shown
    )
    return _table("STEP", list(rows), len(steps) + run.steps_left_out, "step")


def _programs(runs: Sequence[Run], width: int) -> list[RenderableType]:
    details = {run.job.process_detail for run in runs}
    notes = (_DETAIL_NOTES[each] for each in _DETAIL_NOTES if each in details)
    rows = list(programs.rows(runs, MAX_ROWS))
    lines = (line for note in notes for line in _wrapped("", note, width, "dim"))
    return [*([table(programs.HEADINGS, rows)] if rows else ()), *lines]


def _nodes(parts: Sequence[Part], width: int) -> list[RenderableType]:
    shown = sorted(parts, key=lambda p: (not p.run.job.oom_kills, not p.imbalance))[:MAX_ROWS]
    in_order = sorted(shown, key=lambda part: hostlist.natural(part.run.host or ""))
    rows = [[text(part.run.host), *_figures(part.run.job)] for part in in_order]
    notes = list(folded((part.run.host or "-", part.imbalance) for part in parts if part.imbalance))
    if len(notes) > MAX_ROWS:
        notes[MAX_ROWS:] = ["More nodes stand out; --json has them all."]
    lines = (line for note in notes for line in _wrapped("", note, width, "yellow"))
    return [*_table("NODE", rows, len(parts), "node"), *lines]


def _tasks(parts: Sequence[Part]) -> list[RenderableType]:
    """Those that failed come first, and then those that needed the most memory."""

    def rank(part: Part) -> tuple[bool, int]:
        return not has_failed(part.run), -(part.run.job.mem_needed_peak_bytes or 0)

    shown = [part.run for part in sorted(parts, key=rank)[: 2 * MAX_ROWS]]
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
        number(cpus_given(record)),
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
