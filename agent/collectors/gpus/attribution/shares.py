"""Who is on one GPU in one reading, and each one's part of its figures. Nothing is guessed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from agent.collectors.gpus.attribution.meter import GpuPart
from agent.collectors.gpus.attribution.owners import Consumer
from agent.collectors.gpus.messages import Device, Process
from agent.jobs.snapshot import LiveJob
from agent.runs.gpu_totals import Figures


class Occupancy:
    def __init__(
        self, device: Device, holders: set[LiveJob], owners: Mapping[int, Consumer]
    ) -> None:
        self.device = device
        self.holders = holders  # the jobs that are known to have been given it
        self.other_die: Occupancy | None = None
        self._own: dict[Consumer, list[Process]] = defaultdict(list)
        self._strangers: list[Process] = []  # known to be in no job
        self._unknown: list[Process] = []  # they came and went between two readings
        for process in device.processes or ():
            if owner := owners.get(process.pid):
                for consumer in {owner, Consumer(owner.job)}:
                    self._own[consumer].append(process)
            elif process.has_left and not process.cgroups:
                self._unknown.append(process)
            else:
                self._strangers.append(process)
        self.users = {consumer.job for consumer in self._own}
        self.jobs = holders | self.users

    @property
    def is_shared(self) -> bool:
        """A process that is known to be idle, such as an X server, takes nothing from a job."""
        has_stranger = any(process.busy_percent != 0 for process in self._strangers)
        return len(self.jobs) + has_stranger > 1

    @property
    def unattributed_bytes(self) -> int | None:
        return _bytes_of(self._strangers)

    @property
    def has_unexplained_work(self) -> bool:
        """Whether some job may have worked here, through a process that cannot be placed."""
        if self.device.processes is None:
            return True
        if self.device.busy_percent == 0:
            return False
        if not self.device.processes:
            return self.device.busy_percent is not None
        return any(process.busy_percent != 0 for process in (*self._strangers, *self._unknown))

    def has_processes_of(self, consumer: Consumer) -> bool:
        return consumer in self._own

    def part_of(self, consumer: Consumer, *, is_first: bool) -> GpuPart | None:
        """None if the GPU was not read. A first reading is partly of the time before `consumer`."""
        device, own = self.device, self._own.get(consumer, [])
        if device.processes is None:
            return None
        if self._is_all_for(consumer) and (own or not is_first):
            busy = device.busy_percent
            if busy is None and not device.processes:
                busy = 0.0
            figures = Figures(
                busy_percent=busy,
                sm_percent=device.sm_percent,
                energy_joules=self._energy_of(consumer) if consumer.step is None else None,
                shared=False,
            )
        else:
            busy = self._busy_of_processes(consumer, own)
            sm = 0.0 if busy == 0 and device.sm_percent is not None else None
            is_shared = self.is_shared and consumer.job in self.jobs
            figures = Figures(busy_percent=busy, sm_percent=sm, shared=is_shared)
        memory = _bytes_of(own) if consumer.cgroup or not self._strangers else None
        seconds = 0 if is_first else device.seconds
        return GpuPart(figures, seconds, memory, bool(own), device.mem_total_bytes)

    def _is_all_for(self, consumer: Consumer) -> bool:
        """Only a job that was given the GPU can be credited with processes that were never seen."""
        job = consumer.job
        if self.is_shared or job not in (self.holders if self._unknown else self.jobs):
            return False
        return not consumer.step or (
            consumer in self._own and self._own[consumer] == self._own[Consumer(job)]
        )

    def _energy_of(self, job: Consumer) -> float | None:
        """An MI250 has one meter. A job with both dies gets it all on one, and 0 on the other."""
        own, other = self.device.energy_joules, self.other_die
        if not self.device.is_die:
            return own
        if other is None or other.device.processes is None or not other._is_all_for(job):
            return None
        has_one_meter = (own is None) != (other.device.energy_joules is None)
        return (own or 0.0) if has_one_meter else None

    def _busy_of_processes(self, consumer: Consumer, own: list[Process]) -> float | None:
        if not own:
            may_have_worked = self.has_unexplained_work or (self._strangers and not consumer.cgroup)
            return None if may_have_worked else 0.0
        figures = [process.busy_percent for process in own]
        is_likely_more = self.jobs == {consumer.job} and any(p.busy_percent for p in self._unknown)
        return None if None in figures or is_likely_more else min(100.0, sum(filter(None, figures)))


def _bytes_of(processes: Iterable[Process]) -> int | None:
    amounts = [process.mem_bytes for process in processes]
    return None if None in amounts else sum(filter(None, amounts))
