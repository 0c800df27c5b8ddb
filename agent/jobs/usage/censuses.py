"""When a step's processes are looked at, and what those censuses add up to."""

from msgspec import Struct

from agent.cgroups.census import Census
from agent.cgroups.files import Counters
from agent.jobs.usage.needs import FileUse
from agent.jobs.usage.rereading import Rereading
from agent.jobs.usage.threads import Threads
from agent.node.processes import Footprint
from agent.runs.figures import highest

# A census is due when the step has grown older by a tenth, or else after the longest interval.
MIN_AGE_SECONDS = 0.2
AGE_SHARE = 0.1
MAX_INTERVAL_SECONDS = 300.0


class Censuses(Struct, frozen=True, kw_only=True):
    files: FileUse | None = None
    threads: Threads = Threads()
    tasks: int | None = None
    program_copies: int | None = None
    largest: Footprint | None = None  # the process with the highest peak
    rereading: Rereading = Rereading()

    def is_due(self, began_at: float | None, now: float) -> bool:
        age = float("inf") if began_at is None else now - began_at
        if self.files is None:
            return age >= MIN_AGE_SECONDS
        return now - self.files.at >= min(AGE_SHARE * age, MAX_INTERVAL_SECONDS)

    def add(self, census: Census, usage: Counters, now: float) -> "Censuses":
        """`usage` was read just after the census."""
        threads = self.threads
        rereading = self.rereading.add(census, usage, threads.seconds_by_id, now)
        if usage.cpu_seconds is not None:
            threads = threads.add(census.thread_seconds, usage.cpu_seconds, now)
        sized = (each for each in (self.largest, census.largest) if each and each.peak_bytes)
        return Censuses(
            files=FileUse(
                at=now,
                largest_mapped=max(census.mapped_bytes, default=0),
                total_mapped=sum(census.mapped_bytes) if census.has_seen_all else None,
                is_rereading=rereading.is_likely,
                may_be_rereading=rereading.is_possible,
                new_cache=rereading.new_cache,
                page_cache=census.page_cache,
            ),
            threads=threads,
            tasks=highest(self.tasks, census.tasks),
            program_copies=highest(self.program_copies, census.program_copies),
            largest=max(sized, key=lambda each: each.peak_bytes, default=None),
            rereading=rereading,
        )
