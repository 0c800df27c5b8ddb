"""What the readings of one cgroup's counters add up to."""

from msgspec import Struct
from msgspec.structs import astuple, replace

from agent.cgroups.files import Usage


class CpuReading(Struct, frozen=True, gc=False):
    at: float
    seconds: float


class Readings(Struct, frozen=True, kw_only=True, gc=False):
    latest: Usage = Usage()
    known: Usage = Usage()  # the last value of each figure that was ever read
    highest_mem_used: int | None = None
    cpu: CpuReading | None = None
    cpu_at_tick: CpuReading | None = None  # the reading that the last sample was made from

    def add(self, usage: Usage, now: float) -> "Readings":
        usage = self._with_earlier_kills(usage)
        pairs = zip(astuple(usage), astuple(self.known), strict=True)
        used = (each for each in (usage.mem_used, self.highest_mem_used) if each is not None)
        return replace(
            self,
            latest=usage,
            known=Usage(*(old if new is None else new for new, old in pairs)),
            highest_mem_used=max(used, default=None),
            cpu=self.cpu if usage.cpu_seconds is None else CpuReading(now, usage.cpu_seconds),
        )

    def sampled(self) -> "Readings":
        return replace(self, cpu_at_tick=self.cpu)

    def _with_earlier_kills(self, usage: Usage) -> Usage:
        """v1 forgets a task's kills when the task's cgroup is removed, so they are summed here."""
        below = {**self.known.oom_kills_below, **usage.oom_kills_below}
        kills = usage.oom_kills
        if kills is not None:
            kills = max(kills + sum(below.values()), self.known.oom_kills or 0)
        return replace(usage, oom_kills=kills, oom_kills_below=below)
