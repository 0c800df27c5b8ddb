"""What the environment of a Slurm Prolog says for certain of the job's share of this node."""

import re
from collections.abc import Mapping

from agent.formats import hostlist
from agent.node import pci
from agent.node.root import Root
from agent.schedulers.declared.files import Declaration, parse_gpu_ids
from agent.schedulers.reported import label
from agent.schedulers.slurm.config_files import count_gpus, read_excerpts, settings_of

_RUN = re.compile(r"([0-9]{1,9})(?:\(x([0-9]{1,9})\))?")
_GPU_NAME = re.compile(r"(?:GPU|MIG)-[0-9A-Za-z/-]{1,60}|[0-9]{1,9}")
_IMPLY_ALLOC = frozenset(
    {"alloc", "contain", "deferbatch", "forcerequeueonfail", "runinjob", "x11"}
)


def declaration(env: Mapping[str, str], root: Root, *, cores: int, threads: int) -> Declaration:
    """What a Prolog declares, less doubtful figures. `cores`, `threads`: the node's, or 0."""
    runs = _cpu_counts(env.get("SLURM_JOB_CPUS_PER_NODE", ""))
    job_nodes = sum(nodes for _, nodes in runs)
    place = _place_in_job(env, root, job_nodes)
    cpus = _cpus_at(runs, place)
    uid = env.get("SLURM_JOB_UID", "")
    gpus, uuids = (None, ()) if place is None else _gpus(env)
    if gpus == () and _has_unmanaged_gpus(root, env.get("SLURMD_NODENAME", "")):
        gpus = None
    return Declaration(
        cpus=cpus if _counts_threads(cpus, cores, threads) else 0,
        uid=int(uid) if re.fullmatch(r"[0-9]{1,10}", uid) else None,
        gpus=gpus,
        gpu_uuids=uuids,
        account=label(env.get("SLURM_JOB_ACCOUNT")) or "",
        partition=label(env.get("SLURM_JOB_PARTITION")) or "",
        nodes=min(job_nodes, 2**32 - 1),
        scheduler="slurm",
        cgroup_name=label(env.get("SLURM_JOB_SLUID")) or "",
    )


def _cpu_counts(text: str) -> list[tuple[int, int]]:
    """The CPUs, and the number of nodes with that many, of each run in ``24(x2),12``."""
    runs = [_RUN.fullmatch(run) for run in text.split(",")]
    return [(int(run[1]), int(run[2] or 1)) for run in runs if run] if all(runs) else []


def _place_in_job(env: Mapping[str, str], root: Root, job_nodes: int) -> int | None:
    """This node's index among the job's nodes.

    Without `PrologFlags=Alloc`, a step's launch can run the Prolog. The list of nodes is then the
    step's, which can be shorter than the job's or in another order, and slurmd looks the GPUs up by
    the index in that list too. A job's own list is sorted, unless the nodes are ranked or dynamic.
    """
    listed = env.get("SLURM_JOB_NODELIST") or env.get("SLURM_NODELIST", "")  # 22.05 has only this
    try:
        hosts = hostlist.expand(listed)
        is_sorted = hosts == sorted(set(hosts), key=hostlist.node_order)
        is_jobs_list = len(hosts) == job_nodes and (is_sorted or _runs_at_allocation(root))
        return hosts.index(env.get("SLURMD_NODENAME", "")) if is_jobs_list else None
    except ValueError:
        return None


def _runs_at_allocation(root: Root) -> bool:
    flags = settings_of("slurm.conf", read_excerpts(root)).values.get("prologflags", "")
    return not _IMPLY_ALLOC.isdisjoint(flags.lower().split(","))


def _cpus_at(runs: list[tuple[int, int]], place: int | None) -> int:
    """The CPUs of the job's node at index `place`, or 0 if that is not known."""
    if place is None:
        return runs[0][0] if len(runs) == 1 else 0
    for cpus, nodes in runs:
        if place < nodes:
            return cpus
        place -= nodes
    return 0


def _counts_threads(cpus: int, cores: int, threads: int) -> bool:
    """Whether Slurm's count can only be of threads.

    It leaves threads out under `--hint=nomultithread` or `--threads-per-core`, and where the node's
    `CPUs` is set to its cores. The job holds those threads all the same, and nothing tells the
    Prolog which case it is in.
    """
    return cores > 0 and (cores == threads or cpus > max(cores, threads - cores))


def _has_unmanaged_gpus(root: Root, node: str) -> bool:
    """Whether the node has GPUs that are not GRES, which any job may use."""
    has_gpus = any(pci.has_driver(root, driver) for driver in ("nvidia", "amdgpu"))
    return has_gpus and count_gpus(root, node) == 0


def _gpus(env: Mapping[str, str]) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    """Their indexes, and their UUIDs if Slurm has one for each, as it does with AutoDetect."""
    try:
        indexes = parse_gpu_ids(env.get("SLURM_JOB_GPUS", ""))
    except ValueError:
        return None, ()
    visible = env.get("CUDA_VISIBLE_DEVICES", "")
    names = tuple(visible.split(","))
    # Before 25.11 only MIG instances have UUIDs, and a whole GPU beside them has its index.
    if len(names) == len(indexes) and all(map(_GPU_NAME.fullmatch, names)):
        return indexes, () if all(map(str.isdecimal, names)) else names
    return None if "MIG-" in visible else indexes, ()
