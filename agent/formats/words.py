"""Human-readable formatting of counts, sizes, durations, times of day and names."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

UNKNOWN = "-"
CLAMPED = "* clamped to the bounds of scaling.min and scaling.max"
ONLY_YOUR_OWN = "only your own steps are shown"  # `cluster steps` matches this text on stderr
ONLY_YOUR_JOBS = "only your own jobs are shown"
NO_HUB = (
    "this agent knows only its own node; for the whole cluster, an administrator can run a hub "
    "and `node-agent hub join --login`"
)
BUSY_CPUS = 0.5  # from so many in use outside the jobs, a node is not idle
HARDWARE_ERROR = "expected no hardware error on GPU"  # begins the line of a GPU's past error
HARDWARE_NOUNS = {
    "sockets": "socket",
    "cores": "core",
    "threads": "thread",
    "numa_nodes": "NUMA node",
    "gpus": "GPU",
}
_POWER_METERS = {
    "cray": "Cray's, of the whole node",
    "acpi": "ACPI's, of the whole node",
    "rapl": "RAPL, which leaves out GPUs, fans and disks",
    "rapl+gpus": "RAPL with the GPUs' own, which leaves out fans and disks",
}


def counted(count: int | None, noun: str) -> str:
    """``1 socket``, ``2 sockets`` or ``unknown sockets``."""
    return f"{'unknown' if count is None else count} {noun}{'' if count == 1 else 's'}"


def number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.3f}".rstrip("0").rstrip(".")


def amount(value: float) -> str:
    """A number of busy CPUs: ``0.02``, ``1.5``, ``12``."""
    return f"{value:.{2 if value < 0.095 else 1 if value < 9.95 else 0}f}".removesuffix(".0")


def percent(value: float | None, clamped: bool | None = False) -> str:
    return UNKNOWN if value is None else f"{'*' if clamped else ''}{value:.0f}%"


def size(size_bytes: float | None) -> str:
    """As Slurm writes sizes: ``512M``, ``1.5G``."""
    if size_bytes is None:
        return UNKNOWN
    for unit in ("", "K", "M", "G", "T", "P"):  # noqa: B007
        if size_bytes < 1023.5:
            break
        size_bytes /= 1024
    return f"{size_bytes:.{1 if size_bytes < 99.95 else 0}f}".removesuffix(".0") + unit


def duration(seconds: float | None) -> str:
    """The two largest units: ``0.4s``, ``12m05s``, ``3d04h``."""
    if seconds is None:
        return UNKNOWN
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    minutes, rest = divmod(round(seconds), 60)
    hours, days = minutes // 60, minutes // 1440
    if days:
        return f"{days}d{hours % 24:02}h"
    return f"{hours}h{minutes % 60:02}m" if hours else f"{minutes}m{rest:02}s"


def hours(amount: float | None) -> str:
    """Of CPUs, of GPUs or of kilowatts: ``0.025``, ``8.0``, ``1,204``."""
    if amount is None:
        return UNKNOWN
    decimals = 0 if amount >= 100 or not amount else 1 if amount >= 1 else 3
    return f"{amount:,.{decimals}f}"


def time_of_day(when: float | None) -> str:
    """In local time: ``14:05`` today, and ``Dec 24 14:05`` otherwise."""
    if when is None:
        return UNKNOWN
    local = time.localtime(when)
    return time.strftime("%H:%M" if local[:3] == time.localtime()[:3] else "%b %d %H:%M", local)


def date_and_time(when: float) -> str:
    """In local time: ``2026-12-24 14:05``."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(min(when, 1e11)))


def zoned_time(when: float | None) -> str:
    """For what may be read anywhere, and on any day: ``2026-12-24 14:05 CET``."""
    if when is None:
        return UNKNOWN
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(min(when, 1e11)))


def step_name(record: Mapping[str, Any]) -> str:
    """A step's name as squeue prints it, ``12.batch`` or ``4_1.0``; or a job's, ``12``."""
    return ".".join(filter(None, (record["array_id"] or record["job"], record.get("step"))))


def memory_share(record: Mapping[str, Any]) -> str:
    """The share of the node's memory; unknown with no limit, when `mem_scaling` is a default."""
    has_limit = record["mem_allocated_bytes"] is not None
    return percent(record["mem_scaling"], record["mem_clamped"]) if has_limit else UNKNOWN


