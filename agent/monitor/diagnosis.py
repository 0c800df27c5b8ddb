"""What the agent can see of a node, and for each gap, what it costs and what to change."""

import re
from collections.abc import Iterator

from agent.cgroups.files import parse_number
from agent.cgroups.mounts import UNIFIED, version_of
from agent.errors import printable
from agent.formats.words import BUSY_CPUS, counted, in_use_outside_jobs, size
from agent.monitor.setup import Setup
from agent.monitor.snapshot import Snapshot
from agent.records import Finding, StepSample
from agent.schedulers.registry import BUILT_IN
from agent.schedulers.scheduler import Evidence, Service

HIDDEN_COSTS = (
    "jobs' programs and threads and the findings on those, uid and user where the path has none, "
    "and the job id behind a SLUID"
)

_COSTS = {
    "controller": "a job's state, array, name, nodes and time limit, and so most advice",
    "hub": "this node's jobs on the login nodes, until the hub has them",
}
_FIXES = {
    "controller": "see that the agent's user can run `scontrol show job` for any job; "
    "or set controller.scontrol, controller.node_name or controller.timeout",
    "gpus": "`node-agent gpus --check` shows each call",
}
_FIND_JOBS = "name the jobs' cgroups in steps.patterns, or use `node-agent declare`"
_SOURCES_WITH_A_CHECK = ("cpus_online", "meminfo", "cgroups", "topology", "lstopo")
_MIN_WATCHES = 8192


def examine(snapshot: Snapshot) -> Iterator[Finding]:
    """The findings on a snapshot that has its `setup`."""
    setup = snapshot.setup
    assert setup
    steps = [step.sample for step in snapshot.workload.steps if step.has_cgroup]
    yield _node(snapshot)
    yield _cgroups(snapshot, setup)
    yield from _schedulers(snapshot, setup)
    if steps:
        yield from _accounting(steps, has_v1=version_of(snapshot.coverage.mounts) != "v2")
    for scheduler in BUILT_IN:
        if scheduler.name in snapshot.coverage.homes:
            own = [step for step in steps if step.scheduler == scheduler.name]
            controller = snapshot.config.controller
            yield from scheduler.checks.examine(
                Evidence(setup.scheduler_files, own, controller, setup.is_this_machine)
            )
    yield _processes(
        setup, sum(job.process_detail == "hidden" for job in snapshot.workload.job_samples)
    )
    yield from setup.findings
    yield _inotify(setup)
    for source, error in snapshot.failures.items():
        if source not in _SOURCES_WITH_A_CHECK:
            yield Finding(source, "gap", error, *cost_and_fix(source))


def cost_and_fix(source: str) -> tuple[str, str | None]:
    """What is lost while a source fails, and what may mend it."""
    return _COSTS.get(source, "the figures of this source"), _FIXES.get(source)


def _node(snapshot: Snapshot) -> Finding:
    failures, node = snapshot.failures, snapshot.node
    if errors := [failures[source] for source in ("cpus_online", "meminfo") if source in failures]:
        fix = "mount /proc and /sys whole: no ProcSubset= in the unit"
        return Finding("node", "gap", "; ".join(errors), "cpu_scaling or mem_scaling", fix)
    found = f"{counted(node.cpus_online, 'CPU')} online, {size(node.mem_total_bytes)} of memory"
    return Finding("node", "ok", found)


def _cgroups(snapshot: Snapshot, setup: Setup) -> Finding:
    mounts, place = snapshot.coverage.mounts, snapshot.config.steps.cgroup_mount
    if not mounts:
        found = snapshot.failures.get("cgroups", f"none is mounted at {place}")
        fix = "set steps.cgroup_mount, if they are elsewhere"
        return Finding("cgroups", "gap", found, "every step that is not declared", fix)
    if version_of(mounts) == "v2":
        controllers = ", ".join(setup.controllers.split()) or "no controllers"
        return Finding("cgroups", "ok", f"v2 at {place}, with {controllers}")
    kind = "v1 (hybrid)" if UNIFIED in mounts else "v1"
    needs_v1 = any(
        each.name in snapshot.coverage.homes or _is_here(service, setup)
        for each in BUILT_IN
        if (service := each.checks.service) and service.fix_on_v2
    )
    return Finding(
        "cgroups",
        "note",
        f"{kind} at {place}, with {', '.join(name for name in mounts if name != UNIFIED)}",
        "pressure, the waits, advice to ask for fewer CPUs, and now and then a step's final "
        "counters (complete)",
        None if needs_v1 else "systemd.unified_cgroup_hierarchy=1 on the kernel's command line",
    )


