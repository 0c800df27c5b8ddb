"""What the readings of one cgroup's counters add up to."""

from msgspec import Struct
from msgspec.structs import astuple, replace

from agent.cgroups.files import Counters
from agent.jobs.usage.needs import FileUse, Needs
from agent.records import UseRecord
from agent.runs.figures import highest


class CpuReading(Struct, frozen=True, gc=False):
    at: float
    seconds: float


class StepSums(Struct, frozen=True, gc=False):
    """What some of a job's steps have used together."""

    cpu_seconds: float = 0.0
    oom_kills: int = 0
    needed_peak: int | None = None  # the highest of any one of them

    def add(self, step: "Readings") -> "StepSums":
        return StepSums(
            self.cpu_seconds + (step.known.cpu_seconds or 0),
            self.oom_kills + (step.known.oom_kills or 0),
            highest(self.needed_peak, step.needs.peak),
        )


class Suspension(Struct, frozen=True, gc=False):
    """How long it has been seen frozen."""

    earlier_seconds: float = 0.0
    since: float | None = None  # None while it is not frozen

    def after(self, now: float, *, is_frozen: bool) -> "Suspension":
        if is_frozen == (self.since is not None):
            return self
        return Suspension(self.seconds_until(now), now if is_frozen else None)

    def seconds_until(self, time: float) -> float:
        if self.since is None:
            return self.earlier_seconds
        return round(self.earlier_seconds + max(0.0, time - self.since), 3)


class Readings(Struct, frozen=True, kw_only=True, gc=False):
    latest: Counters = Counters()
    known: Counters = Counters()  # the last value of each figure that was ever read
    at: float | None = None  # the time of the last reading that had any figure
    has_all_counters: bool = False  # no part of the cgroup had been removed at the latest reading
    highest_mem_used: int | None = None
    needs: Needs = Needs()
    highest_swap: int | None = None
    highest_huge: int | None = None
    suspension: Suspension | None = None
    cpu: CpuReading | None = None

    @property
    def shows_no_work(self) -> bool:
        """Whether all of them are from before its tasks did anything."""
        if self.known.cpu_seconds is None:
            return not (self.known.mem_peak or self.highest_mem_used or self.needs.peak)
        return not self.known.cpu_seconds

    def add(self, counters: Counters, now: float, files: FileUse | None = None) -> "Readings":
        known, suspension = self.known, self.suspension
        if known.oom_kills or known.oom_kills_below or counters.oom_kills_below:
            counters = self._with_earlier_kills(counters)
        if counters.frozen is not None:
            suspension = (suspension or Suspension()).after(now, is_frozen=counters.frozen)
        cpu_seconds, mem_used = counters.cpu_seconds, counters.mem_used
        pairs = zip(astuple(counters), astuple(known), strict=True)
        return Readings(
            latest=counters,
            known=Counters(*[old if new is None else new for new, old in pairs]),
            at=self.at if cpu_seconds is None and mem_used is None else now,
            has_all_counters=self._has_all(counters),
            highest_mem_used=highest(self.highest_mem_used, mem_used),
            needs=self.needs.add(counters.mem_kinds, files, now),
            highest_swap=highest(self.highest_swap, counters.swap),
            highest_huge=highest(self.highest_huge, counters.huge),
            suspension=suspension,
            cpu=self.cpu if cpu_seconds is None else CpuReading(now, cpu_seconds),
        )

    def with_peaks_of(self, last: UseRecord, epoch: float) -> "Readings":
        """With what an earlier record has, and no counter. `epoch` is by that record's clock."""
        suspension, needs = self.suspension, self.needs
        if last.suspended_seconds is not None:
            since = suspension.since if suspension else None
            if since and last.suspended and last.read_time:  # it was frozen all the while
                since = last.read_time - epoch
            suspension = Suspension(last.suspended_seconds, since)
        return replace(
            self,
            highest_mem_used=highest(self.highest_mem_used, last.mem_peak_bytes),
            needs=replace(
                needs,
                peak=highest(needs.peak, last.mem_needed_peak_bytes),
                anon_peak=highest(needs.anon_peak, last.mem_anon_peak_bytes),
                earlier_bound=last.mem_needed_bound_bytes or 0,
                foreign_mapped=highest(needs.foreign_mapped, last.mem_uncharged_bytes),
            ),
            highest_swap=highest(self.highest_swap, last.mem_swap_peak_bytes),
            highest_huge=highest(self.highest_huge, last.mem_huge_peak_bytes),
            suspension=suspension,
        )

    def _has_all(self, counters: Counters) -> bool:
        """v1's hierarchies are removed one by one, and a site may not use that of the CPU time."""
        if counters.mem_used is None:
            return counters.cpu_seconds is not None and self.known.mem_used is None
        never_has_cpu = self.at is not None and self.known.cpu_seconds is None
        return counters.cpu_seconds is not None or never_has_cpu

    def _with_earlier_kills(self, counters: Counters) -> Counters:
        """v1 forgets a task's kills when the task's cgroup is removed, so they are summed here."""
        below = {**self.known.oom_kills_below, **counters.oom_kills_below}
        kills = counters.oom_kills
        if kills is not None:
            kills = max(kills + sum(below.values()), self.known.oom_kills or 0)
        return replace(counters, oom_kills=kills, oom_kills_below=below)
