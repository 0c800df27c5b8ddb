"""Slurm, with proctrack/cgroup or task/cgroup, on cgroup v1 and v2."""

import re
from collections.abc import Mapping
from itertools import islice

from agent.cgroups.layout import Layout, anywhere, one
from agent.cgroups.reader import Cgroup
from agent.cgroups.tasks import pids_in
from agent.node import processes
from agent.node.recording import Excerpt
from agent.node.root import Root
from agent.schedulers.reported import label
from agent.schedulers.scheduler import ResolvedJob, Scheduler, StepKind
from agent.schedulers.slurm import controller, doctor, srun
from agent.schedulers.slurm.config_files import count_gpus, read_excerpts, settings_of

_SLUID = r"s[0-9A-HJKMNP-TV-Z]{13}"  # from 26.05, a job's directory has this in place of its id
_STEP = one(r"step_(?P<step>(?:[0-9]+|batch|extern|interactive)(?:\+[0-9]+)?)")
_TITLE = r"\Aslurmstepd: \[([0-9]+)\.[\w+]*\]?"
_MAX_TITLES_READ = 16

_V2 = Layout(
    shown="**/*slurmstepd.scope",
    parts=(
        anywhere(),
        one(r"(?:(?P<node>.+)_)?slurmstepd\.scope"),
        one(rf"job_(?P<job>[0-9]+)|(?P<alias>{_SLUID})"),
        _STEP,
    ),
    home_depth=2,
    only_on="v2",
    workload="/user",
)
_V1 = Layout(
    shown="**/slurm*/uid_*",
    parts=(
        anywhere(),
        one(r"slurm(?:_(?P<node>.+))?"),
        one(r"uid_(?P<uid>[0-9]{1,10})"),
        one(r"job_(?P<job>[0-9]+)"),
        _STEP,
    ),
    home_depth=2,
    only_on="v1",
)


def _step_kind(step: str | None) -> StepKind:
    # The extern step adopts ssh sessions, so tasks come and go. Up to 24.11 it has root's `sleep`.
    return StepKind(
        runs_once=step != "extern",
        is_supporting=step in ("batch", "extern", "interactive"),
        is_extern=step == "extern",
        marks_first_node=step in ("batch", "interactive"),
        has_own_allocation=(step or "")[:1].isdigit(),
    )


def _job_id_behind_sluid(job: Cgroup) -> ResolvedJob | None:
    """The job's id, from slurmstepd's process title. A task's title could be forged."""
    (mount,) = job.mounts.values()
    steps = job.root.names(f"{mount}/{job.path}", directories=True)
    stepds = (Cgroup(job.root, job.mounts, f"{job.path}/{step}/slurm") for step in steps)
    for pid in islice((pid for stepd in stepds for pid in pids_in(stepd)), _MAX_TITLES_READ):
        if match := re.match(_TITLE, processes.title(job.root, pid) or ""):
            return ResolvedJob(match[1])
    return None


def _read_cluster(root: Root) -> str | None:
    """The cluster's name, in lower case as Slurm puts it."""
    name = settings_of("slurm.conf", read_excerpts(root)).values.get("clustername", "")
    return label(name.lower())


def _has_epilog(files: Mapping[str, str]) -> bool:
    settings = settings_of("slurm.conf", files).values
    return bool(settings.get("epilog") or settings.get("epilogslurmctld"))


SCHEDULER = Scheduler(
    name="slurm",
    layouts=(_V2, _V1),
    step_kind=_step_kind,
    step_daemon="slurmstepd",
    identify=_job_id_behind_sluid,
    ask_controller=controller.ask,
    has_epilog=_has_epilog,
    launch_options=srun.options_in,
    count_gpus=count_gpus,
    read_cluster=_read_cluster,
    checks=doctor.CHECKS,
    excerpts=(
        Excerpt("proc/[0-9]+/cmdline", _TITLE.encode()),
        Excerpt("proc/[0-9]+/status", rb"^Name:[ \t]*slurmstepd$"),
    ),
)
