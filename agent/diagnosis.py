"""What the agent can see of a node, and for each gap, what it costs and what to change."""

import re
from collections.abc import Iterator

from agent.daemon.sampler import Sampler
from agent.errors import SourceError, printable
from agent.formats.words import counted, size
from agent.node.root import Root
from agent.records import Finding
from agent.steps.cgroup_files import parse_number
from agent.steps.layouts import BUILT_IN
from agent.steps.model import Step
from agent.steps.mounts import UNIFIED, version_of

_CGROUP_CONF = "etc/slurm/cgroup.conf"
_SLURM_CONF = "etc/slurm/slurm.conf"
_SLURMD = "system.slice/slurmd.service"
_WATCHES = "proc/sys/fs/inotify/max_user_watches"
_CONTROLLER = "or controller: {enabled: true} in agent.yaml"
_FIXES = {"controller": "controller.scontrol, controller.node_name or controller.timeout"}
_FEWEST_WATCHES = 8192


def examine(sampler: Sampler) -> Iterator[Finding]:
    """The findings on a root that has just been sampled."""
    steps = [step for step in sampler.tracker.steps() if step.cgroup]
    yield _node(sampler)
    yield _cgroups(sampler)
    yield _scheduler(sampler)
    if steps:
        yield from _accounting(steps, has_v1=version_of(sampler.tracker.finder.mounts) != "v2")
    if "slurm" in sampler.tracker.finder.homes():
        slurms = [step for step in steps if step.job.scheduler == "slurm"]
        yield _cores(sampler, slurms)
        yield _memory(sampler, slurms)
    if sampler.topology and sampler.topology.gpus and (unknown := _without_gpu_ids(sampler)):
        costs = "gpus, the node's allocated and free GPUs, and so `cluster fit --gpus`"
        fix = f"a Prolog that runs `node-agent declare --gpus`, {_CONTROLLER}"
        yield Finding("gpus", "note", f"those of {counted(unknown, 'job')} are unknown", costs, fix)
    yield _processes(sampler.root, steps)
    yield _topology(sampler)
    yield _inotify(sampler.root)
    for source, error in sampler.sources.failures.items():
        if source not in ("cpus_online", "meminfo", "cgroups", "topology", "lstopo"):
            yield Finding(source, "gap", error, "the figures of this source", _FIXES.get(source))


def _node(sampler: Sampler) -> Finding:
    failures, node = sampler.sources.failures, sampler.snapshot.node
    if errors := [failures[source] for source in ("cpus_online", "meminfo") if source in failures]:
        fix = "mount /proc and /sys whole: no ProcSubset= in the unit"
        return Finding("node", "gap", "; ".join(errors), "cpu_scaling or mem_scaling", fix)
    found = f"{counted(node.cpus_online, 'CPU')} online, {size(node.mem_total_bytes)} of memory"
    return Finding("node", "ok", found)


def _cgroups(sampler: Sampler) -> Finding:
    mounts, place = sampler.tracker.finder.mounts, sampler.config.steps.cgroup_mount
    if not mounts:
        found = sampler.sources.failures.get("cgroups", f"none is mounted at {place}")
        fix = "steps: {cgroup_mount: PATH} in agent.yaml, if they are elsewhere"
        return Finding("cgroups", "gap", found, "every step that is not declared", fix)
    if version_of(mounts) == "v2":
        controllers = _text(sampler.root, f"{mounts[UNIFIED]}/cgroup.controllers").split()
        return Finding(
            "cgroups", "ok", f"v2 at {place}, with {', '.join(controllers) or 'no controllers'}"
        )
    kind = "v1 (hybrid)" if UNIFIED in mounts else "v1"
    return Finding(
        "cgroups",
        "note",
        f"{kind} at {place}, with {', '.join(name for name in mounts if name != UNIFIED)}",
        "pressure, and the certainty of a step's final counters (complete)",
        "systemd.unified_cgroup_hierarchy=1 on the kernel's command line",
    )


