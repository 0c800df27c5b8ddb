"""How the report of a job looks on a terminal, or in the job's own output."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from agent.advice.recent import Recent
from agent.advice.report import Part, Report
from agent.cli.render.chart import chart
from agent.cli.render.display import Cell, Heading, show, table, text
from agent.formats import hostlist
from agent.formats.by_host import folded
from agent.formats.words import counted, time_of_day
from agent.paths import shipped
from agent.records import JobEnded, Run, StepEnded
from agent.summaries import programs
from agent.summaries.figures import chief_steps, figures_of, ranked_nodes, ranked_tasks, state_of
from agent.summaries.report import advice_of, facts_of, title_of

MAX_ROWS = 6
FIRST_FINDINGS = 3
FINDINGS_PAGE = "docs/findings.md"

_MAX_WIDTH = 100
_FIGURES = (
    *(Heading("TIME"), Heading("CPUS"), Heading("BUSY"), Heading("CPU TIME", spare=3)),
    *(Heading("MEMORY", spare=1), Heading("NEEDED"), Heading("PEAK", spare=2)),
    Heading("", left=True),
)
_OF_PROGRAMS = (
    Heading("PROGRAM", left=True, is_name=True),
    *(Heading("CPU TIME"), Heading("PROCESSES", spare=1), Heading("THREADS")),
    *(Heading("WORKING"), Heading("WAITED", spare=2), Heading("PEAK")),
)


def show_report(report: Report, recent: Recent | None = None) -> None:
    width = max(40, min(_MAX_WIDTH, shutil.get_terminal_size().columns))
    parts, runs = report.parts, report.runs
    facts = facts_of(report, time_of_day)
    heading = [*_wrapped("", title_of(report), width, "bold")]
    heading += (line for fact in facts for line in _wrapped(fact.label, fact.text, width))
    sections: list[Sequence[RenderableType]] = [heading]
    if report.is_array:
        sections.append(_tasks(parts))
    else:
        details = _nodes(parts, width) if len(parts) > 1 else _steps(runs[0])
        sections += [chart(runs, width), details, _programs(runs, width)]
    sections.append([*_advice(parts, width)])
    sections.append([*_wrapped("Recent", recent.text, width)] if recent else [])
    spaced = [line for section in sections if section for line in [Text(), *section]]
    show(*spaced[1:])


def _wrapped(label: str, sentence: str, width: int, style: str = "") -> Iterator[Text]:
    indent = 8 if label else 0
    lines = textwrap.wrap(text(sentence).plain, width - indent, break_on_hyphens=False)
    for index, line in enumerate(lines):
        yield Text.assemble(((label * (index == 0)).ljust(indent), "bold"), (line, style))


def _advice(parts: Sequence[Part], width: int) -> Iterator[Text]:
    findings, remark = advice_of(parts)
    for index, sentence in enumerate(filter(None, [*(each.text for each in findings), remark])):
        if is_rest := index == FIRST_FINDINGS < len(findings):
            yield Text()
        yield from _wrapped("Also" if is_rest else " " if index else "Advice", sentence, width)
    if rules := ", ".join(finding.rule for finding in findings):
        yield from _wrapped("Manual", f"See {rules} in {shipped(FINDINGS_PAGE)}", width, "dim")


def _steps(run: Run) -> list[RenderableType]:
    shown, others = chief_steps(run, MAX_ROWS)
    rows = [
        [text(step.step), *_figures(step, "running" * (step.step_key in run.running_steps))]
        for step in shown
    ]
    return _table("STEP", rows, others, "step")


def _programs(runs: Sequence[Run], width: int) -> list[RenderableType]:
    rows: list[list[Cell]] = [
        [text(row.name, "" if row.peak else "dim"), *row[1:]]
        for row in programs.rows(runs, MAX_ROWS)
    ]
    lines = (line for note in programs.notes(runs) for line in _wrapped("", note, width, "dim"))
    return [*([table(_OF_PROGRAMS, rows)] if rows else ()), *lines]


def _nodes(parts: Sequence[Part], width: int) -> list[RenderableType]:
    shown = [part.run for part in ranked_nodes(parts)[:MAX_ROWS]]
    shown.sort(key=lambda run: hostlist.natural(run.host or ""))
    rows = [[text(run.host), *_figures(run.job)] for run in shown]
    notes = list(folded((part.run.host or "-", part.imbalance) for part in parts if part.imbalance))
    if len(notes) > MAX_ROWS:
        notes[MAX_ROWS:] = ["More nodes stand out; --json has them all."]
    lines = (line for note in notes for line in _wrapped("", note, width, "yellow"))
    return [*_table("NODE", rows, len(parts) - len(rows), "node"), *lines]


def _tasks(parts: Sequence[Part]) -> list[RenderableType]:
    shown = [part.run for part in ranked_tasks(parts)[: 2 * MAX_ROWS]]
    has_nodes = len({part.run.job.job for part in parts}) < len(parts)
    rows = [
        [
            text((run.job.array_id or run.job.job) + f" on {run.host}" * has_nodes),
            *_figures(run.job, state_of(run) or ""),
        ]
        for run in sorted(shown, key=lambda run: hostlist.natural(run.job.array_id or ""))
    ]
    return _table("TASK", rows, len(parts) - len(rows), "run" if has_nodes else "task")


def _figures(record: JobEnded | StepEnded, note: str = "") -> list[Cell]:
    kills = record.oom_kills
    return [*figures_of(record), text(counted(kills, "OOM kill"), "red") if kills else text(note)]


def _table(name: str, rows: list[list[Cell]], others: int, noun: str) -> list[RenderableType]:
    if not rows:
        return []
    grid = table((Heading(name, left=True, is_name=name == "NODE"), *_FIGURES), rows)
    return [grid, text(f"and {counted(others, f'other {noun}')}", "dim")] if others else [grid]
