"""The sentence on a job's energy, which says how it was measured and what it leaves out."""

from collections.abc import Sequence

from agent.formats.words import carbon, counted, energy, percent, power_meter
from agent.records import JobEnded
from agent.runs.efficiency import MIN_ENERGY_COVERAGE, wall_seconds
from agent.runs.figures import total


def energy_of(jobs: Sequence[JobEnded], noun: str) -> str | None:
    """`noun` is what each of the records is of."""
    if not (known := [job for job in jobs if job.energy_joules is not None]):
        return None
    words = energy(sum(job.energy_joules or 0 for job in known))
    if (grams := total(job.carbon_grams for job in known)) is not None:
        words += f" ({carbon(grams)} of CO2e)"
    if len(known) < len(jobs):
        words += f" for {len(known)} of its {counted(len(jobs), noun)}"
    seen, wall = total(job.energy_seen_seconds for job in known), total(map(wall_seconds, known))
    if seen and wall and seen < MIN_ENERGY_COVERAGE * wall:
        words += f" in the {percent(100 * seen / wall)} of its time that was read"
    meters = dict.fromkeys(power_meter(job.energy_source or "") for job in known)
    return f"{words}, {_basis(known, noun)}. The meter is {'; and '.join(meters)}."


def _basis(jobs: Sequence[JobEnded], noun: str) -> str:
    if not (shared := [job for job in jobs if job.energy_basis != "measured"]):
        return f"measured, since it had its node{'s' * (len(jobs) > 1)} alone"
    first, *others = {None if job.cpu_clamped else job.cpu_scaling for job in shared}
    share = f" ({percent(first)})" if first and not others else ""
    what = f"its CPUs' share{share} of the node's energy"
    if any(job.gpu_use for job in shared):
        what = f"its own GPUs' energy, and its CPUs' share{share} of the rest"
    where = f" for {counted(len(shared), noun)}" * (len(shared) < len(jobs))
    return f"apportioned{where}: on a node with other jobs, it is charged {what}"
