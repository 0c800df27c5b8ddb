"""Every setting, with its default. config/agent.yaml describes them to users.

A value is annotated with the function that reads it from its text.
"""

import os
import re
from collections.abc import Callable
from typing import Annotated

from msgspec import Struct

from agent import paths
from agent.advice.rules import AdviceSettings
from agent.errors import quoted
from agent.formats import hostlist
from agent.formats.cron import parse_cron
from agent.formats.service_level import parse_service_level
from agent.formats.units import (
    parse_address,
    parse_carbon_factor,
    parse_count,
    parse_duration,
    parse_percent,
    parse_positive,
    parse_retention,
    parse_size,
    parse_switch,
    parse_text,
    parse_url,
)
from agent.scaling import Bounds


def _switch_or_auto(text: str) -> bool | str:
    try:
        return "auto" if text.lower() == "auto" else parse_switch(text)
    except ValueError:
        raise ValueError(f"expected auto, true or false, found {quoted(text)}") from None


def _one_of(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in words:
            raise ValueError(f"expected one of {', '.join(words)}, found {quoted(text)}")
        return text.lower()

    return parse


def _buffer(text: str) -> int:
    if not 1 <= (mebibytes := parse_size(text)) <= 4096:
        raise ValueError(
            f"expected a size from 1M to 4G, found {quoted(text)} (a bare number is MiB)"
        )
    return mebibytes


def parse_history_size(text: str) -> int:
    if (mebibytes := parse_size(text)) == 0:
        raise ValueError("expected a size of 1M or more; for no file, set history.on_disk: false")
    if mebibytes < 32 and not text[-1].isalpha():
        raise ValueError(f"{quoted(text)} could be MiB or GiB; write it as {text}M or {text}G")
    return mebibytes


def _cpu_budget(text: str) -> float:
    if not 0.01 <= (percent := parse_percent(text)) <= 100:
        raise ValueError(f"expected a percentage from 0.01 to 100, found {quoted(text)}")
    return percent


def _socket_path(text: str) -> str:
    if len(os.fsencode(parse_text(text))) > paths.MAX_SOCKET_BYTES:
        raise ValueError(f"a socket's path has at most {paths.MAX_SOCKET_BYTES} bytes")
    return text


def _address(text: str) -> str:
    parse_address(text)
    return text


def _cron(text: str) -> str:
    parse_cron(text)
    return text


def _service_level(text: str) -> str:
    parse_service_level(text)
    return text.lower()


def _pci_id(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{4}(:[0-9a-f]{4})?", text.lower()):
        raise ValueError(f"expected a PCI id such as 10de:2330 or 10de, found {quoted(text)}")
    return text.lower()


def _hostlist(text: str) -> str:
    if re.search(r"[^\w.,\[\] -]", text, re.ASCII) or not hostlist.count(parse_text(text)):
        raise ValueError(f"expected a hostlist such as gpu[01-16], found {quoted(text)}")
    return text.lower()


def _gpu_in_order(text: str) -> str:
    if text.lower() in ("pci", "minor"):
        return text.lower()
    # nvidia-smi prints a domain of eight digits, and the kernel one of four.
    if address := re.fullmatch(
        r"0*([0-9a-f]{4,8}(?::[0-9a-f]{2}){2}\.[0-7](/[0-9]+)?)", text.lower()
    ):
        return address[1]
    if not re.fullmatch(
        r"(GPU|MIG)-[0-9a-z-]{1,64}|/dev/(nvidia|dri/renderD)[0-9]+", text, re.IGNORECASE
    ):
        expected = "pci, minor, or a GPU's PCI address, UUID or device file"
        raise ValueError(f"expected {expected}, found {quoted(text)}")
    return text


def _cgroup_pattern(text: str) -> str:
    literal = re.sub(r"\{(job|step|uid)\}", "", parse_text(text))
    if "{" in literal or "}" in literal:
        raise ValueError(f"only {{job}}, {{step}} and {{uid}} may be in braces: {quoted(text)}")
    if text.count("{job}") != 1 or text.count("{step}") > 1 or text.count("{uid}") > 1:
        raise ValueError(f"expected {{job}} once, and no name twice, found {quoted(text)}")
    if "{step}" in text and "/" not in text[text.index("{job}") : text.index("{step}")]:
        raise ValueError(f"expected {{step}} in a directory below {{job}}, found {quoted(text)}")
    if {"", ".", ".."} & set(text.strip("/").split("/")):
        raise ValueError(f"expected a path below the cgroup mount, found {quoted(text)}")
    if any(part.count("*") + part.count("{") > 3 for part in text.split("/")):
        raise ValueError(f"expected at most three wildcards in a name, found {quoted(text)}")
    return text.strip("/")


Text = Annotated[str, parse_text]
OptionalText = Annotated[str | None, parse_text]
Switch = Annotated[bool, parse_switch]
Count = Annotated[int, parse_count]
Positive = Annotated[int, parse_positive]
Seconds = Annotated[float, parse_duration]
Retention = Annotated[float, parse_retention]
Hostlists = tuple[Annotated[str, _hostlist], ...]
PciIds = tuple[Annotated[str, _pci_id], ...]


class Section(Struct, frozen=True, kw_only=True):
    """A mapping of the config file."""


class ScalingSettings(Section, frozen=True):
    min: Count = Bounds.min
    max: Count = Bounds.max
    max_steps_per_node: Positive = Bounds.max_steps_per_node

    def __post_init__(self) -> None:
        if self.min > self.max:
            raise ValueError(f"scaling.min ({self.min}) is above scaling.max ({self.max})")

    def bounds(self) -> Bounds:
        return Bounds(self.min, self.max, self.max_steps_per_node)


class StepSettings(Section, frozen=True):
    cgroup_mount: Text = "/sys/fs/cgroup"
    patterns: tuple[Annotated[str, _cgroup_pattern], ...] = ()
    keep_ended: Count = 1000
    declared_expire: Retention = 30 * 86400.0


class OptionalScheduler(Section, frozen=True):
    enabled: Switch = False


class SchedulerSettings(Section, frozen=True):
    kubernetes: OptionalScheduler = OptionalScheduler()

    def enabled(self) -> list[str]:
        return [name for name in self.__struct_fields__ if getattr(self, name).enabled]


class ControllerSettings(Section, frozen=True):
    enabled: Annotated[bool | str, _switch_or_auto] = "auto"
    scontrol: Text = "scontrol"
    node_name: OptionalText = None
    calls_per_minute: Positive = 60
    timeout: Seconds = 10.0


class GpuSettings(Section, frozen=True):
    include: PciIds = ()
    exclude: PciIds = ()


class TopologySettings(Section, frozen=True):
    source: Annotated[str, _one_of("auto", "hwloc", "sysfs")] = "auto"
    file: OptionalText = None
    interval: Seconds = 300.0
    cron: Annotated[str | None, _cron] = None
    lstopo: OptionalText = None
    timeout: Seconds = 30.0
    switches: OptionalText = None
    node_name: OptionalText = None
    gpus: GpuSettings = GpuSettings()

    def __post_init__(self) -> None:
        if self.file and self.source != "auto":
            raise ValueError(f"topology.file cannot go with topology.source: {self.source}")


class Expectations(Section, frozen=True):
    sockets: Annotated[int | None, parse_positive] = None
    cores: Annotated[int | None, parse_positive] = None
    threads: Annotated[int | None, parse_positive] = None
    numa_nodes: Annotated[int | None, parse_positive] = None
    gpus: Annotated[int | None, parse_count] = None
    gpu_pci_id: PciIds = ()
    min_memory: Annotated[int | None, parse_size] = None


class GpuUseSettings(Section, frozen=True):
    enabled: Switch = True
    interval: Seconds = 5.0
    timeout: Seconds = 10.0
    nvml_library: OptionalText = None
    order: tuple[Annotated[str, _gpu_in_order], ...] = ()

    def __post_init__(self) -> None:
        if len(self.order) > 1 and {"pci", "minor"} & set(self.order):
            raise ValueError("gpus.order is pci, or minor, or a list of GPUs, but not a mixture")
        if len({name.lower() for name in self.order}) < len(self.order):
            raise ValueError("gpus.order has a GPU twice")


class ProcessSettings(Section, frozen=True):
    enabled: Switch = True
    interval: Annotated[float | None, parse_duration] = None
    max_cpu_percent: Annotated[float, _cpu_budget] = 0.5


class EnergySettings(Section, frozen=True):
    carbon_grams_per_kwh: Annotated[float | None, parse_carbon_factor] = None


class OutputSettings(Section, frozen=True):
    file: OptionalText = None
    step_samples_every: Count = 1
    job_samples_every: Annotated[int | None, parse_count] = None
    journal_lines: Count = 8000
    buffer: Annotated[int, _buffer] = 16


class HistorySettings(Section, frozen=True):
    file: OptionalText = None
    on_disk: Switch = True
    keep: Retention = 30 * 86400.0
    max_size: Annotated[int, parse_history_size] = 256


class HubSettings(Section, frozen=True):
    url: tuple[Annotated[str, parse_url], ...] = ()
    certificate: OptionalText = None
    secret_file: Text = paths.HUB_SECRET
    login: Switch = False
    interval: Seconds = 180.0

    def __post_init__(self) -> None:
        if self.login and not self.url:
            raise ValueError("hub.login needs hub.url")


class SocketSettings(Section, frozen=True):
    path: Annotated[str, _socket_path] = paths.SOCKET
    group: OptionalText = None


class MetricsSettings(Section, frozen=True):
    listen: Annotated[str | None, _address] = None
    steps: Switch = True


class LsfSettings(Section, frozen=True):
    file: OptionalText = None
    checkpoint: Text = "/var/lib/node-agent/lsf.json"
    interval: Seconds = 5.0
    timeout: Seconds = 30.0
    keep_gaps: Retention = 30 * 86400.0
    this_host_only: Switch = False
    host: OptionalText = None
    site: OptionalText = None
    machine: OptionalText = None
    scale_host_factor: Switch = False
    service_level: Annotated[str | None, _service_level] = None


class Config(Section, frozen=True):
    root: Text = "/"
    host: OptionalText = None
    cluster: OptionalText = None
    interval: Seconds = 30.0
    align: Switch = False
    scaling: ScalingSettings = ScalingSettings()
    steps: StepSettings = StepSettings()
    schedulers: SchedulerSettings = SchedulerSettings()
    controller: ControllerSettings = ControllerSettings()
    topology: TopologySettings = TopologySettings()
    expect: Expectations = Expectations()
    gpus: GpuUseSettings = GpuUseSettings()
    processes: ProcessSettings = ProcessSettings()
    energy: EnergySettings = EnergySettings()
    output: OutputSettings = OutputSettings()
    history: HistorySettings = HistorySettings()
    hub: HubSettings = HubSettings()
    socket: SocketSettings = SocketSettings()
    metrics: MetricsSettings = MetricsSettings()
    lsf: LsfSettings = LsfSettings()
    advice: AdviceSettings = AdviceSettings()
