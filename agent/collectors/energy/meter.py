"""What every power meter has."""

from collections.abc import Iterable
from typing import ClassVar

from agent.collectors.polling import Source
from agent.records import Finding

MAX_PAUSE_SECONDS = 40.0  # between two readings, however long the ticks are


class PowerMeter(Source[float]):
    """`read` gives the joules since some earlier moment."""

    has_gpus: ClassVar[bool]  # whether it counts their energy
    latest_watts: float | None = None  # at the last reading, of a meter that gives power

    def findings(self) -> Iterable[Finding]:
        """What `doctor` should say, if no better meter was found."""
        return ()