def needed_size(record: Mapping[str, Any]) -> str:
    """The needed memory, or if the cache cannot be told apart, an upper bound: ``<2G``."""
    needed, used = record.get("mem_needed_bytes"), record["mem_used_bytes"]
    return f"<{size(used)}" if needed is None and used else size(needed)


def outcome(job: Mapping[str, Any]) -> str | None:
    """How a job ended: ``TIMEOUT``, ``FAILED (exit 2)``, ``FAILED (signal 11)``."""
    state, code, signal = job["state"], job["exit_code"], job["exit_signal"]
    status = f"signal {signal}" if signal else None if code is None else f"exit {code}"
    if state == "FAILED" and (signal or code):
        return f"{state} ({status})"
    return state or status


def gpu_name(address: str | None, instance: int | None) -> str:
    """``0000:65:00.0``, or for an instance of that GPU, ``0000:65:00.0/3``."""
    return (address or UNKNOWN) + ("" if instance is None else f"/{instance}")


def gpus_named(gpus: Sequence[tuple[str | None, int | None]]) -> str:
    """By address and instance: ``GPUs 0000:17:00.0 and 0000:31:00.0``; or unnamed, ``2 GPUs``."""
    if not all(address for address, _ in gpus):
        return counted(len(gpus), "GPU")
    *others, last = (gpu_name(*gpu) for gpu in gpus)
    return f"GPUs {', '.join(others)} and {last}" if others else f"GPU {last}"


def idle_gpus(uses: Sequence[Mapping[str, Any]], *, has_ended: bool) -> Iterator[str]:
    """Those of one job, by name: ``GPU 0000:65:00.0 was never opened``."""
    for opened, state in ((False, "never opened"), (True, "held but idle")):
        idle = [use for use in uses if use["idle"] and use["opened"] is opened]
        if idle:
            verbs = ("was", "were") if has_ended or not opened else ("is", "are")
            names = gpus_named([(use["address"], use["instance"]) for use in idle])
            yield f"{names} {verbs[len(idle) > 1]} {state}"


def energy(joules: float) -> str:
    watt_hours = joules / 3600
    return f"{amount(watt_hours / 1000)} kWh" if watt_hours >= 999.5 else f"{amount(watt_hours)} Wh"


def carbon(grams: float) -> str:
    return f"{amount(grams / 1000)} kg" if grams >= 999.5 else f"{amount(grams)} g"


def power_meter(source: str) -> str:
    """A `power_source`, with what it covers."""
    return _POWER_METERS.get(source, source)


def rate(bytes_a_second: float) -> str:
    return f"{size(bytes_a_second)}/s"


def file_system(name: str, kind: str) -> str:
    return f"{name} ({'NFS' if kind == 'nfs' else kind.capitalize()})"


def ran_out_of_memory(step: str, kills: int) -> str:
    return f"{step} ran out of memory: {counted(kills, 'OOM kill')}"


def none_running(
    nouns: str, found: Sequence[str], sought: Sequence[str], busy_cpus: float | None
) -> str:
    """The message that explains an empty list of "jobs" or "steps"."""
    seen = f"{' and '.join(found)} found, with nothing running" if found else None
    if seen and busy_cpus is not None and busy_cpus < BUSY_CPUS:
        return f"No {nouns}: the node is idle ({seen})."
    sentences = [f"No {nouns}: {seen or 'no scheduler was found on this node'}."]
    if busy_cpus is not None and busy_cpus >= BUSY_CPUS:
        sentences.append(f"But {in_use_outside_jobs(busy_cpus)}.")
    if sought:
        sentences.append(f"The agent looked for {', '.join(sought)}.")
    return " ".join([*sentences, "`node-agent doctor` says where it looked."])


def whose_jobs(answer: Mapping[str, Any]) -> str:
    """For an answer that is filtered. The hub may let its viewer see some accounts' jobs too."""
    if accounts := answer.get("accounts"):
        return f"only your own jobs, and those of {', '.join(accounts)}, are shown"
    return ONLY_YOUR_JOBS


def in_use_outside_jobs(cpus: float) -> str:
    are = "CPU is" if amount(cpus) == "1" else "CPUs are"
    return f"{amount(cpus)} {are} in use outside any known job"
