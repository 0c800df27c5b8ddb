"""What is said beside the sums of a period, and their form as CSV."""

from collections.abc import Iterator, Sequence

from msgspec.structs import astuple

from agent.formats.spreadsheet import as_csv
from agent.formats.words import UNKNOWN, counted
from agent.runs.usage import Group


def csv_of(by: str, groups: Sequence[Group]) -> str:
    return as_csv([by, *Group.__struct_fields__[1:]], map(astuple, groups))


def with_gpus(groups: Sequence[Group]) -> list[Group]:
    """The most unused GPU-hours come first."""
    found = (group for group in groups if group.gpu_hours_allocated or group.gpu_hours_used)
    return sorted(found, key=lambda group: -(group.gpu_hours_unused or 0))


def with_energy(groups: Sequence[Group]) -> list[Group]:
    """The most energy comes first."""
    found = (group for group in groups if group.energy_kwh is not None)
    return sorted(found, key=lambda group: -(group.energy_kwh or 0))


def notes(by: str, groups: Sequence[Group], unknown: str = UNKNOWN) -> Iterator[str]:
    """`unknown` is what stands for a group with no name."""
    runs = counted(sum(group.runs for group in groups), "run")
    if unfinished := sum(group.runs_unfinished for group in groups):
        yield f"With no end so far, and counted up to the last sample: {unfinished} of {runs}."
    if missed := sum(group.runs_end_missed for group in groups):
        yield f"With an end that was not seen, and so perhaps too short: {missed} of {runs}."
    if unmeasured := sum(group.runs_unmeasured for group in groups):
        yield f"With unknown CPUs, time or use, and so not in every sum: {unmeasured} of {runs}."
    if unlimited := sum(group.runs_unlimited for group in groups):
        yield f"With no known memory limit, and so only in NEEDED: {unlimited} of {runs}."
    if unread := sum(group.runs_gpus_unmeasured for group in groups):
        yield f"With GPUs whose use was never seen: {unread} of {runs}."
    if with_energy(groups):
        yield from _energy_notes(groups, runs)
    if by == "program":
        unseen = f"; {unknown} is those with none seen" * any(g.name is None for g in groups)
        yield f"Each run counts whole for its main program{unseen}."
    if by in ("account", "partition") and any(group.name is None for group in groups):
        yield f"A job's {by} comes from the Prolog or the controller; {unknown} is those with none."


def _energy_notes(groups: Sequence[Group], runs: str) -> Iterator[str]:
    if unmetered := sum(group.runs_energy_unmeasured for group in groups):
        yield f"With energy unknown, or known for only a part of their time: {unmetered} of {runs}."
    if shares := sum(group.runs_energy_apportioned for group in groups):
        yield f"With energy apportioned, since they shared a node: {shares} of {runs}."
    lacking = sum(group.runs_carbon_unknown for group in groups)
    if lacking and any(group.carbon_kg is not None for group in groups):
        yield f"With energy and no carbon factor, and so in no sum of CO2e: {lacking} of {runs}."
