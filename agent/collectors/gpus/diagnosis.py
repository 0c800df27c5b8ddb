"""What `doctor` says of the GPUs. What blocks a reading is the failure of the source `gpus`."""

from collections.abc import Container, Iterator

from agent.collectors.gpus.snapshot import VENDORS, GpusSnapshot
from agent.collectors.interface import NodeFacts
from agent.formats.words import counted
from agent.jobs.snapshot import JobsSnapshot
from agent.records import Finding

_USE = "the GPUs' use and health"
_NOT_READ = {
    "disabled": ("they are not read", "set gpus.enabled", "gpus: {enabled: true}"),
    "paused": ("their reading is paused", "node-agent gpus --resume", None),
}


def examine_gpus(
    gpus: GpusSnapshot, node: NodeFacts, jobs: JobsSnapshot, failures: Container[str]
) -> Iterator[Finding]:
    yield from _allocations(node, jobs)
    yield from _reading(gpus, failures)
    yield from _order(gpus, failures)


def _allocations(node: NodeFacts, jobs: JobsSnapshot) -> Iterator[Finding]:
    unknown = sum(job.gpu_ids is None for job in jobs.allocations or ())
    has_slurm = any(job.scheduler == "slurm" for job in jobs.job_samples)
    if unknown and node.topology and node.topology.gpus:
        yield Finding(
            "gpus",
            "note",
            f"those of {counted(unknown, 'job')} are unknown",
            "gpus, unused GPUs, the node's allocated and free GPUs, and so `cluster fit --gpus`",
            "a Prolog that runs `node-agent declare --gpus`, or Slurm's controller.enabled",
            "controller: {enabled: true}" if has_slurm else None,
        )


def _reading(gpus: GpusSnapshot, failures: Container[str]) -> Iterator[Finding]:
    read = sum(gpu.instance is None and gpu.healthy is not None for gpu in gpus.samples)
    if gpus.mode in _NOT_READ:
        found, fix, setting = _NOT_READ[gpus.mode]
        yield Finding("gpu_use", "note", found, _USE, fix, setting)
    elif gpus.mode == "unsupported" and any(gpu.vendor in VENDORS for gpu in gpus.samples):
        fix = "set gpus.nvml_library to its path"
        yield Finding("gpu_use", "note", "NVML is not used under another root than /", _USE, fix)
    elif gpus.mode == "unsupported":
        yield Finding("gpu_use", "note", "only NVIDIA's and AMD's GPUs can be read", _USE)
    elif gpus.mode != "none" and "gpus" not in failures:
        how = "replayed from the snapshot" if gpus.mode == "replayed" else "read"
        physical = sum(gpu.instance is None for gpu in gpus.samples)
        found = f"{read} of {counted(physical, 'GPU')} {how}"
        if read < physical:
            found += "; the others have another driver, or are hidden by this shell's cgroup"
        yield Finding("gpu_use", "ok" if read == physical else "note", found)
    for problem in gpus.problems:
        if problem.startswith("expected"):
            yield Finding("gpu_health", "gap", problem, "jobs on that GPU may fail")
    for gpu in gpus.inventory.devices:
        for note in gpu.condition.notes:
            yield Finding("gpu_health", "note", f"GPU {gpu.id} {note}")


def _order(gpus: GpusSnapshot, failures: Container[str]) -> Iterator[Finding]:
    inventory = gpus.inventory
    if inventory.devices and inventory.order is None and "gpu_order" not in failures:
        yield Finding(
            "gpu_order",
            "note",
            "it is not known which GPU each of the scheduler's indexes stands for",
            "unless the Prolog has UUIDs, the name and the energy of an unused GPU",
            "set gpus.order to the files of gres.conf; or under AutoDetect=nvml or rsmi, to pci",
            "gpus: {order: pci}",
        )
