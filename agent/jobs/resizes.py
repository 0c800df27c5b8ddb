"""Notices that a job's allocation has changed from one record to the next."""

from collections.abc import Mapping
from typing import Any

from agent.records import EarlierAllocation, JobRecord
from agent.runs.allocations import within_limit
from agent.runs.efficiency import seconds_between


def earlier_allocations(
    before: JobRecord | None, fields: Mapping[str, Any]
) -> tuple[EarlierAllocation, ...] | None:
    """For the record with these `fields`. A change is put halfway between the two readings.

    A figure that was unknown, or that now has another source, was corrected and has not changed.
    """
    if before is None:
        return None

    def has_changed(figure: str, source: str | None = None) -> bool:
        old, new = getattr(before, figure), fields[figure]
        has_same_source = source is None or getattr(before, source) == fields[source]
        return old != new and None not in (old, new) and has_same_source

    cpus = has_changed("millicpus", "cpus_source")
    memory, gpus = has_changed("mem_allocated_bytes", "mem_source"), has_changed("gpus")
    earlier = before.earlier_allocations
    if not (cpus or memory or gpus):
        return earlier
    then = seconds_between(before.start_time, before.read_time)
    now = seconds_between(fields["start_time"], fields["read_time"])
    if then is None or now is None:
        return earlier
    millicpus = before.millicpus if cpus else fields["millicpus"]
    ended = EarlierAllocation(
        seconds=round(max(0.0, (then + now) / 2 - sum(each.seconds for each in earlier or ())), 3),
        cpus=millicpus and millicpus / 1000,
        mem_bytes=before.mem_allocated_bytes if memory else fields["mem_allocated_bytes"],
        gpus=before.gpus if gpus else fields["gpus"],
    )
    return within_limit((*(earlier or ()), ended))
