"""The fields of a node's answer that are used here, and no more: nodes may run other releases."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from agent.formats.words import counted, size

_Count = Annotated[int, Meta(ge=0, le=2**62)]


class Resources(Struct):
    cpus_online: _Count | None
    mem_total_bytes: _Count | None = None
    cpus_free: _Count | None = None
    gpus_free: _Count | None = None


class Status(Struct):
    version: str
    node: Resources
    cgroup: str | None = None
    failed_sources: dict[str, str] = {}


class Hardware(Struct):
    sockets: _Count | None
    gpus: _Count | None
    cores: _Count | None = None
    threads: _Count | None = None


class Health(Struct):
    healthy: bool
    problems: list[str]


class Step(Struct):
    job: str
    step: str | None
    array_id: str | None = None
    uid: str | None = None
    user: str | None = None
    cpus: _Count | None = None
    cpu_scaling: _Count | None = None
    cpu_used_percent: float | None = None
    mem_allocated_bytes: _Count | None = None
    mem_scaling: _Count | None = None
    mem_used_bytes: _Count | None = None
    cpu_clamped: bool | None = None
    mem_clamped: bool | None = None
    oom_kills: _Count | None = None


# The records that each query prints.
ANSWERS: dict[str, Any] = {
    "status": tuple[Status],
    "topology": tuple[Hardware],
    "health": tuple[Health],
    "steps": list[Step],
}


def summaries(query: str, answers: dict[str, list[dict[str, Any]]]) -> dict[str, str]:
    """A one-line summary of each host's answer. Nodes that are alike get identical summaries."""
    read = {host: msgspec.convert(records, ANSWERS[query])[0] for host, records in answers.items()}
    if query == "topology":
        differ = len({(each.cores, each.threads) for each in read.values()}) > 1
        return {host: _hardware_summary(each, with_cpus=differ) for host, each in read.items()}
    if query == "status":
        return {host: _status_summary(each) for host, each in read.items()}
    return {host: _health_summary(each) for host, each in read.items()}


def _status_summary(status: Status) -> str:
    memory = f"{size(status.node.mem_total_bytes)} of memory"
    facts = [f"agent {status.version}", counted(status.node.cpus_online, "CPU"), memory]
    facts.append(f"cgroup {status.cgroup}" if status.cgroup else "no cgroups")
    failing = dict.fromkeys(source.partition(" ")[0] for source in sorted(status.failed_sources))
    return ", ".join(facts) + (f"; failing: {', '.join(failing)}" if failing else "")


def _hardware_summary(hardware: Hardware, *, with_cpus: bool) -> str:
    facts = [counted(hardware.sockets, "socket"), counted(hardware.gpus, "GPU")]
    if with_cpus:
        facts += [counted(hardware.cores, "core"), counted(hardware.threads, "thread")]
    return ", ".join(facts)


def _health_summary(health: Health) -> str:
    return "; ".join(health.problems) or ("healthy" if health.healthy else "unhealthy")
