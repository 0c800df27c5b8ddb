"""The table of a job's programs, summed over its nodes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from agent.formats.words import duration, number, percent, size
from agent.records import Program, Run, ThreadUse
from agent.runs import efficiency
from agent.runs.figures import total
from agent.runs.programs import in_words, named

_DETAIL_NOTES = {
    "sampled": "To keep the agent light, its threads were read less often, or only in part.",
    "hidden": "Its processes are hidden from the agent; `node-agent doctor` gives the fix.",
}


class Row(NamedTuple):
    name: str
    cpu_time: str
    processes: str = ""
    threads: str = ""
    working: str = ""
    waited: str = ""
    peak: str = ""


def notes(runs: Sequence[Run]) -> list[str]:
    details = {run.job.process_detail for run in runs}
    return [note for detail, note in _DETAIL_NOTES.items() if detail in details]


def rows(runs: Sequence[Run], most: int) -> Iterator[Row]:
    """The last row has the rest of the CPU time. A peak is that of one node."""
    of_name: dict[str | None, list[Program]] = defaultdict(list)
    usual: dict[str | None, list[ThreadUse]] = defaultdict(list)
    for run in runs:
        for program in named(run.job):
            of_name[program.name].append(program)
        for use in {use.program: use for use in reversed(run.job.thread_use or ())}.values():
            usual[use.program].append(use)
    names = sorted(of_name, key=lambda name: -_cpu_seconds(of_name[name]))[:most]
    for name in names:
        own, uses = of_name[name], usual[name]
        waited = total(use.cpu_wait_seconds for use in uses)
        yield Row(
            in_words(name),
            duration(_cpu_seconds(own)),
            number(total(each.processes for each in own)),
            number(total(each.threads for each in own)),
            number(sum(use.threads for use in uses if use.programs == 1) or None),
            percent(efficiency.percent(waited, (waited or 0) + sum(u.cpu_seconds for u in uses))),
            size(max(each.mem_peak_bytes or 0 for each in own) or None),
        )
    shown = sum(_cpu_seconds(of_name[name]) for name in names)
    if names and (rest := sum(run.job.cpu_seconds or 0 for run in runs) - shown) >= 0.05:
        yield Row("(short or unseen)", duration(rest))


def _cpu_seconds(programs: Iterable[Program]) -> float:
    return sum(each.cpu_seconds for each in programs)
