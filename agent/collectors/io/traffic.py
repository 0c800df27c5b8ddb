"""The counters of one file system or network, and what two readings of them give."""

from collections.abc import Mapping
from typing import ClassVar

from msgspec import Struct
from msgspec.structs import astuple

from agent.collectors.polling import Source
from agent.records import IoRates
from agent.records.io import MAX_COUNT
from agent.runs.figures import N, known_total, total


class Traffic(Struct, frozen=True, gc=False):
    """A figure is None if the source does not count it, or cannot be read."""

    name: str
    read_bytes: int | None = None
    write_bytes: int | None = None
    operations: int | None = None
    operation_milliseconds: int | None = None

    @property
    def bytes(self) -> int | None:
        return total((self.read_bytes, self.write_bytes))


class IoSource(Source[Mapping[str, Traffic]]):
    """`read` gives each set of counters by a key that lasts for as long as they do."""

    is_storage: ClassVar[bool]


def between(before: Mapping[str, Traffic], after: Mapping[str, Traffic]) -> list[Traffic]:
    """What each has done since the earlier reading. Those that have one name are summed."""
    of_name: dict[str, Traffic] = {}
    for key, counters in after.items():
        own, other = _since(before.get(key), counters), of_name.get(counters.name)
        if other:
            own = Traffic(own.name, *map(bounded_total, astuple(own)[1:], astuple(other)[1:]))
        of_name[own.name] = own
    return list(of_name.values())


def bounded_total(*figures: N | None) -> N | None:
    """Of those that are known. Wild counters must not make a record that cannot be read back."""
    summed = known_total(figures)
    return summed and min(summed, MAX_COUNT)


def _since(before: Traffic | None, after: Traffic) -> Traffic:
    """Nothing is known of counters that are new, or that have begun again from zero."""
    if before is None:
        return Traffic(after.name)
    rises = (
        _rise(before.read_bytes, after.read_bytes),
        _rise(before.write_bytes, after.write_bytes),
        _rise(before.operations, after.operations),
        _rise(before.operation_milliseconds, after.operation_milliseconds),
    )
    has_fallen = min(filter(None, rises), default=0) < 0
    return Traffic(after.name) if has_fallen else Traffic(after.name, *rises)


def rates(traffic: Traffic, kind: str, seconds: float) -> IoRates:
    read, written = traffic.read_bytes, traffic.write_bytes
    operations, milliseconds = traffic.operations, traffic.operation_milliseconds
    return IoRates(
        name=traffic.name,
        kind=kind,
        read_bytes_per_second=read and round(read / seconds, 1),
        write_bytes_per_second=written and round(written / seconds, 1),
        operations_per_second=operations and round(operations / seconds, 2),
        seconds_per_operation=(
            round(milliseconds / operations / 1000, 6)
            if operations and milliseconds is not None
            else None
        ),
    )


def _rise(before: int | None, after: int | None) -> int | None:
    return None if before is None or after is None else after - before
