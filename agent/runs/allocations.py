"""What a job has held over time, where its allocation may have changed."""

from collections.abc import Sequence
from typing import Literal

from agent.records import EarlierAllocation

Resource = Literal["cpus", "mem_bytes", "gpus"]

MAX_EARLIER_ALLOCATIONS = 16


def held_for(
    seconds: float,
    resource: Resource,
    latest: float | None,
    earlier: Sequence[EarlierAllocation] | None,
) -> float | None:
    """The amount times the time, over the first `seconds` of a job that now has `latest`.

    An earlier amount that was not known is taken to be the latest.
    """
    if latest is None:
        return None
    total = 0.0
    for allocation in earlier or ():
        amount, part = getattr(allocation, resource), min(seconds, allocation.seconds)
        total += part * (latest if amount is None else amount)
        seconds -= part
    return total + seconds * latest


def within_limit(earlier: Sequence[EarlierAllocation]) -> tuple[EarlierAllocation, ...]:
    """The allocations; if there is one too many, the two shortest neighbours become their mean."""
    if len(earlier) <= MAX_EARLIER_ALLOCATIONS:
        return tuple(earlier)
    at = min(range(len(earlier) - 1), key=lambda at: earlier[at].seconds + earlier[at + 1].seconds)
    first, second = earlier[at : at + 2]
    seconds = round(first.seconds + second.seconds, 3)

    def mean(resource: Resource) -> float | None:
        total = held_for(seconds, resource, getattr(second, resource), [first])
        return total / seconds if total and seconds else total

    merged = EarlierAllocation(
        seconds=seconds, cpus=mean("cpus"), mem_bytes=mean("mem_bytes"), gpus=mean("gpus")
    )
    return (*earlier[:at], merged, *earlier[at + 2 :])
