"""Reads what a job asked for, and in what form, from the answer of `scontrol show job`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from agent.formats.slurm_syntax import parse_time, time_limit
from agent.formats.units import parse_count
from agent.records import Request
from agent.schedulers.reported import MAX_LABEL, ReportedAllocation
from agent.schedulers.slurm.answer_lines import bytes_of, line, only, positive
from agent.schedulers.slurm.config_files import partition_settings, settings_of
from agent.schedulers.slurm.scontrol import Job, jobs_listed

_DEFAULT_MIN_JOB_AGE = 300  # for how many seconds the controller remembers a job that has ended

_NAME = re.compile(r"JobName=(.*?)\r?\n(?: +(?:SLUID|HetJobIdSet)=.*?\n)* +UserId=", re.DOTALL)
_SUBMIT_TIME = line(r" +SubmitTime=(\S*)")
_TIMES = line(r" +(RunTime=.*)")
_SIZE = line(r" +(NumNodes=.*)")
_MINIMUMS = line(r" +(MinCPUsNode=.*)")
_SHARING = line(r" +(OverSubscribe=.*)")
_TASKS_PER_NODE = line(r" +Socks/Node=\S* NtasksPerN:B:S:C=([0-9]*)")
_MIN_NODES = line(r" +ReqTRES=\S*\bnode=([0-9]*)")
_CPUS_PER_GPU = line(r" +CpusPerTres=\S*gpu[:=]([0-9]*)")
_MEM_PER_GPU = line(r" +MemPerTres=\S*gpu[:=]([0-9]*)")
_GPU_REQUESTS = line(r" +TresPer(Job|Node|Socket|Task)=(\S*gpu\S*)")
_ONE_KIND_OF_GPU = re.compile(r"gres[/:]gpu(?::([0-9]*[A-Za-z][\w.-]{0,63}))?(?:[:=][0-9]+)?", re.A)


def with_request(job: Job, text: str, files: Mapping[str, str]) -> ReportedAllocation:
    """Add the request in `text` to what `job` reports. `files` are the excerpts of slurm.conf."""
    times, size, minimums, sharing = (
        _pairs(only(pattern, text)) for pattern in (_TIMES, _SIZE, _MINIMUMS, _SHARING)
    )
    partition = partition_settings(job.reported.partition or "", files)
    memory = {
        "cpu": bytes_of(minimums.get("MinMemoryCPU")),
        "node": bytes_of(minimums.get("MinMemoryNode")),
        "gpu": bytes_of(only(_MEM_PER_GPU, text)),
    }
    request = Request(
        cpus=_count(size.get("NumCPUs")),
        tasks=_count(size.get("NumTasks")),
        tasks_per_node=_count(only(_TASKS_PER_NODE, text)),
        min_nodes=_count(only(_MIN_NODES, text)),
        exclusive=_is_exclusive(sharing),
        mem_per_node_bytes=memory["node"],
        mem_per_gpu_bytes=memory["gpu"],
        mem_is_default=_is_default(memory, partition, files),
        cpus_per_gpu=_count(only(_CPUS_PER_GPU, text)),
        gpu_option=_gpu_option(text),
        min_time_seconds=parse_time(times.get("TimeMin", "")),
        max_time_seconds=parse_time(partition.get("maxtime", "")),
        restarts=job.standing.restarts,
    )
    name = _NAME.search(text)
    return replace(
        job.reported,
        name=name[1][:MAX_LABEL] if name else None,
        nodes=_count(size.get("NumNodes")),
        time_limit_seconds=time_limit(parse_time(times.get("TimeLimit", ""))),
        mem_per_cpu_bytes=memory["cpu"],
        cpus_per_task=_count(size.get("CPUs/Task")),
        request=request,
    )


def array_size(text: str, files: Mapping[str, str], now: float) -> int | None:
    """The tasks in the listing of an array, unless the controller may have forgotten some."""
    setting = settings_of("slurm.conf", files).values.get("minjobage")
    remembered = _count(setting) or _DEFAULT_MIN_JOB_AGE
    with suppress(ValueError, OverflowError):
        first = min(map(datetime.fromisoformat, _SUBMIT_TIME.findall(text)))
        return jobs_listed(text) if now - first.timestamp() < remembered else None
    return None


def _pairs(text: str | None) -> dict[str, str]:
    return dict(word.partition("=")[::2] for word in (text or "").split())


def _count(text: str | None) -> int | None:
    return positive(parse_count, text)


def _is_exclusive(sharing: Mapping[str, str]) -> bool | None:
    """Whether the job has whole nodes. Before 26.05, only `OverSubscribe` shows that."""
    if "Exclusive" in sharing:
        return sharing["Exclusive"] in ("NODE", "TOPO")
    return sharing["OverSubscribe"] in ("NO", "TOPO") if sharing else None


def _is_default(
    memory: Mapping[str, int | None], partition: Mapping[str, str], files: Mapping[str, str]
) -> bool | None:
    """Whether its memory is the default: the partition's, or else the cluster's."""
    cluster = settings_of("slurm.conf", files)
    for settings in (partition, cluster.values):
        defaults = {unit: bytes_of(settings.get(f"defmemper{unit}")) for unit in memory}
        if any(defaults.values()):
            return any(size and size == defaults[unit] for unit, size in memory.items())
    return None if cluster.error else False


def _gpu_option(text: str) -> str | None:
    """The `--gpus` option, if used. `--gres` and `--gpus-per-node` look alike, and clash."""
    if len(found := _GPU_REQUESTS.findall(text)) != 1:
        return None
    ((per, resources),) = found
    if per != "Job" or not (match := _ONE_KIND_OF_GPU.fullmatch(resources)):
        return None
    return f"--gpus={match[1]}:" if match[1] else "--gpus="
