"""What `doctor` checks of Slurm's configuration."""

import shutil
from collections.abc import Iterator
from functools import partial

from agent.formats.slurm_syntax import is_true
from agent.records import Finding
from agent.schedulers.scheduler import Checks, Evidence, Service
from agent.schedulers.slurm.config_files import read_excerpts, settings_of

_WITHOUT_CONTROLLER = (
    "a job's state, array, name, nodes and time limit, and so most advice to ask for less, "
    "unless `report` can ask sacct"
)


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

    yield _controller(evidence)
    yield from _time_between_steps(evidence)


def _time_between_steps(evidence: Evidence) -> Iterator[Finding]:
    """Checks for `Contain`, which gives a job an extern step on each node for all its life."""
    settings = settings_of("slurm.conf", evidence.files)
    flags = set(settings.values.get("prologflags", "").lower().split(","))
    if settings.exists and not settings.error and flags.isdisjoint({"contain", "runinjob", "x11"}):
        yield Finding(
            "job_time",
            "note",
            "slurm.conf has no PrologFlags=Contain",
            "unless the Prolog declares the job: the time that it holds a node with no step there",
            "PrologFlags=Contain; or PrologFlags=Alloc, with the example Prolog and Epilog",
        )


def _controller(evidence: Evidence) -> Finding:
    """Whether Slurm will tell the agent what a job asked for, and how it ended."""
    settings = evidence.controller
    # Another machine's root does not show what that machine's agent can do.
    lost = partial(Finding, "job_details", "gap" if evidence.is_this_machine else "note")
    if not settings.enabled:
        fix, setting = "set controller.enabled to auto", "controller: {enabled: auto}"
        return lost("controller.enabled is false", _WITHOUT_CONTROLLER, fix, setting)
    if not shutil.which(settings.scontrol):
        fix = "install Slurm's client commands, or give the path in controller.scontrol"
        return lost(f"there is no program {settings.scontrol}", _WITHOUT_CONTROLLER, fix)
    private = settings_of("slurm.conf", evidence.files).values.get("privatedata", "")
    if "job" in private.lower():
        fix = "run the agent as a user whom Slurm knows as an operator (AdminLevel=Operator)"
        costs = f"unless the agent's user is an operator: {_WITHOUT_CONTROLLER}"
        return Finding("job_details", "note", "slurm.conf has PrivateData=jobs", costs, fix)
    jobs = "each job" if settings.enabled is True else "each batch job of a minute or more"
    return Finding("job_details", "ok", f"{settings.scontrol} is asked about {jobs}")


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
    if sources - {"none", "unlimited"} or (not sources and evidence.controller.enabled is True):
        return Finding(what, "ok", f"{found}, but the controller or a declaration gives the figure")
    fix = f"{key}=yes in cgroup.conf"
    if is_set:
        fix = (
            f"{key} is set: it needs task/cgroup in slurm.conf's TaskPlugin, and holds for new jobs"
        )
    if evidence.controller.enabled is True:
        return Finding(what, "gap", found, costs, fix)
    fix += ", or set controller.enabled to true"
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
