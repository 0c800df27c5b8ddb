"""AMD's GPUs and their partitions, from the files of amdgpu and KFD."""

import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from agent.collectors.gpus.driver import kfd
from agent.collectors.gpus.driver.kfd import parse_number
from agent.collectors.gpus.messages import Call, Condition, Device, Process, Request, Trace, Xid
from agent.errors import MissingError, SourceError, printable
from agent.formats.words import counted
from agent.node.pci import PCI_DEVICES
from agent.node.root import Root

T = TypeVar("T")

VENDOR = "amd"

# Where `gpu_metrics` has its 64 bits of energy, by its version. Later ones have no fixed place.
_ENERGY_AT = {(1, minor): 24 for minor in (1, 2, 3, 4, 7, 8)} | {(1, 5): 88, (1, 6): 16}
_JOULES_A_UNIT = 2**-16
_NO_PROCESSES = "no GPU use is known by job without it: the unit needs DeviceAllow=char-drm rw"
# A GPU that another driver has, such as vfio-pci, has neither. An MI300A may lack the second.
_AMDGPU_FILES = {"mem_info_gtt_total", "mem_info_vram_total"}
_TWO_DIE_IDS = ("0x7408", "0x740c")  # MI250X and MI250
# The file of a block's error counts has its second name where ACA counts them, as on an MI300.
_RAS_FILE = re.compile(r"(.+)_err_count|aca_(.+)")


class ErrorCounts(NamedTuple):
    corrected: int
    uncorrected: int
    deferred: int  # bad data that nothing has read; the driver retires its page


class Amd:
    def __init__(self, request: Request, trace: Trace | None) -> None:
        self.errors: list[str] = []
        self._root = root = Root(request.root)
        self._addresses = request.addresses[VENDOR]
        self._trace = trace
        self._nodes: list[kfd.Node] = []
        ours = (each for each in self._addresses if _AMDGPU_FILES & set(_names(root, each)))
        dies = _other_dies(root, self._addresses)
        self.gpus = [_Gpu(root, address, dies, trace) for address in ours]

    def prepare(self) -> None:
        read = partial(_traced, self._trace, "")
        self.errors, processes = [], None
        try:
            self._nodes = self._nodes or read(
                f"{kfd.KFD}/topology", lambda: kfd.read_nodes(self._root, self._addresses)
            )
            ids = [node.gpu_id for node in self._nodes if node.gpu_id]
            processes = read(f"{kfd.KFD}/proc", lambda: kfd.read_processes(self._root, ids))
        except SourceError as error:
            self.errors.append(f"{error}; {_NO_PROCESSES}")
        for gpu in self.gpus:
            gpu.nodes = {
                node: tuple(processes[node.gpu_id])
                if processes is not None and node.gpu_id
                else None
                for node in self._nodes
                if node.address == gpu.known.address
            }

    def unlisted(self) -> list[Device]:
        """The driver lets go of a GPU that it cannot start."""
        return []

    def xids(self) -> list[Xid]:
        """AMD's errors are counters, which are part of a reading."""
        return []

    def close(self) -> None:
        """No file stays open."""


