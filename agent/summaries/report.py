"""The parts of a report that are sentences: its title, its facts and its advice."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from agent.advice.report import Part, Report, in_order
from agent.advice.rule import Finding
from agent.advice.rules import RULES
from agent.formats.hostlist import natural
from agent.summaries import array, job


class Advice(NamedTuple):
    findings: list[Finding]  # one of each rule, the gravest first
    remark: str | None  # why there are none, or no more


def title_of(report: Report) -> str:
    runs = report.runs
    return array.title(runs, report.scope.array_tasks) if report.is_array else job.title(runs)


def facts_of(report: Report, clock: job.Clock) -> list[job.Fact]:
    runs = report.runs
    earlier = [[part.run for part in each] for each in report.jobs[report.current[0]][:-1]]
    facts = array.facts(runs) if report.is_array else job.facts(runs, earlier, clock)
    return [*facts, *job.limits(runs, report.scope.nodes_missing, clock)]


def advice_of(parts: Sequence[Part]) -> Advice:
    """A rule's finding is that of the run which asks for most, or else of the first."""
    of_rule: dict[str, list[tuple[Finding, Part]]] = defaultdict(list)
    for part in parts:
        for finding in part.findings:
            of_rule[finding.rule].append((finding, part))
    is_array = len({part.run.job.job for part in parts}) > 1
    subjects = ("run", "attempt") if is_array else ("run",)
    of_each_run = {rule.id for rule in RULES if rule.judges in subjects and len(parts) > 1}
    chosen = []
    for rule, found in of_rule.items():
        finding, part = max(found, key=lambda each: each[0].evidence.get("advised_mem_bytes") or 0)
        if rule in of_each_run:
            run, more = part.run, len(found) - 1
            place = f"Task {run.job.array_id or run.job.job}" if is_array else f"On {run.host}"
            others = f" and {more} more" * bool(more)
            finding = replace(finding, text=f"{finding.text} ({place}{others})")
        chosen.append(finding)
    return Advice(in_order(chosen), _remark(chosen, parts))


def odd_nodes(report: Report) -> str | None:
    """A sentence on the nodes that differ from the job's others, for where no table follows."""
    if report.is_array or not (odd := [part for part in report.parts if part.imbalance]):
        return None
    first = min(odd, key=lambda part: natural(part.run.host or ""))
    which = "One node stands out:" if len(odd) == 1 else f"{len(odd):,} nodes stand out, such as"
    return f"{which} {first.run.host} ({first.imbalance})."


def _remark(findings: Sequence[Finding], parts: Sequence[Part]) -> str | None:
    withheld = parts[0].withheld
    if not (findings or withheld) and any(part.imbalance for part in parts):
        return "None of the rules applies, but the work was spread unevenly over its nodes."
    if not findings:
        return f"None: {withheld or 'nothing that was measured calls for a change'}."
    if withheld and all(finding.severity == "info" for finding in findings):
        return f"No other advice: {withheld}."
    return None
