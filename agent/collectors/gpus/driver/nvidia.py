"""NVIDIA's GPUs and their MIG instances, through NVML."""

import ctypes
from collections import Counter
from contextlib import suppress
from typing import Any

import pynvml
from msgspec.structs import replace

from agent.collectors.gpus.driver import nvml
from agent.collectors.gpus.driver.nvidia_bus import expected_gpus
from agent.collectors.gpus.driver.nvidia_busy import Gpm, Samples
from agent.collectors.gpus.driver.nvidia_health import condition_of, is_throttled
from agent.collectors.gpus.driver.nvml import Calls, FaultError, number, small_number
from agent.collectors.gpus.driver.vendor import DriverError
from agent.collectors.gpus.messages import Condition, Device, Process, Request, Trace, Xid
from agent.errors import printable
from agent.node import pci
from agent.node.root import Root

VENDOR = "nvidia"

_XID, _UNAVAILABLE = pynvml.nvmlEventTypeXidCriticalError, pynvml.nvmlEventTypeGpuUnavailableError
_MAX_EVENTS = 64  # at a time
_MAX_INSTANCES = 64
_OFF_THE_BUS = "that it has fallen off the bus"


class Nvidia:
    def __init__(self, request: Request, trace: Trace | None) -> None:
        root, on_bus = Root(request.root), request.addresses[VENDOR]
        count = _start(request, root, trace)
        self._call = Calls("", trace)
        self._events = self._call(pynvml.nvmlEventSetCreate)
        self._expected = [] if count == len(on_bus) else expected_gpus(root, on_bus)
        # NVML's order is the bus's, which names a GPU that cannot give its own address.
        listed = [gpu.address for gpu in self._expected] or on_bus
        addresses = listed if len(listed) == count else (None,) * count
        self.gpus = [_Gpu(root, *each, self._events, trace) for each in enumerate(addresses)]

    @property
    def errors(self) -> list[str]:
        denied = ", ".join(sorted({name for gpu in self.gpus for name in gpu.denied}))
        failing = ", ".join(sorted({name for gpu in self.gpus for name in gpu.failing}))
        errors = [f"NVML denies {denied} to the agent's user"] if denied else []
        return errors + ([f"NVML keeps giving an unknown error for {failing}"] if failing else [])

    def prepare(self) -> None:
        """NVML has nothing that its GPUs share."""

    def unlisted(self) -> list[Device]:
        if len(self.gpus) >= len(self._expected):
            return []
        listed = {gpu.known.address for gpu in self.gpus}
        return [gpu for gpu in self._expected if gpu.address not in listed]

    def xids(self) -> list[Xid]:
        gpus = {_pointer(gpu.handle): gpu.known for gpu in self.gpus if gpu.handle}
        found = []
        with suppress(FaultError):  # the next reading tells which GPU it is
            for _ in range(_MAX_EVENTS if self._events else 0):
                if (event := self._call(pynvml.nvmlEventSetWait_v2, self._events, 0)) is None:
                    break
                gpu = gpus.get(_pointer(event.device), Device())
                xid = event.eventData if event.eventType == _XID else None
                instance = small_number(event.gpuInstanceId) if gpu.is_divided else None
                found.append(Xid(gpu.address, gpu.uuid, xid, instance))
        return list(dict.fromkeys(found))

    def close(self) -> None:
        with suppress(FaultError):
            if self._events:
                self._call(pynvml.nvmlEventSetFree, self._events)
            self._call(pynvml.nvmlShutdown)


