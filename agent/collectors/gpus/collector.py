"""The GPUs' collector, which decides whether, and from where, they are read."""

import math
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import msgspec

from agent import paths
from agent.collectors.gpus import kernel_log, saved
from agent.collectors.gpus.diagnosis import examine_gpus
from agent.collectors.gpus.fault_file import FaultFile
from agent.collectors.gpus.faults import PastFaults
from agent.collectors.gpus.forget import last_forget
from agent.collectors.gpus.messages import Device, Reading, Request
from agent.collectors.gpus.snapshot import VENDORS, GpusSnapshot, Mode
from agent.collectors.gpus.state import GpuState
from agent.collectors.gpus.supervisor import Supervisor
from agent.collectors.interface import Collector, Context, Fields, NodeFacts
from agent.config import Config
from agent.errors import AgentError, SourceError
from agent.jobs.snapshot import JobsSnapshot, LiveJob
from agent.node import run_files
from agent.node.kernel import boot_id
from agent.node.pci import in_pci_order
from agent.node.root import Root
from agent.records import Finding, Gpu, GpuSample, JobRecord, StepRecord, discard
from agent.runtime.threads import ThreadPool
from agent.schedulers.registry import BUILT_IN


class GpuCollector(Collector):
    """With `watch`, the reader runs in the background. Without, each tick waits for one reading."""

    name = "gpu_collector"

    def __init__(self, context: Context, config: Config) -> None:
        super().__init__(context, config)
        root, sources = context.root, context.sources
        self._root, self._sources, self._watch = root, sources, context.watch
        self._forget_stamp = root.stamp(paths.GPU_FORGET)
        self._state = GpuState(sources, context.emit, save=lambda: self._file.save())
        self._state.past = PastFaults.after(boot_id(root), last_forget(root))
        is_daemon = context.watch and context.emit is not discard  # `top --root` watches too
        self._file: FaultFile = FaultFile(
            config, lambda: self._state.past, sources, writes=is_daemon
        )
        self._state.order_setting = config.gpus.order
        self._supervisor = Supervisor(self._wanted, self._state, sources)
        self._pool = ThreadPool()
        self._on_bus: Sequence[Gpu] = ()
        self._is_paused = False
        self._is_replay = not root.is_real and os.path.lexists(root.full(saved.FILE))
        self._replayed_at: float | None = None
        self._check_asked_at: float | None = None

    @property
    def last_reading(self) -> Reading | None:
        return self._state.reading

    @property
    def follows_jobs(self) -> bool:
        state = self._state
        return bool(self._on_bus or self._supervisor.is_busy or state.past.errors or state.meters)

    @property
    def _may_be_in_use(self) -> bool:
        """Where the scheduler manages no GPU, a job that it gave none may use any."""
        is_unmanaged = self._state.scheduler_count == 0
        jobs = self._state.meters.running
        return any(is_unmanaged or job.allocation.gpu_ids != () for job in jobs)

    def configure(self, config: Config) -> None:
        before, settings, self.config = self.config.gpus, config.gpus, config
        self._state.order_setting = settings.order
        if settings.order != before.order:
            self._sources.report("gpu_order", None)
        if (settings.enabled, settings.nvml_library) != (before.enabled, before.nvml_library):
            self._state.forget()
        self._supervisor.start_afresh()

    async def probe(self, node: NodeFacts) -> None:
        """Take the GPUs on the bus, and ask for one reading of their health."""
        count = None
        with suppress(SourceError):
            if node.gpus:
                read = partial(_count_in_config, self._root.unrecorded(), node.name)
                count = await self._pool.within(self.config.topology.timeout, "etc", read)
        self._on_bus, self._state.scheduler_count = node.gpus, count
        self._state.on_bus = sum(gpu.vendor in VENDORS for gpu in node.gpus)
        self._check_asked_at = time.monotonic()

    def follow(self, jobs: Sequence[LiveJob]) -> None:
        self._state.meters.follow(jobs, time.monotonic())
        self._follow_commands()
        if self._watch:
            self._supervisor.follow()

    async def read_jobs(self) -> None:
        """The daemon waits only at its first tick, for the past faults."""
        await self._file.restore()
        self._file.save()
        mode = self._mode()
        if mode == "replayed":
            now = time.monotonic()
            seconds, self._replayed_at = now - (self._replayed_at or now), now
            with self._sources.isolate("gpus"):
                self._state.go_stale()
                self._state.add_reading(saved.replay(self._root, round(seconds, 3)))
        elif mode in ("idle", "reading") and not self._watch:
            self._state.go_stale()
            try:
                await self._supervisor.read(self.request(readings=1))
            finally:
                self._save_logged_xids()

    def end_tick(self, jobs: JobsSnapshot) -> Sequence[GpuSample]:
        is_read = self._state.is_fresh or (self._mode() == "reading" and self._may_be_in_use)
        samples = self._state.samples(jobs.allocations, unread=()) if is_read else ()
        self._state.tick()
        return samples

    def facts(self) -> Fields:
        state = self._state
        is_continuous = self._watch and not self._is_replay  # else one reading stands for the tick
        return {
            "gpu_watts": state.watts,
            "gpu_seconds": state.fresh_seconds if is_continuous else math.inf,
            "gpu_watts_by_job": state.meters.watts_by_job(),
        }

    def node_fields(self, node: NodeFacts, jobs: JobsSnapshot) -> Fields:
        count, held = node.topology.gpus if node.topology else None, None
        if jobs.allocations is not None:
            held = self._state.inventory.count_held(jobs.allocations, count)
        free = None if count is None or held is None else max(0, count - held)
        return {"gpus_allocated": held, "gpus_free": free}

    def job_fields(self, record: JobRecord | StepRecord) -> Fields:
        return self._state.meters.fields(record)

    def restore(self, last: JobRecord | StepRecord) -> None:
        self._state.meters.restore(last)

    def problems(self) -> list[str]:
        problems = list(self._state.problems())
        if self._on_bus and self._file.error and not self._watch:
            problems.append(f"cannot read the GPUs' past errors: {self._file.error}")
        if self._mode() == "paused":
            problems.append("cannot check the GPUs: their reading is paused")
        return problems if self.config.gpus.enabled else []

    def findings(self, node: NodeFacts, jobs: JobsSnapshot) -> Iterator[Finding]:
        return examine_gpus(self.snapshot(jobs), node, jobs, self._sources.failures)

    def close(self) -> None:
        self._watch = False
        self._supervisor.close()
        self._file.close()

    def snapshot(self, jobs: JobsSnapshot) -> GpusSnapshot:
        inventory = self._state.inventory
        read = {gpu.address for gpu in inventory.devices}
        unread = [
            Device(vendor=gpu.vendor, address=gpu.address, model=gpu.model)
            for gpu in self._on_bus
            if gpu.address not in read
        ]
        return GpusSnapshot(
            mode=self._mode(),
            samples=tuple(self._state.samples(jobs.allocations, unread)),
            inventory=inventory,
            problems=tuple(self.problems()),
            reader_pid=self._supervisor.pid if self._watch else None,
        )

    def request(self, readings: int | None) -> Request:
        settings = self.config.gpus
        return Request(
            root=self._root.path,
            addresses=self._addresses(),
            nvml_library=settings.nvml_library and os.path.abspath(settings.nvml_library),
            interval=settings.interval,
            timeout=settings.timeout,
            readings=readings,
        )

    def _follow_commands(self) -> None:
        """Act on the files that `gpus --pause`, `--resume` and `--forget` leave."""
        was_paused = self._is_paused
        self._is_paused = os.path.lexists(self._root.full(paths.GPU_PAUSE))
        before, self._forget_stamp = self._forget_stamp, self._root.stamp(paths.GPU_FORGET)
        forget = last_forget(self._root) if self._forget_stamp != before else None
        if forget and forget.time != self._state.past.forget_time:
            self._state.past = PastFaults.after(boot_id(self._root), forget)
            self._state.forget()
            self._file.save()
            self._supervisor.stop()  # a new reader asks at once for each GPU's condition
            self._check_afresh()
        elif was_paused and not self._is_paused:
            self._state.forget()
            self._check_afresh()

    def _save_logged_xids(self) -> None:
        xids = self._state.logged
        if xids and xids != kernel_log.saved_xids(self._root):
            found = kernel_log.SavedXids(boot_id=boot_id(self._root), xids=xids)
            with suppress(AgentError):  # a user may be allowed to read the log, but not to write
                run_files.write(self._root, paths.GPU_XIDS, msgspec.to_builtins(found))

    def _check_afresh(self) -> None:
        self._supervisor.start_afresh()
        self._check_asked_at = time.monotonic()

    def _mode(self) -> Mode:
        if not self._on_bus:
            return "none"
        if not self.config.gpus.enabled:
            return "disabled"
        if self._is_replay and not self.config.gpus.nvml_library:
            return "replayed"
        if not self._addresses():
            return "unsupported"
        if self._is_paused:
            return "paused"
        return "reading" if self._supervisor.is_busy or self._state.is_fresh else "idle"

    def _wanted(self) -> Request | None:
        if self._mode() not in ("idle", "reading"):
            return None
        if self._may_be_in_use:
            self._check_asked_at = None
            return self.request(readings=None)
        is_due = (
            self._check_asked_at is not None and self._check_asked_at > self._supervisor.ended_at
        )
        return self.request(readings=1) if is_due else None

    def _addresses(self) -> dict[str, tuple[str, ...]]:
        """A GPU that has left the bus keeps its place in the driver's list."""
        has_nvml = self._root.is_real or self.config.gpus.nvml_library
        gpus: Iterable[Gpu | Device] = (*self._on_bus, *self._state.inventory.devices)
        addresses = {
            vendor: {gpu.address for gpu in gpus if gpu.vendor == vendor and gpu.address}
            for vendor in VENDORS
            if vendor != "nvidia" or has_nvml
        }
        return {k: tuple(sorted(own, key=in_pci_order)) for k, own in addresses.items() if own}


def _count_in_config(root: Root, node_name: str) -> int | None:
    """How many GPUs a scheduler's config gives the node. It may block."""
    counts = (each.count_gpus(root, node_name) for each in BUILT_IN)
    return next((count for count in counts if count is not None), None)
