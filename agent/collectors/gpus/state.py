"""What the readings say of the GPUs themselves. It also hands each reading to the meters."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from agent.collectors.gpus.attribution.meters import Meters, Tenancy
from agent.collectors.gpus.faults import PastFaults
from agent.collectors.gpus.health import GpuChecks, unreadable
from agent.collectors.gpus.inventory import Inventory, completed
from agent.collectors.gpus.messages import Device, GpuId, KernelLog, LoggedXid, Reading, Xid
from agent.collectors.gpus.track import Track
from agent.formats.xids import is_hardware, meaning
from agent.jobs.identity.allocation import Allocation
from agent.records import Emit, GpuError, GpuSample
from agent.runs.gpu_totals import Figures
from agent.runtime.sources import Sources

REPEAT_SECONDS = 60.0  # an Xid can come thousands of times, and gets one line in this time

_ORDER_IS_DROPPED = "an unused GPU is no longer named; set gpus.order, or ConstrainDevices=yes"


class GpuState:
    """`save` is called whenever `past` may have changed."""

    def __init__(
        self,
        sources: Sources,
        emit: Emit,
        save: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.meters = Meters()
        self.past = PastFaults()
        self.logged: tuple[LoggedXid, ...] = ()  # as the last reader found them
        self.reading: Reading | None = None  # the last one, however old
        self.is_fresh = False
        self.inventory = Inventory()
        self.order_setting: Sequence[str] = ()
        self.on_bus = 0
        self.scheduler_count: int | None = None  # of GPUs and instances, if its config says
        self._sources = sources
        self._emit = emit
        self._save = save
        self._clock = clock
        self._checked = Reading()  # what the health is judged by
        self._read_at = 0.0
        self._fresh_since = 0.0
        self._tracks: dict[GpuId, Track] = {}
        self._tenancies: Mapping[GpuId, Tenancy] = {}
        self._reported: dict[GpuError, float] = {}

    @property
    def _checks(self) -> GpuChecks:
        return GpuChecks(self._checked, self.past, self._read_at)

    @property
    def watts(self) -> float | None:
        """Of all the GPUs, since the last tick. One of an MI250's two dies reports for both."""
        if not self.is_fresh:
            return None
        every = [gpu for gpu in self.inventory.devices if gpu.instance is None]
        known = {gpu.address: self._tracks[gpu.id].watts or gpu.power_watts for gpu in every}
        has_all = every and all(known[gpu.address] or known.get(gpu.other_die) for gpu in every)
        return sum(filter(None, known.values())) if has_all else None

    @property
    def fresh_seconds(self) -> float:
        return self._clock() - self._fresh_since

    def add_kernel_log(self, log: KernelLog) -> None:
        """Its Xids wait for the reading that follows, which may show that a reset mended them."""
        self.logged = log.xids

    def add_reading(self, reading: Reading) -> None:
        self._read_at = self._clock()
        if not self.is_fresh:
            self._fresh_since = self._read_at
        self._remember(reading)
        devices = tuple(completed(reading.devices, self.inventory.devices))
        self.reading, self.is_fresh = replace(reading, devices=devices), True
        self._checked = self.reading
        self._sources.report("gpus", next(iter([*reading.errors, *unreadable(self.reading)]), None))
        self.inventory = Inventory(devices, on_bus=self.on_bus)
        if "gpu_order" not in self._sources.failures:
            has_all = self.inventory.lists_all
            has_all &= self.scheduler_count in (None, 0, len(self.inventory.usable))
            self.inventory = self.inventory.ordered(self.order_setting, has_all=has_all)
        self._tenancies, contradiction = self.meters.add(self.inventory)
        if contradiction:
            self.inventory = Inventory(devices, on_bus=self.on_bus)
            self._sources.report("gpu_order", f"{contradiction}; {_ORDER_IS_DROPPED}")
        self._tracks = {gpu.id: self._tracks.get(gpu.id, Track()) for gpu in devices}
        for gpu in devices:
            figures = Figures(
                busy_percent=gpu.busy_percent,
                sm_percent=gpu.sm_percent,
                energy_joules=gpu.energy_joules,
            )
            self._tracks[gpu.id].add(figures, gpu.seconds)
            if gpu.error or (gpu.busy_percent is None and gpu.mem_used_bytes is None):
                self._tracks[gpu.id].latest = None

    def add_xid(self, xid: Xid) -> None:
        # No reset can have come since a fresh reading, as its reader still has the GPU open.
        own = (gpu for gpu in self.inventory.devices if gpu.address == xid.address)
        gpu = next(own, Device()) if self.is_fresh else Device()
        self.past.add_xid(xid, frozenset() if gpu.error else gpu.condition.raised_flags)
        self._save()
        self._report(xid, self.meters.add_xid(xid))

    def go_stale(self) -> None:
        self.is_fresh, self._tenancies = False, {}
        self.meters.go_stale()
        for track in self._tracks.values():
            track.latest, track.at_tick = None, track.totals

    def fail(self, error: str) -> None:
        """The faults of the last reading stand."""
        self._sources.report("gpus", error)
        last = self.reading or Reading()
        self._checked = replace(last, problems=(f"cannot read the GPUs: {error}",))
        self._remember(Reading())

    def forget(self) -> None:
        """For after maintenance, or new settings: any GPU may have been reset or replaced."""
        self.go_stale()
        self.reading, self.inventory = None, Inventory()
        self._checked = Reading()
        self._sources.report("gpus", None)

    def tick(self) -> None:
        self.meters.tick()
        for track in self._tracks.values():
            track.at_tick = track.totals

    def problems(self) -> Iterator[str]:
        return self._checks.problems()

    def samples(
        self, held: Sequence[Allocation] | None, unread: Sequence[Device]
    ) -> list[GpuSample]:
        """`held` is None if the jobs are not known. `unread` are the node's other GPUs."""
        given = [
            None if job.gpu_names is None else self.inventory.resolve(job.gpu_names)
            for job in held or ()
        ]
        taken = {gpu for own in given for gpu in own or ()}
        is_rest_free = held is not None and None not in given
        samples = []
        for gpu in (*self.inventory.devices, *unread):
            has_part_taken = gpu.is_divided and any(gpu.address == each.address for each in taken)
            allocated = gpu.id in taken or has_part_taken or (False if is_rest_free else None)
            samples.append(self._sample(gpu if self.is_fresh else gpu.unread(), allocated))
        return samples

    def _remember(self, reading: Reading) -> None:
        missed = self.past.add_logged(self.logged)
        self.past.add_reading(reading, self._read_at)
        self._save()
        for xid in missed:
            if xid.address in self.past.errors:
                self._report(xid, jobs=())

    def _report(self, xid: Xid, jobs: tuple[str, ...]) -> None:
        line = GpuError(
            address=xid.address,
            uuid=xid.uuid,
            instance=xid.instance,
            xid=xid.number,
            error=meaning(xid.number),
            hardware=is_hardware(xid.number),
            jobs=jobs,
        )
        now = self._clock()
        self._reported = {k: at for k, at in self._reported.items() if now - at < REPEAT_SECONDS}
        if line not in self._reported:
            self._reported[line] = now
            self._emit(line)

    def _sample(self, gpu: Device, allocated: bool | None) -> GpuSample:
        figures = self._tracks.get(gpu.id, Track()).since_tick()
        tenancy = self._tenancies.get(gpu.id)
        processes = gpu.processes and [each for each in gpu.processes if not each.has_left]
        return GpuSample(
            **gpu.id._asdict(),
            vendor=gpu.vendor,
            model=gpu.model,
            allocated=allocated,
            shared=tenancy.is_shared if tenancy else None,
            processes=None if processes is None else len(processes),
            busy_percent=figures.busy_percent,
            sm_percent=figures.sm_percent,
            mem_used_bytes=gpu.mem_used_bytes,
            mem_unattributed_bytes=tenancy.unattributed_bytes if tenancy else None,
            mem_total_bytes=gpu.mem_total_bytes,
            power_watts=gpu.power_watts,
            energy_joules=figures.energy_joules,
            throttled=gpu.throttled,
            ecc_corrected=gpu.condition.ecc_corrected,
            ecc_uncorrected=gpu.condition.ecc_uncorrected,
            ecc_uncorrected_lifetime=gpu.condition.ecc_uncorrected_lifetime,
            healthy=self._checks.is_healthy(gpu),
        )