class _Gpu:
    def __init__(
        self, root: Root, index: int, address: str | None, events: Any, trace: Trace | None
    ) -> None:
        self.known = Device(vendor=VENDOR, address=address)
        self.handle: Any = None
        self.denied: tuple[str, ...] = ()
        self.failing: set[str] = set()  # the calls that keep giving an unknown error
        self._root = root
        self._index = index
        self._events = events
        self._trace = trace
        self._calling = self._call = Calls(address or str(index), trace)
        self._instances: dict[str, tuple[Calls, Gpm]] = {}  # by UUID
        self._millijoules: int | None = None
        self._condition = Condition()
        self._is_condition_due = True  # until it has been read with no error

    @property
    def call(self) -> str:
        return self._calling.last

    def read(self, now: float, *, with_condition: bool) -> list[Device]:
        call = self._call
        self.denied, self.failing = (), set()
        try:
            if self.handle is None and not self._open():
                return [self._unreadable(call.why_not())]
            answers, unknown_errors = call.answers, call.unknown_errors
            gpu, *instances = self._read(with_condition)
        except FaultError as fault:
            return [replace(self.known, condition=Condition(faults=(str(fault),)))]
        failing = call.end_reading()
        if call.answers == answers and call.unknown_errors > unknown_errors:
            return [self._unreadable("NVML gives only unknown errors for it")]
        if not gpu.error:
            self.denied, self.failing = tuple(call.denied), failing
        return [gpu, *instances]

    def _unreadable(self, why: str) -> Device:
        """NVML often answers for a GPU that is off the bus with an unknown error."""
        if self.known.address and pci.is_off_the_bus(self._root, self.known.address):
            return replace(self.known, condition=Condition(faults=(_OFF_THE_BUS,)))
        return replace(self.known, error=why)

    def _open(self) -> bool:
        call = self._call
        if (handle := call(pynvml.nvmlDeviceGetHandleByIndex, self._index)) is None:
            return False
        if (place := call(pynvml.nvmlDeviceGetPciInfo, handle)) is not None:
            call.gpu = f"{place.domain:04x}:{place.bus:02x}:{place.device:02x}.{place.busId[-1]}"
            self.known = replace(self.known, address=call.gpu)
        self.known = replace(
            self.known,
            uuid=_text(call(pynvml.nvmlDeviceGetUUID, handle)),
            model=_text(call(pynvml.nvmlDeviceGetName, handle)),
            minor=small_number(call(pynvml.nvmlDeviceGetMinorNumber, handle)),
        )
        if self._events:  # one type that the GPU lacks would void the whole call
            supported = call(pynvml.nvmlDeviceGetSupportedEventTypes, handle)
            types = _XID if supported is None else supported & (_XID | _UNAVAILABLE)
            call(pynvml.nvmlDeviceRegisterEvents, handle, types, self._events)
        self._gpm = Gpm(call, pynvml.nvmlGpmSampleGet, handle)
        self._samples = Samples(call, handle)
        self.handle = handle
        return True

    def _read(self, with_condition: bool) -> list[Device]:
        self._calling = call = self._call
        handle = self.handle
        if with_condition or self._is_condition_due:
            self._is_condition_due, unknown_errors = True, call.unknown_errors
            self._condition = condition_of(call, handle)
            self._is_condition_due = call.unknown_errors > unknown_errors
        mode, _pending = call(pynvml.nvmlDeviceGetMigMode, handle) or (None, None)
        milliwatts = small_number(call(pynvml.nvmlDeviceGetPowerUsage, handle))
        gpu = replace(
            _with_memory(self.known, call, handle),
            is_divided=self.known.is_divided if mode is None else bool(mode),
            power_watts=None if milliwatts is None else milliwatts / 1000,
            energy_joules=self._energy(),
            throttled=is_throttled(call, handle),
            condition=self._condition,
        )
        self.known = gpu.unread()
        return self._with_instances(gpu) if gpu.is_divided else [self._with_use(gpu)]

    def _energy(self) -> float | None:
        """Since the last reading. A counter that has gone backwards starts afresh."""
        now = number(self._call(pynvml.nvmlDeviceGetTotalEnergyConsumption, self.handle))
        before, self._millijoules = self._millijoules, now
        return None if before is None or now is None or now < before else (now - before) / 1000

    def _with_use(self, gpu: Device) -> Device:
        busy, sm = self._gpm.read()
        gpu = replace(
            gpu, busy_percent=self._samples.of_gpu() if busy is None else busy, sm_percent=sm
        )
        working = self._samples.of_processes(gpu.busy_percent)
        return _with_processes(gpu, self._call, self.handle, working)

    def _with_instances(self, gpu: Device) -> list[Device]:
        """Its handles are asked for each time, since a change of the instances spoils them."""
        call, instances = self._call, []
        slots = call(pynvml.nvmlDeviceGetMaxMigDeviceCount, self.handle) or 0
        for slot in range(min(slots, _MAX_INSTANCES)):
            handle = call(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, self.handle, slot)
            if handle is not None and (uuid := _text(call(pynvml.nvmlDeviceGetUUID, handle))):
                instances.append(self._instance(handle, uuid))
            elif call.code != pynvml.NVML_ERROR_NOT_FOUND:
                gpu = replace(gpu, error=call.why_not())
        # GPM measures a GPU instance, and not each of the compute instances within it.
        parts = Counter(each.instance for each in instances)
        return [gpu] + [
            each if parts[each.instance] == 1 else replace(each, busy_percent=None, sm_percent=None)
            for each in instances
        ]

    def _instance(self, handle: Any, uuid: str) -> Device:
        instance = small_number(self._call(pynvml.nvmlDeviceGetGpuInstanceId, handle))
        if uuid not in self._instances:
            call = Calls(f"{self._call.gpu}/{instance}", self._trace)
            gpm = Gpm(call, pynvml.nvmlGpmMigSampleGet, self.handle, instance)
            self._instances[uuid] = call, gpm
        call, gpm = self._instances[uuid]
        self._calling = call
        busy, sm = (None, None) if instance is None else gpm.read()
        device = Device(
            vendor=VENDOR,
            address=self.known.address,
            uuid=uuid,
            instance=instance or 0,
            model=_text(call(pynvml.nvmlDeviceGetName, handle)),
            busy_percent=busy,
            sm_percent=sm,
        )
        device = _with_processes(_with_memory(device, call, handle), call, handle, None)
        self._calling = self._call
        return device


