"""Finds the nodes of a job that do less than its others."""

from collections.abc import Iterator, Sequence
from statistics import median_high

from agent.advice.waits import WAIT_PERCENT, WAIT_WORDS, wait_percent
from agent.formats.words import percent
from agent.records import JobEnded, Run
from agent.runs.efficiency import active_seconds, busy_percent

MIN_COMPARED_SECONDS = 10.0
IDLE_PERCENT = 5.0
LAG_SHARE = 0.75  # of the typical node's use
MIN_GAP_PERCENT = 15.0


def imbalances(runs: Sequence[Run]) -> Iterator[tuple[Run, str]]:
    """Each part of one attempt that stands out, and how."""
    judged = [(run, busy) for run in runs if (busy := busy_percent(run.job)) is not None]
    judged = [each for each in judged if (active_seconds(each[0].job) or 0) >= MIN_COMPARED_SECONDS]
    if len(judged) < 2:
        return
    typical = median_high(busy for _, busy in judged)
    busiest = max(busy for _, busy in judged)
    for run, busy in judged:
        if busy < IDLE_PERCENT and busiest - busy >= MIN_GAP_PERCENT:
            others = f"the busiest node's were {percent(busiest)}"
            yield run, f"idle: its CPUs were under {percent(IDLE_PERCENT)} busy, and {others}"
        elif busy < LAG_SHARE * typical and typical - busy >= MIN_GAP_PERCENT:
            others = f"a typical node's {percent(typical)}"
            yield run, f"lags: its CPUs were {percent(busy)} busy, and {others}{_wait(run.job)}"
        elif IDLE_PERCENT <= typical < LAG_SHARE * busy and busy - typical >= MIN_GAP_PERCENT:
            others = f"a typical node's {percent(typical)}; the others may be waiting for it"
            yield run, f"has more work: its CPUs were {percent(busy)} busy, and {others}"


def _wait(job: JobEnded) -> str:
    waits = {what: wait_percent(job, what) or 0 for what in WAIT_WORDS}
    worst = max(waits, key=lambda what: waits[what] / WAIT_PERCENT[what])
    if waits[worst] < WAIT_PERCENT[worst]:
        return ""
    return f"; it waited {WAIT_WORDS[worst]} {percent(waits[worst])} of the time"
