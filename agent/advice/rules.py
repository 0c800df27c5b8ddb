"""The list of rules, their section of the config, and how they are applied."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

from msgspec import defstruct
from msgspec.structs import replace

from agent.advice import (
    allocation,
    cpus,
    gpus,
    idleness,
    memory,
    memory_growth,
    node_trouble,
    nodes,
    storage,
    threads,
    time_limit,
    underuse,
    waits,
)
from agent.advice.evidence import on_conditions
from agent.advice.rule import Finding, Need, Rule, Subject
from agent.advice.submission import Submission
from agent.records import Run

# In the order in which equally grave findings are shown.
RULES = (
    memory.OUT_OF_MEMORY,
    idleness.NO_CPU_USE,
    idleness.STOPPED_WORKING,
    time_limit.TIME_LIMIT_REACHED,
    gpus.GPU_ERROR,
    node_trouble.NODE_FAULT,
    node_trouble.BUSY_NODE,
    memory_growth.MEMORY_GROWING,
    allocation.OVER_ALLOCATION,
    nodes.IDLE_NODES,
    gpus.FEWER_GPUS,
    gpus.GPU_IDLE,
    threads.BAD_BINDING,
    gpus.GPU_STARVED,
    threads.TOO_MANY_THREADS,
    waits.WAITED_FOR_CPUS,
    waits.WAITED_FOR_MEMORY,
    storage.SLOW_STORAGE,
    gpus.GPU_TOO_LARGE,
    cpus.FEWER_CPUS,
    underuse.IDLE_RANKS,
    underuse.SERIAL_PROGRAM,
    underuse.TOO_FEW_THREADS,
    memory_growth.MEMORY_NEARLY_FULL,
    memory.LESS_MEMORY,
    time_limit.TIME_LIMIT_TOO_LONG,
)

AdviceSettings: Any = defstruct(
    "AdviceSettings",
    [(rule.id, rule.thresholds, rule.thresholds()) for rule in RULES],
    frozen=True,
    kw_only=True,
    module=__name__,
)

_OF_SUBJECT = {kind: [rule for rule in RULES if rule.judges == kind] for kind in get_args(Subject)}
_REPLACES = {rule.id: rule.replaces for rule in RULES}


def findings_of(
    subject: Subject, submission: Submission, *run: Run
) -> tuple[list[Finding], Submission]:
    """Applies the rules that judge this subject, in their order. Each sees the figures of those
    before it, and so does the submission that is returned.
    """
    findings, replaced = [], _replaced_by(submission.found)
    for rule in _OF_SUBJECT[subject]:
        limits = submission.thresholds[rule.id]
        if rule.id in replaced or not limits.enabled:
            continue
        if rule.needs and any(_lacking(submission, rule.needs)):
            continue
        if figures := rule.find(submission, *run, limits):
            findings.append(_finding(rule, submission, figures))
            submission = replace(submission, found={**submission.found, rule.id: figures})
            replaced.update(rule.replaces)
    return [finding for finding in findings if finding.rule not in replaced], submission


def why_withheld(submission: Submission) -> str | None:
    """The first thing that is lacking for advice to ask for less."""
    rules = (
        rule for rule in RULES if rule.asks_for_less and submission.thresholds[rule.id].enabled
    )
    needs = dict.fromkeys(need for rule in rules for need in rule.needs)
    return next(_lacking(submission, needs), None)


def _replaced_by(found: Mapping[str, Any]) -> set[str]:
    return {symptom for cause in found for symptom in _REPLACES[cause]}


def _lacking(submission: Submission, needs: Iterable[Need]) -> Iterator[str]:
    return filter(None, (need(submission) for need in needs))


def _finding(rule: Rule, submission: Submission, figures: Any) -> Finding:
    wording = rule.say(submission, figures)
    text, options, severity = on_conditions(submission, wording) if rule.asks_for_less else wording
    return Finding(
        rule=rule.id,
        severity=severity or rule.severity,
        text=text,
        evidence=figures._asdict(),
        options=options,
    )
