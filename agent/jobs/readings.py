"""What the readings of one cgroup's counters add up to."""

from msgspec import Struct
from msgspec.structs import astuple, replace

from agent.cgroups.files import Usage
from agent.jobs.needs import FileUse, Needs
from agent.runs.figures import highest


class CpuReading(Struct, frozen=True, gc=False):
    at: float
    seconds: float


class Suspension(Struct, frozen=True, gc=False):
    """How long it has been seen frozen."""

    earlier_seconds: float = 0.0
    since: float | None = None  # None while it is not frozen

    def after(self, now: float, *, is_frozen: bool) -> "Suspension":
        if is_frozen == (self.since is not None):
            return self
        return Suspension(self.seconds_until(now), now if is_frozen else None)

    def seconds_until(self, time: float) -> float:
        return self.earlier_seconds + (0 if self.since is None else max(0.0, time - self.since))


class Readings(Struct, frozen=True, kw_only=True, gc=False):
    latest: Usage = Usage()
    known: Usage = Usage()  # the last value of each figure that was ever read
    at: float | None = None  # the time of the last reading that had any figure
    is_whole: bool = False  # no part of the cgroup had been removed at the latest reading
    highest_mem_used: int | None = None
    needs: Needs = Needs()
    highest_swap: int | None = None
    highest_huge: int | None = None
    suspension: Suspension | None = None
    cpu: CpuReading | None = None
    cpu_at_tick: CpuReading | None = None  # the reading that the last sample was made from

    @property
    def shows_no_work(self) -> bool:
        """Whether all of them are from before its tasks did anything."""
        if self.known.cpu_seconds is None:
            return not (self.known.mem_peak or self.highest_mem_used or self.needs.peak)
        return not self.known.cpu_seconds

    def add(self, usage: Usage, now: float, files: FileUse | None = None) -> "Readings":
        usage = self._with_earlier_kills(usage)
        pairs = zip(astuple(usage), astuple(self.known), strict=True)
        has_figures = usage.cpu_seconds is not None or usage.mem_used is not None
        suspension = self.suspension
        if usage.frozen is not None:
            suspension = (suspension or Suspension()).after(now, is_frozen=usage.frozen)
        return replace(
            self,
            latest=usage,
            known=Usage(*(old if new is None else new for new, old in pairs)),
            at=now if has_figures else self.at,
            is_whole=self._is_whole(usage),
            highest_mem_used=highest(self.highest_mem_used, usage.mem_used),
            needs=self.needs.add(usage.mem_kinds, files, now),
            highest_swap=highest(self.highest_swap, usage.swap),
            highest_huge=highest(self.highest_huge, usage.huge),
            suspension=suspension,
            cpu=self.cpu if usage.cpu_seconds is None else CpuReading(now, usage.cpu_seconds),
        )

    def sampled(self) -> "Readings":
        return replace(self, cpu_at_tick=self.cpu)

    def _is_whole(self, usage: Usage) -> bool:
        """v1's hierarchies are removed one by one, and a site may not use that of the CPU time."""
        if usage.mem_used is None and self.known.mem_used is not None:
            return False
        never_has_cpu = self.at is not None and self.known.cpu_seconds is None
        return usage.cpu_seconds is not None or (never_has_cpu and usage.mem_used is not None)

    def _with_earlier_kills(self, usage: Usage) -> Usage:
        """v1 forgets a task's kills when the task's cgroup is removed, so they are summed here."""
        below = {**self.known.oom_kills_below, **usage.oom_kills_below}
        kills = usage.oom_kills
        if kills is not None:
            kills = max(kills + sum(below.values()), self.known.oom_kills or 0)
        return replace(usage, oom_kills=kills, oom_kills_below=below)
