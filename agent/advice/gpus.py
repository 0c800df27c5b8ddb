"""What a job's use of its GPUs says about its next run. docs/report.md gives the rules."""

from collections.abc import Iterator, Sequence

from agent.advice.advice import BUSY_SHARE, FEWEST_SECONDS, Advice, asking
from agent.formats.words import gpus_named, percent
from agent.formats.xids import is_hardware, meaning
from agent.records import GpuUse, JobEnded, Run
from agent.runs.efficiency import cpus_busy

LOW_PERCENT = 30.0
LOW_SM_SHARE = 0.25  # of the time that it was busy

# A GPU counts as never used only if it was watched for all but this much of the job's life.
MOST_UNSEEN_SECONDS = 15.0
MOST_UNSEEN_SHARE = 0.02

_NUMBERS = ("none", "one", "two", "three", "four", "five", "six", "seven")


def to_ask_for_fewer(runs: Sequence[Run], provisos: Sequence[str] = ()) -> Iterator[Advice]:
    """For all these runs together, and enough for the one that used the most."""
    if not all(run.job.gpus and run.job.gpu_use for run in runs):
        return
    hungriest = max(runs, key=lambda run: _used(run.job))
    needed, unused = _used(hungriest.job), _never_used(hungriest.job)
    if not unused or needed >= min(run.job.gpus or 0 for run in runs):
        return
    has_nodes = len({run.host for run in runs}) > 1
    place = f" on {hungriest.host}" * has_nodes
    count = _NUMBERS[needed] if needed < len(_NUMBERS) else str(needed)
    evidence = f"{_named(unused)}{place} {'was' if len(unused) == 1 else 'were'} never used"
    ask = asking(provisos)
    text = f"{evidence}: {ask[0].lower()}{ask[1:]} {count}{' on each node' * has_nodes}."
    yield Advice("fewer_gpus", text, gpus=needed)


def on_its_gpus(job: JobEnded) -> Iterator[Advice]:
    uses = job.gpu_use or ()
    if errors := [(use, xid) for use in uses for xid in use.xids]:
        gpu, xid = max(errors, key=lambda error: is_hardware(error[1]))
        whose = "That is the GPU's fault: tell an administrator." if is_hardware(xid) else ""
        yield Advice("gpu_error", f"{_named([gpu])} reported {meaning(xid)}. {whose}".strip())
    judged = [use for use in uses if use.opened and use.totals.seen_seconds >= FEWEST_SECONDS]
    if idle := [use for use in judged if use.idle]:
        held = f"{_named(idle)} {'was' if len(idle) == 1 else 'were'} held but idle"
        yield Advice("gpu_idle", f"{held}: check that the program computes on every GPU it opens.")
    if working := [use for use in judged if use.idle is False]:
        yield from _on_efficiency(job, max(working, key=lambda use: use.busy_percent or 0))


def _on_efficiency(job: JobEnded, busiest: GpuUse) -> Iterator[Advice]:
    busy, name = busiest.busy_percent or 0, _named([busiest])
    if busy < LOW_PERCENT and not busiest.shared:
        cause = "it may be waiting for its input, or for work on the CPUs"
        if job.exact_cpus and (cpus_busy(job) or 0) >= BUSY_SHARE * job.exact_cpus:
            cause = "the job's CPUs were all busy, so more CPUs may feed it better"
        yield Advice("gpu_low", f"{name}, its busiest, was only {percent(busy)} busy: {cause}.")
    elif busiest.sm_percent is not None and busiest.sm_percent < LOW_SM_SHARE * busy:
        found = f"{name} was {percent(busy)} busy, but with only {percent(busiest.sm_percent)}"
        remedy = "larger batches would use it better, or a part of a GPU may do"
        yield Advice("gpu_low", f"{found} of its SMs active: {remedy}.")


def _never_used(job: JobEnded) -> list[GpuUse]:
    wall = job.wall_seconds or float("inf")
    least = wall - max(MOST_UNSEEN_SECONDS, MOST_UNSEEN_SHARE * wall)
    unopened = (use for use in job.gpu_use or () if use.opened is False)
    return [use for use in unopened if use.totals.seen_seconds >= least]


def _used(job: JobEnded) -> int:
    return len(job.gpu_use or ()) - len(_never_used(job))


def _named(uses: Sequence[GpuUse]) -> str:
    return gpus_named([(use.address, use.instance) for use in uses])
