"""The list of rules, their section of the config, and how they are applied."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import defstruct
from msgspec.structs import replace

from agent.advice import allocation, cpus, gpus, memory, nodes, time_limit, waits
from agent.advice.evidence import conditions
from agent.advice.rule import Finding, Need, Rule, Wording
from agent.advice.submission import Submission
from agent.records import Run

# A rule can see the figures of those before it. Of two equally grave, the earlier is shown first.
RULES = (
    memory.OUT_OF_MEMORY,
    time_limit.TIME_LIMIT_REACHED,
    gpus.GPU_ERROR,
    allocation.OVER_ALLOCATION,
    nodes.IDLE_NODES,
    gpus.FEWER_GPUS,
    gpus.GPU_IDLE,
    gpus.GPU_STARVED,
    waits.TOO_MANY_THREADS,
    waits.WAITED_FOR_CPUS,
    waits.WAITED_FOR_MEMORY,
    waits.SLOW_STORAGE,
    gpus.GPU_TOO_LARGE,
    cpus.FEWER_CPUS,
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


def findings_of(submission: Submission, run: Run | None = None) -> tuple[list[Finding], Submission]:
    """Those of the submission as a whole, or of one `run` of it. The submission that is returned
    has their figures.
    """
    findings = []
    for rule in RULES:
        limits = submission.thresholds[rule.id]
        if rule.of_each_run != (run is not None) or not limits.enabled:
            continue
        if rule.needs and any(_lacking(submission, rule.needs)):
            continue
        if figures := rule.find(submission, *([run] if run else []), limits):
            findings.append(_finding(rule, submission, figures))
            submission = replace(submission, found={**submission.found, rule.id: figures})
    return findings, submission


def why_withheld(submission: Submission) -> str | None:
    """The first thing that is lacking for advice to ask for less."""
    rules = (
        rule for rule in RULES if rule.asks_for_less and submission.thresholds[rule.id].enabled
    )
    needs = dict.fromkeys(need for rule in rules for need in rule.needs)
    return next(_lacking(submission, needs), None)


def _lacking(submission: Submission, needs: Iterable[Need]) -> Iterator[str]:
    return filter(None, (need(submission) for need in needs))


def _finding(rule: Rule, submission: Submission, figures: Any) -> Finding:
    text, options = rule.say(submission, figures)
    if rule.asks_for_less and (unknowns := conditions(submission)):
        # A program follows `options` without reading the condition.
        text, options = Wording(f"If {' and '.join(unknowns)}, {text[0].lower()}{text[1:]}")
    return Finding(
        rule=rule.id, severity=rule.severity, text=text, evidence=figures._asdict(), options=options
    )
