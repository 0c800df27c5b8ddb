"""Follows the jobs and steps that are running, and holds what is yet to be stored of them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter

from agent.history.store import MAX_SAMPLE_AGE_SECONDS, Entry, better_of
from agent.records import JobRecord, Point, StepRecord, StepSample
from agent.runs.document import Document
from agent.runs.run import is_end, key_of
from agent.runs.timeline import Timeline

MAX_WAITING = 10_000

# To spare the disk, every sample is stored only in the first EVERY_SAMPLE_SECONDS, and only if it
# is not of an idle step. Of the others, one is stored each MAX_SAMPLE_AGE_SECONDS, and so is any
# that has something new that a restarted agent could not read again.
EVERY_SAMPLE_SECONDS = 600.0

_lasting_figures = attrgetter(
    *("uid", "cpus", "oom_kills", "suspended", "array_id"),
    *(
        "mem_uncharged_bytes",
        "mem_needed_peak_bytes",
        "mem_swap_peak_bytes",
        "mem_huge_peak_bytes",
        "gpu_mem_peak_bytes",
    ),
)
_of_job = attrgetter(
    *("nodes", "earlier_allocations", "cgroup_key", "cgroup_offsets", "program", "oom_victims")
)
_use = attrgetter("cpu_seconds", "mem_used_bytes", "gpu_use")
# A lookup, a declaration or the controller can give these after the step has started.
_learned_late = attrgetter("job", "user", "mem_allocated_bytes", "gpus", "gpu_ids")


def _news_of(job: JobRecord | StepRecord) -> object:
    conditions = job.node_conditions if isinstance(job, JobRecord) else None
    return _of_job(job), conditions.faults if conditions else ()


@dataclass(slots=True)
class _Followed:
    latest: JobRecord | StepRecord
    since: float
    stored_at: float
    timeline: Timeline = field(default_factory=Timeline)

    @property
    def entry(self) -> Entry:
        return Entry(self.latest, self.timeline.points)

    def is_news(self, record: JobRecord | StepRecord, now: float) -> bool:
        return (
            (now - self.since < EVERY_SAMPLE_SECONDS and not self._is_idle_step(record))
            or now - self.stored_at >= MAX_SAMPLE_AGE_SECONDS
            or _lasting_figures(record) != _lasting_figures(self.latest)
            or (isinstance(record, JobRecord) and _news_of(record) != _news_of(self.latest))
            or bool(record.mem_peak_sampled and record.mem_peak_bytes != self.latest.mem_peak_bytes)
        )

    def _is_idle_step(self, record: JobRecord | StepRecord) -> bool:
        return (
            isinstance(record, StepSample)
            and _use(record) == _use(self.latest)
            and _learned_late(record) == _learned_late(self.latest)
        )


class PendingWrites:
    def __init__(self) -> None:
        self.lost = 0  # entries that gave way to newer ones, while none could be stored
        self._followed: dict[str, _Followed] = {}
        self._waiting: dict[str, Entry] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def ends(self) -> list[JobRecord | StepRecord]:
        """Those that wait, oldest first."""
        return [entry.record for entry in self._waiting.values() if is_end(entry.record)]

    def add(self, record: JobRecord | StepRecord, now: float) -> None:
        key, has_ended = key_of(record), is_end(record)
        if followed := self._followed.get(key):
            is_news = has_ended or followed.is_news(record, now)
        else:
            is_news, followed = True, self._followed.setdefault(key, _Followed(record, now, now))
        followed.latest = record
        if isinstance(record, JobRecord):
            followed.timeline.add_reading(record)
        if has_ended:
            del self._followed[key]
        if is_news:
            followed.stored_at = now
            self._wait(key, followed.entry)

    def add_all_running(self) -> None:
        for key, followed in self._followed.items():
            self._wait(key, followed.entry)

    def resume(self, running: Iterable[Entry], now: float) -> list[Entry]:
        """Carry on with the stored timelines. Returns those that are not known to have ended."""
        entries = [entry for entry in running if not self._has_ended(key_of(entry.record))]
        for record, points in entries:
            followed = self._followed.setdefault(key_of(record), _Followed(record, now, now))
            followed.timeline.follow_clock(record)
            followed.timeline.add(points)
        return entries

    def timeline_of(self, job_key: str) -> tuple[Point, ...]:
        return self._followed[job_key].timeline.points if job_key in self._followed else ()

    def running(self) -> dict[str, Document]:
        """Each job by its key, with the steps that are running."""
        latest = [followed.latest for followed in self._followed.values()]
        steps = defaultdict(list)
        for step in latest:
            if isinstance(step, StepRecord):
                steps[step.job_key].append(step)
        return {
            job.job_key: Document(
                job=job, steps=tuple(steps[job.job_key]), timeline=self.timeline_of(job.job_key)
            )
            for job in latest
            if isinstance(job, JobRecord)
        }

    def oldest(self, count: int) -> dict[str, Entry]:
        return dict(islice(self._waiting.items(), count))

    def remove(self, stored: dict[str, Entry]) -> None:
        """One that has changed since it was taken goes on waiting."""
        for key, entry in stored.items():
            if self._waiting.get(key) is entry:
                del self._waiting[key]

    def _has_ended(self, key: str) -> bool:
        return key in self._waiting and is_end(self._waiting[key].record)

    def _wait(self, key: str, entry: Entry) -> None:
        if self._has_ended(key):
            if is_end(entry.record):
                self._waiting[key] = better_of(self._waiting[key], entry)
            return
        self._waiting.pop(key, None)  # so that ends are stored in their order
        self._waiting[key] = entry
        if len(self._waiting) > MAX_WAITING + len(self._followed):
            del self._waiting[next(iter(self._waiting))]
            self.lost += 1
