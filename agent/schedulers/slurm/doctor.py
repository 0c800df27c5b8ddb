"""What `doctor` checks of Slurm's configuration."""

from collections.abc import Iterator

from agent.formats.slurm_syntax import is_true
from agent.records import Finding
from agent.schedulers.scheduler import Checks, Evidence, Service
from agent.schedulers.slurm.config_files import read_excerpts, settings_of


def _examine(evidence: Evidence) -> Iterator[Finding]:
    yield _constraint(
        evidence,
        "cores",
        "ConstrainCores",
        sources={step.cpus_source for step in evidence.steps},
        costs="cpus, cpu_scaling, and the node's allocated and free CPUs",
    )
    yield _constraint(
        evidence,
        "memory",
        "ConstrainRAMSpace",
        sources={step.mem_source for step in evidence.steps},
        costs="mem_allocated_bytes and the node's totals; mem_scaling is the no-limit figure",
    )


def _constraint(evidence: Evidence, what: str, key: str, sources: set[str], costs: str) -> Finding:
    """Judge by where the running steps' figures come from, or on an idle node by Slurm's files."""
    conf, main = (settings_of(name, evidence.files) for name in ("cgroup.conf", "slurm.conf"))
    is_set = is_true(conf.values.get(key.lower(), ""))
    lacks_plugin = main.exists and "cgroup" not in main.values.get("taskplugin", "").lower()
    if sources & {"step", "job"} or (not sources and is_set and not lacks_plugin):
        return Finding(what, "ok", f"Slurm constrains {what}")
    doubt = main.why_unknown("TaskPlugin") if is_set else conf.why_unknown(key)
    if not sources and doubt:
        return Finding(what, "note", f"unknown until a job runs: {doubt}")
    found = f"Slurm does not constrain {what}"
    if sources - {"none", "unlimited"} or (not sources and evidence.asks_controller):
        return Finding(what, "ok", f"{found}, but the controller or a declaration gives the figure")
    fix = f"{key}=yes in cgroup.conf"
    if is_set:
        fix = (
            f"{key} is set: it needs task/cgroup in slurm.conf's TaskPlugin, and holds for new jobs"
        )
    if evidence.asks_controller:
        return Finding(what, "gap", found, costs, fix)
    fix += ", or set controller.enabled"
    return Finding(what, "gap", found, costs, fix, "controller: {enabled: true}")


CHECKS = Checks(
    read_files=read_excerpts,
    examine=_examine,
    service=Service(
        cgroups=("system.slice/slurmd.service",),
        found="slurmd runs, but has put no step in a cgroup",
        fix="ProctrackType=proctrack/cgroup and TaskPlugin=task/cgroup in slurm.conf",
    ),
    accounting_fix={
        "v1": "under Slurm, JobAcctGatherType=jobacct_gather/cgroup in slurm.conf",
        "v2": "under Slurm, EnableControllers=yes in cgroup.conf",
    },
)
