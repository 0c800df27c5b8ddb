"""Decides whether, and from where, the GPUs are read."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from agent import paths
from agent.config.settings import Config, GpuUseSettings
from agent.errors import AgentError
from agent.gpus import kernel_log, saved
from agent.gpus.faults import PastFaults
from agent.gpus.forget import last_forget
from agent.gpus.inventory import Inventory
from agent.gpus.messages import Device, Reading, Request, in_pci_order
from agent.jobs.allocation import Allocation
from agent.jobs.gpus.attribution import is_running
from agent.jobs.tracker import Tracker
from agent.monitor.gpus.fault_file import FaultFile
from agent.monitor.gpus.state import GpuState
from agent.monitor.gpus.supervisor import Supervisor
from agent.node.kernel import boot_id
from agent.node.root import Root
from agent.records import Emit, Gpu, GpuSample, discard
from agent.runtime.sources import Sources
from agent.schedulers.declared import files

VENDORS = ("nvidia", "amd")  # each has a module in agent/gpus

Mode = Literal["none", "disabled", "unsupported", "paused", "replayed", "idle", "reading"]


class GpuView(Struct, frozen=True, kw_only=True):
    mode: Mode = "none"
    samples: tuple[GpuSample, ...] = ()
    inventory: Inventory = Inventory()
    problems: tuple[str, ...] = ()  # the health checks that fail
    reader_pid: int | None = None


class GpuWatch:
    """With `watch`, the reader runs in the background. Without, each tick waits for one reading."""

    def __init__(
        self,
        root: Root,
        config: Config,
        tracker: Tracker,
        sources: Sources,
        emit: Emit,
        *,
        watch: bool,
    ) -> None:
        self._root = root
        self._settings = config.gpus
        self._tracker = tracker
        self._sources = sources
        self._watch = watch
        self._forget_stamp = root.stamp(paths.GPU_FORGET)
        self._state = GpuState(tracker, sources, emit, save=lambda: self._file.save())
        self._state.past = PastFaults.after(boot_id(root), last_forget(root))
        is_daemon = watch and emit is not discard  # `top --root` watches too
        self._file: FaultFile = FaultFile(
            config, lambda: self._state.past, sources, writes=is_daemon
        )
        self._state.order_setting = config.gpus.order
        self._supervisor = Supervisor(self._wanted, self._state, sources)
        self._on_bus: Sequence[Gpu] = ()
        self._is_paused = False
        self._is_replay = not root.is_real and os.path.lexists(root.full(saved.FILE))
        self._replayed_at: float | None = None
        self._check_asked_at: float | None = None

    @property
    def last_reading(self) -> Reading | None:
        return self._state.reading

    @property
    def inventory(self) -> Inventory:
        return self._state.inventory

    @property
    def _may_be_in_use(self) -> bool:
        """Where the scheduler manages no GPU, a job that it gave none may use any."""
        unmanaged = self._tracker.jobs() if self._state.scheduler_count == 0 else ()
        return self._tracker.needs_gpus or any(map(is_running, unmanaged))

    def configure(self, settings: GpuUseSettings) -> None:
        before, self._settings = self._settings, settings
        self._state.order_setting = settings.order
        if settings.order != before.order:
            self._sources.report("gpu_order", None)
        if (settings.enabled, settings.nvml_library) != (before.enabled, before.nvml_library):
            self._state.forget()
        self._supervisor.start_afresh()
        self.follow()

    def set_hardware(self, gpus: Sequence[Gpu], scheduler_count: int | None) -> None:
        """Each time, a node with no GPU job gets one short reading, for its health."""
        self._on_bus = gpus
        self._state.on_bus = sum(gpu.vendor in VENDORS for gpu in gpus)
        self._state.scheduler_count = scheduler_count
        self._check_asked_at = time.monotonic()
        self.follow()

    def follow(self) -> None:
        """For whenever a job may have started or ended, or a command have left its file."""
        if not (self._on_bus or self._supervisor.is_busy or self._state.past.errors):
            return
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
        if self._watch:
            self._supervisor.follow()

    async def catch_up(self) -> None:
        """Before a tick's samples. The daemon waits only at its first, for the past faults."""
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

    def tick(self, view: GpuView) -> Sequence[GpuSample]:
        """The lines to write of this view. The next figures are of the time from now on."""
        self._state.tick()
        is_read = self._state.is_fresh or (view.mode == "reading" and self._may_be_in_use)
        return view.samples[: len(view.inventory.devices)] if is_read else ()

    def view(self, held: Sequence[Allocation] | None) -> GpuView:
        read = {gpu.address for gpu in self.inventory.devices}
        unread = [
            Device(vendor=gpu.vendor, address=gpu.address, model=gpu.model)
            for gpu in self._on_bus
            if gpu.address not in read
        ]
        return GpuView(
            mode=self._mode(),
            samples=tuple(self._state.samples(held, unread)),
            inventory=self.inventory,
            problems=tuple(self.problems()),
            reader_pid=self._supervisor.pid if self._watch else None,
        )

    def problems(self) -> Iterator[str]:
        if not self._settings.enabled:
            return
        yield from self._state.problems()
        if self._on_bus and self._file.error and not self._watch:
            yield f"cannot read the GPUs' past errors: {self._file.error}"
        if self._mode() == "paused":
            yield "cannot check the GPUs: their reading is paused"

    def close(self) -> None:
        self._watch = False
        self._supervisor.close()
        self._file.close()

    def request(self, readings: int | None) -> Request:
        settings = self._settings
        return Request(
            root=self._root.path,
            addresses=self._addresses(),
            nvml_library=settings.nvml_library and os.path.abspath(settings.nvml_library),
            interval=settings.interval,
            timeout=settings.timeout,
            readings=readings,
        )

    def _save_logged_xids(self) -> None:
        xids = self._state.logged
        if xids and xids != kernel_log.saved_xids(self._root):
            found = kernel_log.SavedXids(boot_id=boot_id(self._root), xids=xids)
            with suppress(AgentError):  # a user may be allowed to read the log, but not to write
                files.write(self._root, kernel_log.SAVED, msgspec.to_builtins(found))

    def _check_afresh(self) -> None:
        self._supervisor.start_afresh()
        self._check_asked_at = time.monotonic()

    def _mode(self) -> Mode:
        if not self._on_bus:
            return "none"
        if not self._settings.enabled:
            return "disabled"
        if self._is_replay and not self._settings.nvml_library:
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
        has_nvml = self._root.is_real or self._settings.nvml_library
        gpus: Iterable[Gpu | Device] = (*self._on_bus, *self.inventory.devices)
        addresses = {
            vendor: {gpu.address for gpu in gpus if gpu.vendor == vendor and gpu.address}
            for vendor in VENDORS
            if vendor != "nvidia" or has_nvml
        }
        return {k: tuple(sorted(own, key=in_pci_order)) for k, own in addresses.items() if own}
