"""A job's page, from its report."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from agent.advice.recent import Recent
from agent.advice.report import Part, Report
from agent.advice.requests import joined_options
from agent.advice.submission import told
from agent.formats import hostlist
from agent.formats.words import counted, duration, percent, size, zoned_time
from agent.pages import charts
from agent.pages.html import Visitor, render
from agent.pages.links import ROWS_A_PAGE, address, pager_of
from agent.records import GpuUse, Run, StepEnded
from agent.runs.efficiency import wall_seconds
from agent.runs.ids import array_of
from agent.runs.run import OUTCOME_FIELDS
from agent.summaries import figures, programs
from agent.summaries.course import course_of
from agent.summaries.report import advice_of, facts_of, odd_nodes, title_of

COLUMNS = 120
MAX_PROGRAMS = 12
MAX_GPUS = 32
MIN_FOR_HISTOGRAMS = 13  # fewer nodes or tasks are taken in at a glance from their table

_TOLD = ("name", "nodes", "time_limit_seconds", *OUTCOME_FIELDS)
_GIVEN = ("CPUs", "Memory", "GPUs", "Time")


class Row(NamedTuple):
    """Of a step, a node or a task."""

    name: str | None
    cells: figures.Cells
    busy_percent: float | None
    note: str
    address: str | None = None


def job_page(
    report: Report,
    recent: Recent | None = None,
    visitor: Visitor | None = None,
    *,
    notices: Sequence[str] = (),
    asked: dict[str, str] | None = None,
    skip: int = 0,
) -> str:
    """`asked` has the parameters of its own address, and `skip` is in its nodes or tasks.

    If those name a `node`, the figures are that node's, and the findings still the whole job's.
    """
    whole = {name: value for name, value in (asked or {}).items() if name not in ("node", "skip")}
    shown = _on_one_node(report, node) if (node := (asked or {}).get("node")) else report
    runs, facts = shown.runs, facts_of(shown, zoned_time)
    given = {fact.label: fact for fact in facts}
    return render(
        "job",
        visitor,
        title=title_of(shown),
        notices=notices,
        facts=[fact for fact in facts if fact.label not in _GIVEN],
        uses=[given[label] for label in _GIVEN if label in given],
        advice=advice_of(report.parts),
        odd_nodes=odd_nodes(report),
        options=joined_options(report.parts),
        recent=recent,
        owner=told(runs, "user") or told(runs, "uid"),
        cluster=told(runs, "cluster"),
        array=None if report.is_array else array_of(told(report.runs, "array_id") or ""),
        whole=whole,
        node=node,
        programs=list(programs.rows(runs, MAX_PROGRAMS)),
        program_notes=programs.notes(runs),
        **_charts(shown),
        **_steps(shown),
        **_gpus(runs),
        **_members(shown, whole, skip),
    )


def _on_one_node(report: Report, host: str) -> Report:
    """Only one node may have been told the job's name, its limit and its end."""
    of_job = {name: told(report.runs, name) for name in _TOLD}
    own = [
        part._replace(run=replace(part.run, job=replace(part.run.job, **of_job)))
        for part in report.parts
        if part.run.host == host
    ]
    return report._replace(jobs={report.current[0]: [own]})


def _charts(report: Report) -> dict[str, Any]:
    if report.is_array or not (course := course_of(report.runs, COLUMNS)):
        return {"course": None, "charts": []}
    drawn = [charts.over_time(each, course.seconds) for each in course.series]
    return {"course": course, "charts": drawn}


def _steps(report: Report) -> dict[str, Any]:
    if report.is_array:
        return {"steps": [], "other_steps": 0}
    run = figures.with_joined_steps(report.runs)
    shown, others = figures.chief_steps(run, ROWS_A_PAGE)

    def row(step: StepEnded) -> Row:
        note = _kills(step.oom_kills) or "running" * (step.step_key in run.running_steps)
        return Row(step.step, figures.figures_of(step), figures.busy_of(step), note)

    return {"steps": list(map(row, shown)), "other_steps": others}


def _gpus(runs: Sequence[Run]) -> dict[str, Any]:
    """If there are too many, those with errors or least work."""
    every = [(run.host, use) for run in runs for use in run.job.gpu_use or ()]

    def rank(each: tuple[str | None, GpuUse]) -> tuple[bool, float]:
        return not each[1].xids, each[1].busy_percent or 0

    shown = every if len(every) <= MAX_GPUS else sorted(every, key=rank)[:MAX_GPUS]
    return {"gpus": shown, "other_gpus": len(every) - len(shown)}


def _members(report: Report, asked: dict[str, str], skip: int) -> dict[str, Any]:
    """The nodes of a job or the tasks of an array; those that need a look come first."""
    noun, parts = "task" if report.is_array else "node", report.parts
    in_order = sorted(parts, key=lambda part: hostlist.natural(part.run.host or ""))
    ranked = (figures.ranked_tasks if report.is_array else figures.ranked_nodes)(in_order)
    if report.is_array and len(parts) <= ROWS_A_PAGE:
        ranked.sort(key=lambda part: hostlist.natural(part.run.job.array_id or part.run.job.job))
    shown = ranked[skip : skip + ROWS_A_PAGE] if len(parts) > 1 else []
    return {
        "noun": noun,
        "count": len(parts),
        "members": [_member(part, report, asked) for part in shown],
        "pager": pager_of("job", asked, skip, len(shown), len(parts)),
        "spreads": _spreads(report, noun) if len(parts) >= MIN_FOR_HISTOGRAMS else [],
    }


def _member(part: Part, report: Report, asked: dict[str, str]) -> Row:
    run, job = part.run, part.run.job
    notes = [_kills(job.oom_kills), part.imbalance]
    if report.is_array:
        name = job.array_id or job.job
        link = address("job", **asked | {"id": name})
        notes[:0] = [figures.state_of(run), f"on {run.host}" if run.host else None]
    else:
        name = run.host or "unknown"
        link = address("job", **asked, node=run.host)
    note = ", ".join(filter(None, notes))
    return Row(name, figures.figures_of(job), figures.busy_of(job), note, link)


def _spreads(report: Report, noun: str) -> list[charts.Chart]:
    jobs = [run.job for run in report.runs]
    drawn = (
        charts.histogram("how busy their CPUs were", map(figures.busy_of, jobs), percent, noun),
        charts.histogram("needed memory", (job.mem_needed_peak_bytes for job in jobs), size, noun),
        report.is_array and charts.histogram("time", map(wall_seconds, jobs), duration, noun),
    )
    return [chart for chart in drawn if isinstance(chart, charts.Chart)]


def _kills(kills: int | None) -> str | None:
    return counted(kills, "OOM kill") if kills else None
