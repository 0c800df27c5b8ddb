"""The counters of an HPE Cray EX or Cray XC blade."""

import re

from agent.cgroups.files import parse_number
from agent.collectors.energy.meter import PowerMeter
from agent.errors import SourceError, quoted

DIRECTORY = "sys/cray/pm_counters"
MAX_STILL_SECONDS = 1.0  # `freshness` rises about ten times a second


def parse_joules(text: str) -> int:
    """Of ``1360621494 J 1734094386309238 us``. Older blades give no time."""
    if not (match := re.match(r"\s*([0-9]{1,18}) J\b", text)):
        raise ValueError(f"expected a number of joules, found {quoted(text.strip())}")
    return int(match[1])


class Cray(PowerMeter):
    name = "cray"
    has_gpus = True

    _startup: int | None = None
    _freshness: int | None = None
    _fresh_at = 0.0

    def find(self) -> bool:
        return self.root.has(f"{DIRECTORY}/energy")

    def read(self) -> float:
        joules, now = self.root.read(f"{DIRECTORY}/energy", parse_joules), self.clock()
        freshness = self.root.optional(f"{DIRECTORY}/freshness", parse_number)
        if freshness is None or freshness != self._freshness:
            self._freshness, self._fresh_at = freshness, now
        if now - self._fresh_at > MAX_STILL_SECONDS:
            raise SourceError(f"{self.root.full(DIRECTORY)}/freshness: it has stopped rising")
        before = self._startup
        self._startup = self.root.optional(f"{DIRECTORY}/startup", parse_number)
        if before not in (None, self._startup):
            raise SourceError(f"{self.root.full(DIRECTORY)}/startup: the counters have begun anew")
        return joules