def _scheduler(sampler: Sampler) -> Finding:
    finder = sampler.tracker.finder
    running = counted(len(sampler.snapshot.steps), "step")
    if homes := finder.homes():
        places = "; ".join(f"{name} in {', '.join(paths)}" for name, paths in homes.items())
        return Finding("scheduler", "ok", f"{places}: {running}")
    if sampler.snapshot.steps:
        return Finding("scheduler", "ok", f"none, but {running} by pattern or declaration")
    looked = ", ".join([*(layout.shown for layout in BUILT_IN), *sampler.config.steps.patterns])
    found, fix = "none found", "steps: {patterns: [...]} in agent.yaml, or `node-agent declare`"
    if any(_is_there(sampler.root, f"{mount}/{_SLURMD}") for mount in finder.mounts.values()):
        found = "slurmd runs, but has put no step in a cgroup"
        fix = "ProctrackType=proctrack/cgroup and TaskPlugin=task/cgroup in slurm.conf"
    return Finding("scheduler", "gap", f"{found}; looked for {looked}", "every step", fix)


def _accounting(steps: list[Step], *, has_v1: bool) -> Iterator[Finding]:
    lacks = [
        name
        for name, figure in (("CPU", "cpu_seconds"), ("memory", "mem_used"))
        if all(getattr(step.usage, figure) is None for step in steps)
    ]
    if lacks:
        costs = {"CPU": "cpu_seconds, cpu_used_percent", "memory": "mem_used_bytes, oom_kills"}
        fix = "JobAcctGatherType=jobacct_gather/cgroup" if has_v1 else "EnableControllers=yes"
        yield Finding(
            "controllers",
            "gap",
            f"the steps' cgroups have no {' or '.join(lacks)} accounting",
            ", ".join(costs[name] for name in lacks),
            f"under Slurm, {fix} in {'slurm.conf' if has_v1 else 'cgroup.conf'}",
        )
        return
    yield Finding("controllers", "ok", "the steps' cgroups count CPU time and memory")
    if all(step.usage.mem_peak is None for step in steps):
        costs_peak = "mem_peak_bytes is only the highest sample"
        yield Finding("peak", "note", "the kernel keeps none", costs_peak, "Linux 5.19 or later")
    if not has_v1 and all(step.usage.cpu_pressure is None for step in steps):
        fix = "psi=1 on the kernel's command line"
        figures = "cpu_pressure_percent, mem_pressure_percent"
        yield Finding("pressure", "note", "the kernel measures none", figures, fix)


def _cores(sampler: Sampler, steps: list[Step]) -> Finding:
    sources: set[str] = {step.allocation().cpus_source for step in steps}
    costs = "cpus, cpu_scaling, and the node's allocated and free CPUs"
    return _constraint(sampler, "cores", "ConstrainCores", sources, costs)


def _memory(sampler: Sampler, steps: list[Step]) -> Finding:
    sources: set[str] = {step.allocation().mem_source for step in steps}
    costs = "mem_allocated_bytes and the node's totals; mem_scaling is the no-limit figure"
    return _constraint(sampler, "memory", "ConstrainRAMSpace", sources, costs)


def _constraint(sampler: Sampler, what: str, key: str, sources: set[str], costs: str) -> Finding:
    """By the sources of the running steps' figures, or on an idle node by Slurm's config."""
    conf, main = _text(sampler.root, _CGROUP_CONF), _text(sampler.root, _SLURM_CONF)
    is_set = re.search(rf"(?im)^[ \t]*{key}[ \t]*=[ \t]*(yes|true|1)\b", conf)
    lacks_plugin = main and not re.search(r"(?im)^[ \t]*TaskPlugin[ \t]*=[^#\n]*cgroup", main)
    if sources & {"step", "job"} or (not sources and is_set and not lacks_plugin):
        return Finding(what, "ok", f"Slurm constrains {what}")
    if not sources and not conf:
        return Finding(what, "note", f"unknown until a job runs: there is no /{_CGROUP_CONF}")
    found, asks = f"Slurm does not constrain {what}", sampler.config.controller.enabled
    if sources - {"none", "unlimited"} or (not sources and asks):
        return Finding(what, "ok", f"{found}, but the controller or a declaration gives the figure")
    fix = f"{key}=yes in cgroup.conf"
    if is_set:
        fix = (
            f"{key} is set: it needs task/cgroup in slurm.conf's TaskPlugin, and holds for new jobs"
        )
    return Finding(what, "gap", found, costs, fix if asks else f"{fix}, {_CONTROLLER}")