def _start(request: Request, root: Root, trace: Trace | None) -> int:
    """One GPU that is off the bus can keep NVML from starting at all."""
    try:
        return nvml.start(request.nvml_library, trace)
    except DriverError as error:
        for address in request.addresses[VENDOR]:
            if pci.is_bound_to(root, address, VENDOR) and pci.is_off_the_bus(root, address):
                error.problem = f"expected GPU {address} to work, found {_OFF_THE_BUS}"
        raise


def _with_memory(device: Device, call: Calls, handle: Any) -> Device:
    """Version 1 of the call would count the driver's own reserve as used."""
    if (memory := call(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)) is None:
        return device
    return replace(device, mem_used_bytes=number(memory.used), mem_total_bytes=number(memory.total))


def _with_processes(
    device: Device, call: Calls, handle: Any, working: dict[int, float | None] | None
) -> Device:
    """The lists are of version 2, since some 535 drivers gave version 3 another layout."""
    compute = call(pynvml.nvmlDeviceGetComputeRunningProcesses_v2, handle)
    if compute is None:
        return replace(device, error=call.why_not() if call.last in call.denied else None)
    graphics = call(pynvml.nvmlDeviceGetGraphicsRunningProcesses_v2, handle) or ()
    clients = call(pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v2, handle) or ()
    # A process with no sample was idle, unless the GPU was busy and has no sample of any.
    is_told = working is not None and (bool(working) or device.busy_percent == 0)
    busy = dict(working or {}) | {client.pid: None for client in clients}  # their server works
    processes = {pid: Process(pid, 0, percent, has_left=True) for pid, percent in busy.items()}
    for each in (*graphics, *compute, *clients):  # a process in several lists counts once
        percent = busy.get(each.pid, 0.0 if is_told else None)
        processes[each.pid] = Process(each.pid, number(each.usedGpuMemory), percent)
    return replace(device, processes=tuple(processes.values()))


def _text(text: str | None) -> str | None:
    return printable(text) if text else None


def _pointer(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


open_gpus = Nvidia
