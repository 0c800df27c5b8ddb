"""The rows of a report's steps, nodes and tasks, and which of those come first."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import asdict, replace

from agent.advice.evidence import has_failed
from agent.advice.report import Part
from agent.formats.words import duration, number, outcome, percent, size
from agent.records import JobEnded, Run, StepEnded
from agent.runs.efficiency import busy_percent, cpus_given, wall_seconds
from agent.runs.figures import total


class Cells(NamedTuple):
    time: str
    cpus: str
    busy: str
    cpu_time: str
    memory: str
    needed: str
    peak: str


def figures_of(record: JobEnded | StepEnded) -> Cells:
    return Cells(
        duration(wall_seconds(record)),
        number(cpus_given(record)),
        percent(busy_of(record)),
        duration(record.cpu_seconds),
        size(record.mem_allocated_bytes),
        size(record.mem_needed_peak_bytes),
        size(record.mem_peak_bytes),
    )


def busy_of(record: JobEnded | StepEnded) -> float | None:
    return busy_percent(record) if isinstance(record, JobEnded) else record.cpu_efficiency_percent


def state_of(run: Run) -> str | None:
    return "running" if run.running else outcome(asdict(run.job))


def chief_steps(run: Run, most: int) -> tuple[list[StepEnded], int]:
    """Those with an OOM kill or most CPU time, in their own order; and how many others it had."""
    # An extern step that did nothing, or the one step that is the whole job, adds nothing.
    steps = [s for s in run.steps if s.step and (s.step != "extern" or (s.cpu_seconds or 0) >= 1)]
    ranked = sorted(steps, key=lambda step: (not step.oom_kills, -(step.cpu_seconds or 0)))
    keys = {step.step_key for step in ranked[:most]}
    shown = [step for step in steps if step.step_key in keys]
    return shown, len(steps) - len(shown) + run.steps_left_out


def with_joined_steps(runs: Sequence[Run]) -> Run:
    """A run with the steps of all a job's nodes. Their memory is that of the neediest node."""
    of_id: dict[str | None, list[StepEnded]] = defaultdict(list)
    for step in sorted((s for run in runs for s in run.steps), key=lambda s: s.start_time or 0):
        of_id[step.step].append(step)
    running = {
        step.step for run in runs for step in run.steps if step.step_key in run.running_steps
    }
    steps = tuple(map(_joined, of_id.values()))
    return replace(
        runs[0],
        steps=steps,
        running_steps=tuple(step.step_key for step in steps if step.step in running),
        steps_left_out=max(run.steps_left_out for run in runs),
    )


def _joined(steps: Sequence[StepEnded]) -> StepEnded:
    millicpus = total(step.millicpus for step in steps)
    busy = total(
        (step.millicpus or 0) * share if (share := busy_of(step)) is not None else None
        for step in steps
    )
    return replace(
        max(steps, key=lambda step: step.mem_needed_peak_bytes or 0),
        wall_seconds=max(wall_seconds(step) or 0 for step in steps) or None,
        millicpus=millicpus,
        cpu_seconds=total(step.cpu_seconds for step in steps),
        cpu_efficiency_percent=busy / millicpus if busy is not None and millicpus else None,
        oom_kills=sum(step.oom_kills or 0 for step in steps),
    )


def ranked_nodes(parts: Sequence[Part]) -> list[Part]:
    """Those with an OOM kill come first, and then those that differ from the others."""
    return sorted(parts, key=lambda part: (not part.run.job.oom_kills, not part.imbalance))


def ranked_tasks(parts: Sequence[Part]) -> list[Part]:
    """Those that failed come first, and then those that needed the most memory."""

    def rank(part: Part) -> tuple[bool, int]:
        return not has_failed(part.run), -(part.run.job.mem_needed_peak_bytes or 0)

    return sorted(parts, key=rank)
