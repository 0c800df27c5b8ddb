"""When a job or a step began, and what an earlier run of the agent had learned of it."""

from collections.abc import Iterable

from msgspec.structs import replace

from agent.cgroups.tasks import pids_in
from agent.jobs.gpus.meter import GpuMeter
from agent.jobs.model import Job, Step, job_of
from agent.jobs.readings import Suspension
from agent.node.processes import earliest_start
from agent.records import JobRecord, StepRecord
from agent.runs.figures import highest


class Memory:
    """The last records of the jobs and steps that were running when the agent last ran."""

    def __init__(self) -> None:
        self._records: dict[str, JobRecord | StepRecord] = {}

    def __bool__(self) -> bool:
        return bool(self._records)

    def add(self, records: Iterable[JobRecord | StepRecord]) -> None:
        for record in records:
            key = record.step_key if isinstance(record, StepRecord) else record.job_key
            self._records[key] = record

    def restore(self, unit: Job | Step, epoch: float) -> None:
        """If `unit` is one of them, it gets back its key, its start and its peaks."""
        if key := next((key for key in unit.keys if key in self._records), None):
            unit.key, unit.remembered = key, self._records.pop(key)
            _restore(unit, unit.remembered, epoch)

    def take_absent(self, present: Iterable[Job | Step]) -> list[JobRecord | StepRecord]:
        """Those that have ended meanwhile, given all that are on the node now."""
        keys = {key for unit in present for key in unit.keys}
        return [self._records.pop(key) for key in list(self._records) if key not in keys]


def find_start(unit: Job | Step, epoch: float) -> None:
    """Unless its start was seen or is remembered, take that of its oldest task."""
    if unit.start_time is not None:
        return
    measured = unit.measured
    if measured.first_in is None and (time := _oldest_task(unit)) is not None:
        measured.began_at = min(time - epoch, measured.life.found_at)
    if measured.first_in is not None:
        unit.start_time = round(epoch + measured.first_in, 3)


def _oldest_task(unit: Job | Step) -> float | None:
    cgroups = (each.cgroup for each in (unit, *(unit.steps if isinstance(unit, Job) else ())))
    pids = {pid for cgroup in cgroups if cgroup for pid in pids_in(cgroup)}
    return earliest_start(unit.cgroup.root, pids) if unit.cgroup else None


def _restore(unit: Job | Step, last: JobRecord | StepRecord, epoch: float) -> None:
    measured, readings = unit.measured, unit.measured.readings
    if last.start_time is not None:
        unit.start_time, measured.began_at = last.start_time, last.start_time - epoch
    suspension, needs = readings.suspension, readings.needs
    if last.suspended_seconds is not None:
        since = suspension.since if suspension else None
        if since and last.suspended and last.read_time:  # it was frozen all the while
            since = last.read_time - epoch
        suspension = Suspension(last.suspended_seconds, since)
    known = replace(readings.known, oom_kills=highest(readings.known.oom_kills, last.oom_kills))
    if known.cpu_seconds is None:  # its cgroup is gone, and its declaration is left
        known = replace(known, cpu_seconds=last.cpu_seconds)
    measured.readings = replace(
        readings,
        known=known,
        highest_mem_used=highest(readings.highest_mem_used, last.mem_peak_bytes),
        needs=replace(
            needs,
            peak=highest(needs.peak, last.mem_needed_peak_bytes),
            earlier_bound=last.mem_needed_bound_bytes or 0,
            foreign_mapped=highest(needs.foreign_mapped, last.mem_uncharged_bytes),
        ),
        highest_swap=highest(readings.highest_swap, last.mem_swap_peak_bytes),
        highest_huge=highest(readings.highest_huge, last.mem_huge_peak_bytes),
        suspension=suspension,
    )
    if last.gpu_use:
        unit.gpus = GpuMeter.resumed(last.gpu_use, last.gpu_mem_peak_bytes)
    job = job_of(unit)
    if job.task_uid is None and last.uid is not None:
        job.task_uid = int(last.uid)
