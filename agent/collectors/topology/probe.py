"""Takes the node's topology from the source that the config chooses, off the event loop."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from agent.collectors.topology.files import read_file
from agent.collectors.topology.hardware import Hardware, describe
from agent.collectors.topology.hwloc import read_hwloc
from agent.collectors.topology.numa import read_numa_nodes
from agent.collectors.topology.sysfs import is_virtual_function, read_sysfs
from agent.collectors.topology.xml import start_tags
from agent.config.settings import TopologySettings
from agent.errors import SourceError
from agent.node.root import Root
from agent.records import Topology
from agent.runtime.programs import output_of
from agent.runtime.sources import Sources
from agent.runtime.threads import ThreadPool

T = TypeVar("T")

_LSTOPO_NAMES = ("lstopo-no-graphics", "lstopo")
# All of the machine, whatever cpuset the agent is in, and every PCI device.
_LSTOPO_FLAGS = ("--whole-system", "--whole-io", "--of", "xml")
# Other backends run on each CPU in turn and load GPUs' libraries. Before hwloc 2.1, the part of
# the Linux one that reads PCI had a name of its own.
_LINUX_ONLY = "linux,linuxio,linuxpci,stop"
# By default, newer versions leave out GPUs' memory only on POWER. The sysfs reader always does.
_LSTOPO_ENV = {"HWLOC_COMPONENTS": _LINUX_ONLY, "HWLOC_KEEP_NVIDIA_GPU_NUMA_NODES": "0"}


class Probe:
    def __init__(self, root: Root, sources: Sources) -> None:
        self._root = root
        self._sources = sources
        self._program_pool = ThreadPool()
        self._reading_pool = ThreadPool()

    async def take(self, settings: TopologySettings, *, is_repeat: bool = False) -> Topology | None:
        """The topology now; None, with the source `topology` failed, if there is none.

        A repeat does not try again what has just failed, which could take another whole timeout.
        """
        has_failed = self._sources.failures.keys() if is_repeat else ()
        if "topology" not in has_failed:
            with self._sources.collect("topology"):
                return await self._take(settings, use_lstopo="lstopo" not in has_failed)
        return None

    async def _take(self, settings: TopologySettings, *, use_lstopo: bool) -> Topology:
        if settings.file:
            self._sources.report("pci", None)
            return await self._read(partial(read_file, settings.file, settings.gpus), settings)
        is_forced = settings.source == "hwloc"
        hardware = await self._ask_hwloc(settings) if use_lstopo or is_forced else None
        if hardware is None:
            hardware = await self._read(partial(read_sysfs, self._root), settings)
        self._sources.report("pci", hardware.pci_error)
        return describe(hardware, settings.gpus)

    async def _ask_hwloc(self, settings: TopologySettings) -> Hardware | None:
        """None if sysfs is to answer instead."""
        if settings.source == "hwloc":
            program = await self._find_lstopo(settings)
            return await self._lstopo(program or _LSTOPO_NAMES[0], settings)
        with self._sources.collect("lstopo", effect="reading sysfs instead"):
            wanted = settings.source == "auto" and self._root.is_real
            if wanted and (program := await self._find_lstopo(settings)):
                return await self._lstopo(program, settings)
        return None

    async def _find_lstopo(self, settings: TopologySettings) -> str | None:
        found = filter(None, map(shutil.which, _LSTOPO_NAMES))
        return settings.lstopo or await self._read(lambda: next(found, None), settings)

    async def _lstopo(self, program: str, settings: TopologySettings) -> Hardware:
        # Any HWLOC_ variable could point hwloc at another machine.
        env = {name: value for name, value in os.environ.items() if not name.startswith("HWLOC_")}
        other_root = () if self._root.is_real else ("--if", "fsroot", "--input", self._root.path)
        output = await output_of(
            [program, *other_root, *_LSTOPO_FLAGS],
            env=env | _LSTOPO_ENV,
            timeout=settings.timeout,
            pool=self._program_pool,
        )

        def parse() -> Hardware:
            try:
                hardware = read_hwloc(start_tags([output]), "hwloc")
            except ValueError as error:
                raise SourceError(f"the output of {program}: {error}") from None
            return _corrected(hardware, self._root)

        return await self._read(parse, settings)

    async def _read(self, reader: Callable[[], T], settings: TopologySettings) -> T:
        place = settings.file or self._root.full("sys")
        return await self._reading_pool.within(settings.timeout, place, reader)


def _corrected(hardware: Hardware, root: Root) -> Hardware:
    """Take from sysfs the two things that hwloc's XML does not tell.

    It does not mark a virtual function. And it lists all NUMA nodes that are near a CPU, but not
    which of them the CPU is in.
    """
    cpus = hardware.cpus
    with suppress(SourceError):
        if node_of := read_numa_nodes(root).node_of_each_cpu():
            cpus = tuple(cpu._replace(numa_node=node_of.get(cpu.number)) for cpu in cpus)
    physical = (device for device in hardware.pci if not is_virtual_function(root, device.address))
    return hardware._replace(cpus=cpus, pci=tuple(physical))
