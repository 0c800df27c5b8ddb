"""Takes each reading of the GPUs to the meters of the jobs and steps."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from agent.formats.xids import is_hardware
from agent.gpus.inventory import Inventory
from agent.gpus.messages import GpuId, Xid
from agent.jobs.gpus.meter import GpuMeter, Share
from agent.jobs.gpus.owners import Owners
from agent.jobs.gpus.shares import Occupancy
from agent.jobs.lifecycle import Phase
from agent.jobs.model import Job, Step
from agent.runs.gpu_totals import Figures


class Tenancy(NamedTuple):
    """Who is on a GPU, as far as anyone may know it."""

    is_shared: bool
    unattributed_bytes: int | None


class Attributed(NamedTuple):
    tenancies: Mapping[GpuId, Tenancy]  # of the GPUs whose processes are known
    contradiction: str | None  # how a job has shown that the order of the indexes is wrong


def needs_gpus(jobs: Iterable[Job]) -> bool:
    """Whether one of them is running, and may have a GPU."""
    return any(is_running(job) and job.allocation.gpu_ids != () for job in jobs)


def follow_rests(jobs: Iterable[Job], now: float) -> None:
    """A job can keep its GPUs between two steps. With no task, it needs no reading."""
    for job in jobs:
        if job.gpus and is_running(job):
            job.gpus.wake(now)
        elif job.gpus:
            go_stale([job])
            job.gpus.rest(now)


def go_stale(jobs: Iterable[Job]) -> None:
    for job in jobs:
        for meter in filter(None, (job.gpus, *(step.gpus for step in job.steps))):
            meter.go_stale()


class Attribution:
    def __init__(self) -> None:
        self._owners = Owners()
        # An Xid comes after its process, and perhaps its job, has gone.
        self._recent: tuple[Mapping[GpuId, Occupancy], ...] = ({}, {})
        self._inventory = Inventory()

    def add(self, inventory: Inventory, all_jobs: Sequence[Job]) -> Attributed:
        jobs = [job for job in all_jobs if is_running(job)]
        steps = [step for job in jobs for step in job.steps if step.life.phase is not Phase.ENDED]
        processes = [each for device in inventory.devices for each in device.processes or ()]
        owners = self._owners.find(processes, jobs, steps)
        names = {job: job.allocation.gpu_names for job in jobs}
        given, gpus = _occupancies(inventory, names, owners)
        if contradiction := _contradiction(names, given, gpus):
            given, gpus = _occupancies(inventory._replace(order=None), names, owners)

        for job in jobs:
            job.gpus = job.gpus or GpuMeter()
            if (own := names[job]) is not None:
                job.gpus.give(len(own), given[job])
        of_any_other = None if inventory.may_hide_work else _share_of_any_other(gpus.values())
        units: list[Job | Step] = [*jobs, *steps]
        for unit in units:
            _measure(unit, gpus, of_any_other)
        self._recent, self._inventory = (self._recent[-1], gpus), inventory
        read = (each for each in gpus.values() if each.device.processes is not None)
        tenancies = {o.device.id: Tenancy(o.is_shared, o.unattributed_bytes) for o in read}
        return Attributed(tenancies, contradiction)

    def blame(self, xid: Xid, all_jobs: Iterable[Job]) -> tuple[str, ...]:
        """The ids of the jobs on its GPU. A job keeps an application's Xid only if it caused it."""
        earlier, latest = (
            [o for gpu, o in each.items() if xid.is_of(gpu)] for each in self._recent
        )
        seen = latest if any(each.jobs for each in latest) else earlier
        jobs = {job for each in seen for job in each.jobs}
        running = (job for job in all_jobs if is_running(job) and job not in jobs)
        given = {job: job.allocation.gpu_names or () for job in running}
        new = {
            job for job in given if any(map(xid.is_of, self._inventory.resolve(given[job]) or ()))
        }
        suspects = new | ({job for each in seen for job in each.users} or jobs)
        told = jobs if is_hardware(xid.number) else suspects if len(suspects) == 1 else ()
        for meter in filter(None, (job.gpus for job in told)):
            meter.add_xid(xid)
        return tuple(sorted(job.id for job in jobs | new))


def is_running(job: Job) -> bool:
    """Until its last task leaves. It ends only after the Epilog, which may reset the GPUs."""
    if job.first_step is None:
        return job.declared_as is not None and bool(job.declared and job.declared.gpu_ids)
    return any(step.life.phase in (Phase.PENDING, Phase.RUNNING) for step in job.steps)


def _occupancies(
    inventory: Inventory,
    names: Mapping[Job, tuple[str, ...] | None],
    owners: Mapping[int, Job | Step],
) -> tuple[dict[Job, set[GpuId] | None], dict[GpuId, Occupancy]]:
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
    names: Mapping[Job, tuple[str, ...] | None],
    given: Mapping[Job, set[GpuId] | None],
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


def _share_of_any_other(gpus: Iterable[Occupancy]) -> Share | None:
    """What a job or a step did on a GPU that it has no process on, whichever that may be."""
    candidates = list(gpus)
    read = [each.device for each in candidates if each.device.processes is not None]
    if not read:
        return None
    busy = None if any(each.has_unexplained_work for each in candidates) else 0.0
    sm = busy if any(device.sm_percent is not None for device in read) else None
    figures = Figures(busy_percent=busy, sm_percent=sm, shared=False)
    return Share(figures, max(device.seconds for device in read))


def _measure(unit: Job | Step, gpus: Mapping[GpuId, Occupancy], of_other: Share | None) -> None:
    meter = unit.gpus = unit.gpus or GpuMeter()
    own = (gpu for gpu in gpus if gpu in meter.gpus or gpus[gpu].has_processes_of(unit))
    shares = {gpu: share for gpu in own if (share := gpus[gpu].share(unit, is_first=meter.is_new))}
    meter.add(shares, of_other._replace(seconds=0) if of_other and meter.is_new else of_other)
