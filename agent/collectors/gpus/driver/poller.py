"""Reads every GPU once, each on a thread of its own, so that one that hangs costs only itself."""

import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from importlib import import_module
from itertools import count

from msgspec.structs import replace

from agent.collectors.gpus.driver.processes import Places
from agent.collectors.gpus.driver.vendor import DriverError, Gpu, Vendor
from agent.collectors.gpus.messages import (
    MAX_PROCESSES,
    Device,
    Reading,
    Request,
    Trace,
    Xid,
    stale_after,
)
from agent.errors import message_of
from agent.formats.xids import is_hardware
from agent.node.root import Root

CONDITION_EVERY = 12  # readings, so once a minute by default


class GpuPoller:
    def __init__(
        self,
        request: Request,
        trace: Trace | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._request = request
        self._clock = clock
        self._vendors: list[Vendor] = []
        self._failures: list[DriverError] = []
        for name in request.addresses:
            try:
                vendor = import_module(f"{__package__}.{name}")
                self._vendors.append(vendor.open_gpus(request, trace))
            except DriverError as error:
                self._failures.append(error)
        self.gpus = [gpu for vendor in self._vendors for gpu in vendor.gpus]
        self._threads = ThreadPoolExecutor(max(1, len(self.gpus)))
        self._calls: dict[Gpu, Future[list[Device]]] = {}
        self._read_at: dict[Gpu, float] = {}
        self._numbers = count()
        self._places = Places(Root(request.root))

    def read(self) -> Reading:
        """A GPU that has hung is not asked again until it answers, and that answer is dropped."""
        with_condition, now = next(self._numbers) % CONDITION_EVERY == 0, self._clock()
        for vendor in self._vendors:
            vendor.prepare()
        asked = {
            gpu: self._threads.submit(gpu.read, now, with_condition=with_condition)
            for gpu in self.gpus
            if gpu not in self._calls or self._calls[gpu].done()
        }
        self._calls |= asked
        answered, _ = wait(asked.values(), self._request.timeout)
        devices: list[Device] = []
        for gpu in self.gpus:
            devices += self._answer(gpu, now) if asked.get(gpu) in answered else self._hung(gpu)
        devices += (gpu for vendor in self._vendors for gpu in vendor.unlisted())
        errors = (error for vendor in self._vendors for error in vendor.errors)
        return Reading(
            devices=self._places.with_cgroups(devices),
            errors=(*map(str, self._failures), *errors),
            problems=tuple(each.problem for each in self._failures if each.problem),
        )

    def next_interval(self) -> float:
        """AMD's figure is of one moment, so a steady beat could fall in step with a job's work."""
        is_sampled = "amd" in self._request.addresses
        return self._request.interval * (random.uniform(0.75, 1.25) if is_sampled else 1)

    def xids(self) -> list[Xid]:
        xids = [xid for vendor in self._vendors for xid in vendor.xids()]
        if any(is_hardware(xid.number) for xid in xids):
            self._numbers = count()  # the next reading asks whether the driver wants a reset
        return xids

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        for vendor in self._vendors:
            vendor.close()

    def _answer(self, gpu: Gpu, now: float) -> Iterator[Device]:
        seconds = now - self._read_at.pop(gpu, now)
        if error := self._calls[gpu].exception():
            bug = f"internal error after {gpu.call} ({message_of(repr(error))}); please report it"
            yield replace(gpu.known, error=bug)
            return
        self._read_at[gpu] = now
        if seconds > stale_after(self._request.interval):
            seconds = 0  # the driver's samples do not reach so far back
        for device in self._calls[gpu].result():
            if len(device.processes or ()) > MAX_PROCESSES:
                too_many = f"its processes are over the limit of {MAX_PROCESSES}"
                device = replace(device, processes=None, error=too_many)
            yield replace(device, seconds=round(seconds, 3))

    def _hung(self, gpu: Gpu) -> Iterator[Device]:
        self._read_at.pop(gpu, None)
        yield replace(gpu.known, error=f"{gpu.call} gave no answer in {self._request.timeout:g} s")
