"""Places in the accounting where jobs may be missing, and what `status` says of them."""

import time
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from agent.errors import message_of
from agent.formats.words import counted
from agent.records import GapCause

_Time = Annotated[float, Meta(ge=0, le=2**35)]  # seconds since the epoch


class Gap(NamedTuple):
    cause: GapCause
    reason: str

    @property
    def is_failure(self) -> bool:
        """Whether to report the gap as a failure. Archives from before the first run are none."""
        return self.cause != "first_run"

    @property
    def error(self) -> str:
        return message_of(f"{self.reason}, so jobs may be missing")


class RecentGaps(Struct, frozen=True, kw_only=True):
    """Of a fixed size however many there are, since the checkpoint holds it."""

    count: Annotated[int, Meta(ge=1)]
    first_time: _Time
    last_time: _Time
    last_error: str

    def summary(self) -> str:
        last = f"at {_utc(self.last_time)}: {self.last_error}"
        if self.count == 1:
            return message_of(f"1 gap, {last}")
        gaps = counted(self.count, "gap")
        return message_of(f"{gaps} since {_utc(self.first_time)}, the last {last}")


def with_gap(recent: RecentGaps | None, error: str, now: float) -> RecentGaps:
    count, first_time = (recent.count, recent.first_time) if recent else (0, now)
    return RecentGaps(count=count + 1, first_time=first_time, last_time=now, last_error=error)


def _utc(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))