def _schedulers(snapshot: Snapshot, setup: Setup) -> Iterator[Finding]:
    """One scheduler's directories can be left over, while another runs the node."""
    coverage, steps = snapshot.coverage, snapshot.workload.steps
    layouts = (layout.shown for scheduler in coverage.sought for layout in scheduler.layouts)
    looked = f"looked for {', '.join([*layouts, *snapshot.config.steps.patterns])}"
    running, is_v2 = counted(len(steps), "step"), version_of(coverage.mounts) == "v2"
    unseen = [
        (service.found, (is_v2 and service.fix_on_v2) or service.fix, service.setting)
        for scheduler in BUILT_IN
        if (service := scheduler.checks.service)
        and scheduler.name not in coverage.homes
        and _is_here(service, setup)
    ]
    if coverage.homes:
        places = (f"{name} in {', '.join(paths)}" for name, paths in coverage.homes.items())
        yield Finding("scheduler", "ok", f"{'; '.join(places)}: {running}")
    elif steps:
        yield Finding("scheduler", "ok", f"none, but {running} by pattern or declaration")
    else:
        found, fix, setting = unseen.pop(0) if unseen else ("none found", _FIND_JOBS, None)
        yield Finding("scheduler", "gap", f"{found}; {looked}", "every step", fix, setting)
    for found, fix, setting in unseen:
        yield Finding("other_scheduler", "note", found, "its jobs", fix, setting)
    if not steps and (busy := snapshot.cpus_outside_jobs or 0) >= BUSY_CPUS:
        found = in_use_outside_jobs(busy) + f"; {looked}" * bool(coverage.homes)
        yield Finding("outside_jobs", "note", found, "any jobs of another scheduler", _FIND_JOBS)


def _is_here(service: Service, setup: Setup) -> bool:
    return not setup.services.isdisjoint(service.cgroups) or service.config in setup.scheduler_files


def _accounting(steps: list[StepSample], *, has_v1: bool) -> Iterator[Finding]:
    lacks = {}
    if all(step.cpu_seconds is None for step in steps):
        lacks["CPU"] = "cpu_seconds, cpu_used_percent"
    if all(step.mem_used_bytes is None for step in steps):
        lacks["memory"] = "mem_used_bytes, oom_kills"
    if lacks:
        in_use = {step.scheduler for step in steps}
        fixes = (each.checks.accounting_fix for each in BUILT_IN if each.name in in_use)
        yield Finding(
            "controllers",
            "gap",
            f"the steps' cgroups have no {' or '.join(lacks)} accounting",
            ", ".join(lacks.values()),
            "; ".join(fix["v1" if has_v1 else "v2"] for fix in fixes if fix)
            or "have the scheduler enable those controllers for its jobs",
        )
        return
    yield Finding("controllers", "ok", "the steps' cgroups count CPU time and memory")
    if all(step.mem_peak_sampled is not False for step in steps):
        costs = "mem_peak_bytes is only the highest sample"
        yield Finding("peak", "note", "the kernel keeps none", costs, "Linux 5.19 or later")
    if not has_v1 and all(step.cpu_pressure_percent is None for step in steps):
        fix = "psi=1 on the kernel's command line"
        costs = "the pressure figures, the waits in a report, and advice to ask for fewer CPUs"
        yield Finding("pressure", "note", "the kernel measures none", costs, fix)


def _processes(setup: Setup, without_programs: int) -> Finding:
    costs = HIDDEN_COSTS
    mount = re.search(r"(?m)^\S+ /proc proc (\S*hidepid=(?!0|off)\S*)", setup.mount_table)
    fix = "the agent must share the jobs' PID namespace"
    if mount:
        gid = re.search(r"gid=([0-9]+)", mount[1])
        fix = f"SupplementaryGroups={gid[1] if gid else 'G, and gid=G on the mount,'} in the unit"
        fix = (
            f"hidepid=invisible on the mount, and {fix}"
            if re.search("hidepid=[4p]", mount[1])
            else fix
        )
    hiding = f"/proc is mounted with {printable(mount[1])}" if mount else None
    # A snapshot may simply lack the processes.
    if hidden := max(setup.hidden_jobs, without_programs * bool(mount or setup.is_this_machine)):
        found = f"those of {counted(hidden, 'job')} cannot be seen"
        return Finding("processes", "gap", "; ".join(filter(None, (found, hiding))), costs, fix)
    if hiding:  # this command can see the processes, but the daemon's user may not
        costs = f"unless the daemon is in its group: {costs}"
        return Finding("processes", "note", hiding, costs, fix)
    return Finding("processes", "ok", "none that the agent needs is hidden")


def _inotify(setup: Setup) -> Finding:
    try:
        watches = parse_number(setup.max_watches)
    except ValueError:
        return Finding("inotify", "note", "this root does not show its limit of watches")
    found = f"{watches:,} watches a user"
    if watches >= _MIN_WATCHES:
        return Finding("inotify", "ok", found)
    costs = "on a busy node, short steps and final counters"
    key, file = "fs.inotify.max_user_watches", "/etc/sysctl.d/90-node-agent.conf"
    command = f"echo {key}=65536 >{file} &&\n  sysctl -p {file}"
    return Finding("inotify", "gap", found, costs, f"raise {key}", command=command)
