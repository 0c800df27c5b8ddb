"""Decides whether, and from where, the GPUs are read."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from agent import paths
from agent.config.settings import Config, GpuUseSettings
from agent.gpus import saved
from agent.gpus.inventory import Inventory
from agent.gpus.messages import Device, Reading, Request, in_pci_order
from agent.jobs.allocation import Allocation
from agent.jobs.tracker import Tracker
from agent.monitor.gpus.state import GpuState
from agent.monitor.gpus.supervisor import Supervisor
from agent.node.root import Root
from agent.records import Emit, Gpu, GpuSample
from agent.runtime.sources import Sources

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
        self._state = GpuState(tracker, sources, emit)
        self._state.order_setting = config.gpus.order
        self._supervisor = Supervisor(self._wanted, self._state, sources)
        self._on_bus: Sequence[Gpu] = ()
        self._is_paused = False
        self._forgotten = root.stamp(paths.GPU_FORGET)
        self._is_replay = not root.is_real and os.path.lexists(root.full(saved.FILE))
        self._replayed_at: float | None = None
        self._check_asked_at: float | None = None

    @property
    def last_reading(self) -> Reading | None:
        return self._state.reading

    @property
    def inventory(self) -> Inventory:
        return self._state.inventory

    def configure(self, settings: GpuUseSettings) -> None:
        before, self._settings = self._settings, settings
        self._state.order_setting = settings.order
        if settings.order != before.order:
            self._sources.report("gpu_order", None)
        if (settings.enabled, settings.nvml_library) != (before.enabled, before.nvml_library):
            self._state.forget_errors()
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
        if not (self._on_bus or self._supervisor.is_busy):
            return
        was_paused = self._is_paused
        self._is_paused = os.path.lexists(self._root.full(paths.GPU_PAUSE))
        before, self._forgotten = self._forgotten, self._root.stamp(paths.GPU_FORGET)
        if self._forgotten != before:
            self._state.forget_errors()
            self._supervisor.stop()  # a new reader asks at once for each GPU's condition
            self._check_afresh()
        elif was_paused and not self._is_paused:
            self._state.forget()
            self._check_afresh()
        if self._watch:
            self._supervisor.follow()

    async def catch_up(self) -> None:
        """Before a tick's samples. In the daemon, this does not wait."""
        mode = self._mode()
        if mode == "replayed":
            now = time.monotonic()
            seconds, self._replayed_at = now - (self._replayed_at or now), now
            with self._sources.isolate("gpus"):
                self._state.go_stale()
                self._state.add_reading(saved.replay(self._root, round(seconds, 3)))
        elif mode in ("idle", "reading") and not self._watch:
            self._state.go_stale()
            await self._supervisor.read(self.request(readings=1))

    def tick(self, view: GpuView) -> Sequence[GpuSample]:
        """The lines to write of this view. The next figures are of the time from now on."""
        self._state.tick()
        is_read = self._state.is_fresh or (view.mode == "reading" and self._tracker.needs_gpus)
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
        yield from self._state.problems()
        if self._mode() == "paused":
            yield "cannot check the GPUs: their reading is paused"

    def close(self) -> None:
        self._watch = False
        self._supervisor.close()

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
        if self._tracker.needs_gpus:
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