def _without_gpu_ids(sampler: Sampler) -> int:
    return sum(job.gpu_ids is None for job in sampler.tracker.jobs())


def _processes(root: Root, steps: list[Step]) -> Finding:
    costs = "uid and user where the path has none, and the job id behind a SLUID"
    mount = re.search(r"(?m)^\S+ /proc proc (\S*hidepid=(?!0|off)\S*)", _text(root, "proc/mounts"))
    fix = "the agent must share the jobs' PID namespace"
    if mount:
        gid = re.search(r"gid=([0-9]+)", mount[1])
        fix = f"SupplementaryGroups={gid[1] if gid else 'G, and gid=G on the mount,'} in the unit"
    hiding = f"/proc is mounted with {printable(mount[1])}" if mount else None
    if unknown := {step.job for step in steps if step.job.is_sluid or _has_unseen_owner(step)}:
        found = f"those of {counted(len(unknown), 'job')} cannot be seen"
        return Finding("processes", "gap", "; ".join(filter(None, (found, hiding))), costs, fix)
    if hiding:  # this command sees through it, and the daemon may not
        return Finding(
            "processes", "note", hiding, f"unless the daemon is in its group: {costs}", fix
        )
    return Finding("processes", "ok", "none that the agent needs is hidden")


def _has_unseen_owner(step: Step) -> bool:
    has_tasks = step.cgroup is not None and next(step.cgroup.pids(), None) is not None
    return step.id != "extern" and step.owner() is None and has_tasks


def _topology(sampler: Sampler) -> Finding:
    failures, topology = sampler.sources.failures, sampler.topology
    if topology is None:
        fix = "topology: {source: sysfs} in agent.yaml"
        return Finding("hwloc", "gap", failures.get("topology", "no topology"), "the topology", fix)
    counts = f"{counted(topology.sockets, 'socket')}, {counted(topology.gpus, 'GPU')}"
    if "lstopo" in failures:
        return Finding("hwloc", "note", f"{failures['lstopo']}: {counts}")
    if (
        topology.source == "sysfs"
        and sampler.root.is_real
        and sampler.config.topology.source == "auto"
    ):
        found = f"lstopo is not installed, so from sysfs: {counts}"
        return Finding("hwloc", "note", found, "nothing: sysfs gives the same counts")
    origin = "lstopo" if topology.source == "hwloc" else f"not used; from {topology.source}"
    return Finding("hwloc", "ok", f"{origin}: {counts}")


def _inotify(root: Root) -> Finding:
    try:
        watches = root.read(_WATCHES, parse_number)
    except SourceError:
        return Finding("inotify", "note", "this root does not show its limit of watches")
    found = f"{watches:,} watches a user"
    if watches >= _FEWEST_WATCHES:
        return Finding("inotify", "ok", found)
    costs = "on a busy node, short steps and final counters"
    fix = "fs.inotify.max_user_watches = 65536 in /etc/sysctl.d/"
    return Finding("inotify", "gap", found, costs, fix)


def _text(root: Root, path: str) -> str:
    try:
        return root.read(path, str)
    except SourceError:
        return ""


def _is_there(root: Root, path: str) -> bool:
    try:
        return root.identity(path) is not None
    except SourceError:
        return False