class _Gpu:
    def __init__(
        self, root: Root, address: str, dies: dict[str, str | None], trace: Trace | None
    ) -> None:
        self.known = Device(
            vendor=VENDOR, address=address, is_die=address in dies, other_die=dies.get(address)
        )
        self.nodes: dict[kfd.Node, tuple[Process, ...] | None] = {}
        self.call = ""
        self._root = root
        self._address = address
        self._directory = f"{PCI_DEVICES}/{address}"
        self._trace = trace
        self._error: str | None = None
        self._last: tuple[float, float | None] | None = None  # the time, and the energy so far
        self._condition = Condition()
        self._counts: dict[str, ErrorCounts] = {}  # by block
        self._vram_bytes: int | None = None

    def read(self, now: float, *, with_condition: bool) -> list[Device]:
        self._error = None
        if not (files := _names(self._root, self._address)):
            return [replace(self.known, condition=Condition(faults=("that it has left the bus",)))]
        # Most of the files would wake a GPU that sleeps, and wait for its firmware.
        is_asleep = self._file("power/runtime_status", str.strip) == "suspended"
        if self._vram_bytes is None:
            self._identify(files)
        # An MI300A has no VRAM, and reading how much of that it uses can crash the kernel.
        used = self._file("mem_info_vram_used", parse_number) if self._vram_bytes else None
        gpu = replace(self.known, mem_used_bytes=used)
        if is_asleep:
            gpu, self._last = replace(gpu, busy_percent=0.0), None
        else:
            gpu = self._awake(gpu, now, with_condition)
        return self._with_nodes(replace(gpu, condition=self._condition, error=self._error))

    def _identify(self, files: Sequence[str]) -> None:
        total = "mem_info_vram_total"
        self._vram_bytes = self._file(total, parse_number) if total in files else 0
        self.known = replace(
            self.known,
            uuid=self._file("unique_id", _parse_name),
            model=self._file("product_name", _parse_name),
            mem_total_bytes=self._vram_bytes or None,
        )

    def _awake(self, gpu: Device, now: float, with_condition: bool) -> Device:
        if with_condition:
            self._condition = self._ras_counts()
        busy, watts = self._file("gpu_busy_percent", parse_number, is_vital=True), self._power()
        return replace(
            gpu,
            busy_percent=None if busy is None or busy > 100 else float(busy),
            power_watts=watts,
            energy_joules=self._energy(watts, now),
        )

    def _with_nodes(self, gpu: Device) -> list[Device]:
        """The files of the PCI device cover all of its partitions, and so say nothing of one."""
        if any(node.partition for node in self.nodes):
            part = partial(Device, vendor=VENDOR, address=gpu.address, uuid=gpu.uuid)
            return [replace(gpu, is_divided=True)] + [
                part(instance=node.partition, minor=node.minor, processes=processes)
                for node, processes in self.nodes.items()
            ]
        for node, processes in self.nodes.items():
            total = node.mem_bytes if self._vram_bytes == 0 else gpu.mem_total_bytes
            gpu = replace(gpu, minor=node.minor, mem_total_bytes=total, processes=processes)
        return [gpu]

    def _power(self) -> float | None:
        """The second die of an MI250 gives 0 or an error, since the first reports for both."""
        for hwmon in _names(self._root, f"{self._address}/hwmon"):
            for name in ("power1_average", "power1_input"):
                if microwatts := self._file(f"hwmon/{hwmon}/{name}", parse_number):
                    return microwatts / 1e6
        return None

    def _energy(self, watts: float | None, now: float) -> float | None:
        """From the power, where the counter is missing or has wrapped, as an MI100's often does."""
        path = f"{self._directory}/gpu_metrics"
        joules = self._tried(path, lambda: parse_energy(self._root.content(path, head=True)))
        last, self._last = self._last, (now, joules)
        if last is None:
            return None
        then, before = last
        if before is not None and joules is not None and joules >= before:
            return joules - before
        return None if watts is None else watts * (now - then)

    def _ras_counts(self) -> Condition:
        """A block that cannot be read just now keeps its last counts."""
        for name in _names(self._root, f"{self._address}/ras"):
            block = _RAS_FILE.fullmatch(name)
            if block and (counts := self._file(f"ras/{name}", parse_ras)):
                self._counts[block[1] or block[2]] = counts
        if not self._counts:
            return Condition()
        total = ErrorCounts(*map(sum, zip(*self._counts.values(), strict=True)))
        deferred = f"has had {counted(total.deferred, 'deferred error')}"
        return Condition(
            notes=(deferred,) if total.deferred else (),
            ecc_corrected=total.corrected,
            ecc_uncorrected=total.uncorrected,
            uncorrected_by_block={name: each.uncorrected for name, each in self._counts.items()},
        )

    def _file(self, name: str, parse: Callable[[str], T], *, is_vital: bool = False) -> T | None:
        path = f"{self._directory}/{name}"
        return self._tried(path, lambda: self._root.read(path, parse, head=True), is_vital)

    def _tried(self, path: str, read: Callable[[], T], is_vital: bool = False) -> T | None:
        self.call = path.removeprefix(f"{self._directory}/")
        try:
            return _traced(self._trace, self._address, self.call, read)
        except SourceError as error:
            if is_vital and not isinstance(error, MissingError):
                self._error = str(error)
            return None


def parse_energy(metrics: bytes) -> float | None:
    """The joules of `gpu_metrics`, which starts with 16 bits of size and two bytes of version."""
    at = _ENERGY_AT.get((metrics[2], metrics[3])) if len(metrics) >= 4 else None
    if at is None or len(metrics) < at + 8:
        return None
    units = int.from_bytes(metrics[at : at + 8], "little")
    return units * _JOULES_A_UNIT if 0 < units < 2**64 - 1 else None


def parse_ras(text: str) -> ErrorCounts | None:
    """None if the file holds a sentence in place of the counts."""
    counts = dict(re.findall(r"^([cud]e): ([0-9]{1,12})\b", text, re.MULTILINE))
    if not {"ce", "ue"} <= counts.keys():
        return None
    return ErrorCounts(int(counts["ce"]), int(counts["ue"]), int(counts.get("de", 0)))


def _other_dies(root: Root, addresses: Sequence[str]) -> dict[str, str | None]:
    """For each die of an MI250, the other on its card, which is its neighbor on the bus."""
    ids = {each: root.if_readable(f"{PCI_DEVICES}/{each}/device", str.strip) for each in addresses}
    dies = [address for address in addresses if ids[address] in _TWO_DIE_IDS]
    if len(dies) % 2:
        return dict.fromkeys(dies)
    return {address: dies[place ^ 1] for place, address in enumerate(dies)}


def _parse_name(text: str) -> str | None:
    return printable(text.strip()[:200]) or None


def _names(root: Root, below_pci: str) -> list[str]:
    try:
        return root.names(f"{PCI_DEVICES}/{below_pci}")
    except SourceError:
        return []


def _traced(trace: Trace | None, gpu: str, name: str, read: Callable[[], T]) -> T:
    began, result = time.monotonic(), "ok"
    try:
        value = read()
        result = f"ok: {value}" if isinstance(value, int | float | str | tuple) else result
        return value
    except SourceError as error:
        result = str(error).rpartition(": ")[2]
        raise
    finally:
        if trace:
            trace(Call(gpu, name, result, time.monotonic() - began))


open_gpus = Amd
