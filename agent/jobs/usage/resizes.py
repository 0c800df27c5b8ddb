"""Notices that a job's allocation has changed from one record to the next."""

from agent.records import EarlierAllocation, JobRecord
from agent.runs.allocations import within_limit
from agent.runs.efficiency import seconds_between


def earlier_allocations(old: JobRecord, new: JobRecord) -> tuple[EarlierAllocation, ...] | None:
    """Those of `new`. A change is put halfway between the two readings.

    A figure that was unknown, or that now has another source, was corrected and has not changed.
    """
    cpus = _differ(old.millicpus, new.millicpus) and old.cpus_source == new.cpus_source
    memory = _differ(old.mem_allocated_bytes, new.mem_allocated_bytes)
    memory, gpus = memory and old.mem_source == new.mem_source, _differ(old.gpus, new.gpus)
    earlier = old.earlier_allocations
    if not (cpus or memory or gpus):
        return earlier
    then = seconds_between(old.start_time, old.read_time)
    now = seconds_between(new.start_time, new.read_time)
    if then is None or now is None:
        return earlier
    millicpus = (old if cpus else new).millicpus
    ended = EarlierAllocation(
        seconds=round(max(0.0, (then + now) / 2 - sum(each.seconds for each in earlier or ())), 3),
        cpus=millicpus and millicpus / 1000,
        mem_bytes=(old if memory else new).mem_allocated_bytes,
        gpus=(old if gpus else new).gpus,
    )
    return within_limit((*(earlier or ()), ended))


def _differ(old: int | None, new: int | None) -> bool:
    return old != new and old is not None and new is not None
