"""Keeps a meter for each job and step, and gives each its part of every reading of the GPUs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from agent.collectors.gpus.attribution.meter import GpuMeter, GpuPart
from agent.collectors.gpus.attribution.owners import Consumer, Owners
from agent.collectors.gpus.attribution.shares import Occupancy
from agent.collectors.gpus.inventory import Inventory
from agent.collectors.gpus.messages import GpuId, Xid
from agent.formats.xids import is_hardware
from agent.jobs.snapshot import LiveJob
from agent.records import JobEnded, JobRecord, StepEnded, StepRecord
from agent.runs.efficiency import wall_seconds
from agent.runs.gpu_fields import if_mostly_seen
from agent.runs.gpu_totals import Figures
from agent.runs.run import key_of


class Tenancy(NamedTuple):
    """Who is on a GPU, as far as anyone may know it."""

    is_shared: bool
    unattributed_bytes: int | None


class Attributed(NamedTuple):
    tenancies: Mapping[GpuId, Tenancy]  # of the GPUs whose processes are known
    contradiction: str | None  # how a job has shown that the order of the indexes is wrong


class Meters:
    def __init__(self) -> None:
        self.running: Sequence[LiveJob] = ()
        self._meters: dict[str, GpuMeter] = {}  # by key, once the GPUs have been read in its life
        self._owners = Owners()
        # An Xid comes after its process, and perhaps its job, has gone.
        self._recent: tuple[Mapping[GpuId, Occupancy], ...] = ({}, {})
        self._inventory = Inventory()

    def __bool__(self) -> bool:
        return bool(self._meters)

    def follow(self, jobs: Sequence[LiveJob], now: float) -> None:
        """A job can keep its GPUs between two steps. With no task, it needs no reading."""
        self.running = list(filter(_is_running, jobs))
        keys = {job.key for job in jobs} | {step.key for job in jobs for step in job.steps}
        self._meters = meters = {key: self._meters[key] for key in keys & self._meters.keys()}
        for job in (job for job in jobs if job.key in meters):
            if _is_running(job):
                meters[job.key].wake(now)
                continue
            for key in meters.keys() & {job.key, *(step.key for step in job.steps)}:
                meters[key].go_stale()
            meters[job.key].rest(now)

    def restore(self, last: JobRecord | StepRecord) -> None:
        if last.gpu_use:
            self._meters[key_of(last)] = GpuMeter.resumed(last.gpu_use, last.gpu_mem_peak_bytes)

    def fields(self, record: JobRecord | StepRecord) -> dict[str, Any]:
        if (meter := self._meters.get(key_of(record))) is None:
            return {}
        is_job = isinstance(record, JobRecord)
        fields = meter.fields_since_tick(is_job=is_job)
        if isinstance(record, JobEnded | StepEnded):
            of_life = meter.fields_at_end(is_job=is_job)
            fields |= if_mostly_seen(of_life, wall_seconds(record), is_job=is_job)
        return fields

    def watts_by_job(self) -> dict[str, float]:
        keys = (job.key for job in self.running if job.key in self._meters)
        return {key: watts for key in keys if (watts := self._meters[key].watts)}

    def add(self, inventory: Inventory) -> Attributed:
        jobs = self.running
        consumers = [Consumer(job) for job in jobs]
        consumers += (
            Consumer(job, step) for job in jobs for step in job.steps if not step.has_ended
        )
        processes = [each for device in inventory.devices for each in device.processes or ()]
        owners = self._owners.find(processes, consumers)
        names = {job: job.allocation.gpu_names for job in jobs}
        given, gpus = _occupancies(inventory, names, owners)
        if contradiction := _contradiction(names, given, gpus):
            given, gpus = _occupancies(inventory._replace(order=None), names, owners)

        of_any_other = None if inventory.may_hide_work else _part_of_any_other(gpus.values())
        for consumer in consumers:
            meter = self._meters.setdefault(consumer.key, GpuMeter())
            if not consumer.step and (own := names[consumer.job]) is not None:
                meter.give(len(own), given[consumer.job])
            _measure(meter, consumer, gpus, of_any_other)
        self._recent, self._inventory = (self._recent[-1], gpus), inventory
        read = (each for each in gpus.values() if each.device.processes is not None)
        tenancies = {o.device.id: Tenancy(o.is_shared, o.unattributed_bytes) for o in read}
        return Attributed(tenancies, contradiction)

    def add_xid(self, xid: Xid) -> tuple[str, ...]:
        """Returns the ids of the jobs on its GPU. An application's Xid is its job's alone."""
        earlier, latest = (
            [o for gpu, o in each.items() if xid.is_of(gpu)] for each in self._recent
        )
        seen = latest if any(each.jobs for each in latest) else earlier
        jobs = {job.key: job.id for each in seen for job in each.jobs}
        new = {
            job.key: job.id
            for job in self.running
            if job.key not in jobs
            and any(map(xid.is_of, self._inventory.resolve(job.allocation.gpu_names or ()) or ()))
        }
        suspects = new.keys() | ({job.key for each in seen for job in each.users} or jobs.keys())
        affected = (
            jobs.keys() if is_hardware(xid.number) else suspects if len(suspects) == 1 else ()
        )
        for key in self._meters.keys() & affected:
            self._meters[key].add_xid(xid)
        return tuple(sorted((jobs | new).values()))

    def go_stale(self) -> None:
        for meter in self._meters.values():
            meter.go_stale()

    def tick(self) -> None:
        for meter in self._meters.values():
            meter.tick()


def _is_running(job: LiveJob) -> bool:
    """Until its last task leaves. It ends only after the Epilog, which may reset the GPUs."""
    return bool(job.allocation.gpu_ids) if job.has_tasks is None else job.has_tasks


def _occupancies(
    inventory: Inventory,
    names: Mapping[LiveJob, tuple[str, ...] | None],
    owners: Mapping[int, Consumer],
) -> tuple[dict[LiveJob, set[GpuId] | None], dict[GpuId, Occupancy]]:
    given = {job: None if own is None else inventory.resolve(own) for job, own in names.items()}
    gpus = {
        each.id: Occupancy(each, {job for job in given if each.id in (given[job] or ())}, owners)
        for each in inventory.usable
    }
    dies = {each.device.address: each for each in gpus.values() if each.device.is_die}
    for die in dies.values():
        die.other_die = dies.get(die.device.other_die)
    return given, gpus


def _contradiction(
    names: Mapping[LiveJob, tuple[str, ...] | None],
    given: Mapping[LiveJob, set[GpuId] | None],
    gpus: Mapping[GpuId, Occupancy],
) -> str | None:
    for gpu, occupancy in gpus.items():
        for job in occupancy.users - occupancy.holders:
            own, taken_for = names[job] or (), given[job]
            if taken_for and all(map(str.isdecimal, own)):
                return (
                    f"job {job.id} runs on GPU {gpu}, but its index {','.join(own)} "
                    f"was taken for {', '.join(sorted(map(str, taken_for)))}"
                )
    return None


def _part_of_any_other(gpus: Iterable[Occupancy]) -> GpuPart | None:
    """What a job or a step did on a GPU that it has no process on, whichever that may be."""
    candidates = list(gpus)
    read = [each.device for each in candidates if each.device.processes is not None]
    if not read:
        return None
    busy = None if any(each.has_unexplained_work for each in candidates) else 0.0
    sm = busy if any(device.sm_percent is not None for device in read) else None
    figures = Figures(busy_percent=busy, sm_percent=sm, shared=False)
    return GpuPart(figures, max(device.seconds for device in read))


def _measure(
    meter: GpuMeter, consumer: Consumer, gpus: Mapping[GpuId, Occupancy], of_other: GpuPart | None
) -> None:
    own = (gpu for gpu in gpus if gpu in meter.gpus or gpus[gpu].has_processes_of(consumer))
    parts = {
        gpu: part for gpu in own if (part := gpus[gpu].part_of(consumer, is_first=meter.is_new))
    }
    meter.add(parts, of_other._replace(seconds=0) if of_other and meter.is_new else of_other)
