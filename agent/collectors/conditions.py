"""What the node did to each job: other work on its CPUs, a shortage of memory, failing hardware."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from agent.collectors.interface import Collector, Context, Fields
from agent.config import Config
from agent.errors import SourceError
from agent.formats.units import KIB
from agent.jobs.snapshot import JobsSnapshot, SampledJob
from agent.node.cpus import CpuTimes, busy_seconds, times_by_cpu
from agent.node.meminfo import Meminfo, corrupted_kb, meminfo
from agent.records import JobRecord, JobSample, NodeConditions, Record, StepRecord
from agent.runs.efficiency import cpus_given

SHORT_PERCENT = 5  # of the node's memory; with less available, the node is short of it
MAX_OWN_SHARE = 0.9  # of its limit; a job that needs more may be the one that filled the node
MAX_UNLIMITED_SHARE = 0.25  # likewise of the node's memory, for a job with no limit
MAX_FAULTS = 4


class _Tick(NamedTuple):
    at: float
    times: dict[int, CpuTimes]  # of each CPU
    corrupted_kb: int | None
    jobs: dict[str, SampledJob]


class ConditionsCollector(Collector):
    name = "conditions"
    follows_jobs = True

    def __init__(self, context: Context, config: Config) -> None:
        super().__init__(context, config)
        self._conditions: dict[str, NodeConditions] = {}
        self._last: _Tick | None = None

    def restore(self, last: JobRecord | StepRecord) -> None:
        if isinstance(last, JobRecord) and last.node_conditions:
            self._conditions[last.job_key] = last.node_conditions

    def end_tick(self, jobs: JobsSnapshot) -> Sequence[Record]:
        sampled = {job.sample.job_key: job for job in jobs.jobs}
        self._conditions = {key: self._conditions[key] for key in sampled.keys() & self._conditions}
        last, self._last = self._last, None
        if not sampled:
            return ()
        root = self.context.root
        try:
            memory, corrupted = meminfo(root), corrupted_kb(root)
        except SourceError:  # the source `meminfo` tells why
            memory, corrupted = None, None
        self._last = now = _Tick(self.context.clock(), times_by_cpu(root), corrupted, sampled)
        if last is None:
            return ()
        for key in sampled.keys() & last.jobs:
            conditions = _with_cpus(self._conditions.get(key, NodeConditions()), key, last, now)
            if memory:
                conditions = _with_memory(conditions, sampled[key].sample, memory, now.at - last.at)
            self._conditions[key] = conditions
        if last.corrupted_kb is not None and (corrupted or 0) > last.corrupted_kb:
            self.note_faults(["the kernel found corrupted memory"], sampled.keys() & last.jobs)
        return ()

    def note_faults(self, faults: Sequence[str], job_keys: Iterable[str]) -> None:
        for key in job_keys:
            conditions = self._conditions.get(key, NodeConditions())
            first = tuple(dict.fromkeys((*conditions.faults, *faults)))[:MAX_FAULTS]
            self._conditions[key] = replace(conditions, faults=first)

    def job_fields(self, record: JobRecord | StepRecord) -> Fields:
        if isinstance(record, JobRecord) and record.job_key in self._conditions:
            return {"node_conditions": self._conditions[record.job_key]}
        return {}


def _with_cpus(conditions: NodeConditions, key: str, last: _Tick, now: _Tick) -> NodeConditions:
    """A job with no CPUs of its own loses only what others use beyond the rest of the node."""
    before, (job, cpuset) = last.jobs[key].sample, (now.jobs[key].sample, now.jobs[key].cpuset)
    cpus, given = cpuset or now.times.keys(), cpus_given(job)
    is_steady = cpuset == last.jobs[key].cpuset and not (
        job.suspended or job.suspended_seconds != before.suspended_seconds
    )
    is_known = cpus and all(cpu in last.times and cpu in now.times for cpu in cpus)
    if job.cpu_seconds is None or before.cpu_seconds is None or not (is_steady and is_known):
        return conditions
    seconds = now.at - last.at
    busy = sum(busy_seconds(last.times[cpu], now.times[cpu], seconds) for cpu in cpus)
    spare = max(0.0, len(cpus) - (given or len(cpus))) * seconds
    outside = max(0.0, busy - (job.cpu_seconds - before.cpu_seconds) - spare)
    return replace(
        conditions,
        seconds=round(conditions.seconds + seconds, 2),
        outside_cpu_seconds=round(conditions.outside_cpu_seconds + outside, 2),
    )


def _with_memory(
    conditions: NodeConditions, job: JobSample, memory: Meminfo, seconds: float
) -> NodeConditions:
    if memory.available_kb is None:
        return conditions
    available, lowest = (
        100 * memory.available_kb / memory.total_kb,
        conditions.mem_available_min_percent,
    )
    is_short = available < SHORT_PERCENT and _keeps_to_its_own(job, memory.total_kb * KIB)
    return replace(
        conditions,
        mem_short_seconds=round(conditions.mem_short_seconds + seconds * is_short, 2),
        mem_available_min_percent=round(available if lowest is None else min(available, lowest), 1),
    )


def _keeps_to_its_own(job: JobSample, node_bytes: int) -> bool:
    most = MAX_UNLIMITED_SHARE * node_bytes
    if limit := job.mem_allocated_bytes:
        most = MAX_OWN_SHARE * min(limit, MAX_OWN_SHARE * node_bytes)
    return job.mem_needed_bytes is not None and job.mem_needed_bytes < most
