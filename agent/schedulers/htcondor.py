"""HTCondor. A job has no steps, and its cgroup is named for its slot, which later jobs reuse."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from agent.cgroups.files import CPU_WEIGHT, MEMORY_LIMITS, Limits
from agent.cgroups.layout import Layout, anywhere, one
from agent.cgroups.reader import Cgroup
from agent.cgroups.tasks import pids_in
from agent.errors import SourceError
from agent.node.processes import process
from agent.node.recording import Excerpt
from agent.node.root import Root
from agent.records import Finding
from agent.schedulers.scheduler import (
    Checks,
    Evidence,
    ResolvedJob,
    Scheduler,
    Service,
    Slot,
    StepKind,
)

# The EXECUTE directory with _ for /, and the slot. From 24.8 it is a slice, with no prefix.
_NAME = re.compile(
    r"(?:condor)?_(?P<execute>[^@]*?)"
    r"_(?P<alias>(?:slot_)?[A-Za-z]+[0-9]+(?:_[0-9]+)?@.+?)(?:\.slice)?"
)
_ID = r"[0-9]{1,10}\.[0-9]{1,10}"
_START_LOG = "var/log/condor/StartLog"
_ACTIVATION = rf"(?:Remote job ID is ({_ID})|State change: starter exited)"
_LOG_LINE = re.compile(rf"[^a-z(]*(?:\(\S+\) )*([A-Za-z]\w*): {_ACTIVATION}")
_WEIGHT_PER_CPU = 100  # which is also the default weight
_MAX_WEIGHED_CPUS = 100  # the kernel refuses a higher weight, and keeps its default


def _millicpus(limits: Limits, slot: Slot) -> int | None:
    """The slot's CPUs, by its weight. v1's default of 1024 shares is no multiple of one."""
    if limits.cpu_weight == _WEIGHT_PER_CPU:
        if slot.cpus:
            return 1000 * slot.cpus
        return 1000 if 0 < (slot.node_cpus or 0) <= _MAX_WEIGHED_CPUS else None
    cpus, rest = divmod(limits.cpu_weight or limits.cpu_shares or 0, _WEIGHT_PER_CPU)
    return cpus * 1000 if cpus and not rest else None


def _identify(job: Cgroup) -> ResolvedJob | None:
    name, before = _NAME.fullmatch(job.path.rpartition("/")[2]), job.identity()
    assert name
    slot = name["alias"]
    found = _identity_in_ad(job, name["execute"], slot)
    if not found and (job_id := _id_in_log(job.root, slot)):
        # A release that makes slices also writes the ad, up to a second after the log's line.
        found = ResolvedJob(job_id, is_final=not job.path.endswith(".slice"))
    # Once the cgroup is gone, what was found may be of the slot's next job.
    return found if before is not None and job.identity() == before else None


def _identity_in_ad(job: Cgroup, execute: str, slot: str) -> ResolvedJob | None:
    """The startd's ad of the slot, in the directory of the starter, which is the job's parent."""
    root = job.root
    starters = {task.parent for pid in pids_in(job) if (task := process(root, pid))}
    for directory in _directories_named(root, execute):
        for starter in starters:
            with suppress(SourceError):
                text = root.read(f"{directory}/dir_{starter}/htcondor/.update.ad", str)
                ad: dict[str, str] = dict(re.findall(r'(?m)^(Name|JobId) = "(.*)"\s*$', text))
                if ad.get("Name") == slot and re.fullmatch(_ID, ad.get("JobId", "")):
                    cpus = re.search(r"(?m)^Cpus = ([0-9]{1,6})\s*$", text)
                    return ResolvedJob(ad["JobId"], cpus=int(cpus[1]) if cpus else None)
    return None


def _directories_named(root: Root, flattened: str, parent: str = "") -> Iterator[str]:
    """Each underscore is a slash or an underscore."""
    words = flattened.split("_")
    for count in range(1, len(words) + 1):
        name, rest = "_".join(words[:count]), "_".join(words[count:])
        with suppress(SourceError):
            if name.strip(".") and root.identity(parent + name) is not None:
                yield from (
                    _directories_named(root, rest, f"{parent}{name}/") if rest else [parent + name]
                )


def _id_in_log(root: Root, slot: str) -> str | None:
    return _ids_by_slot(root, root.stamp(_START_LOG)).get(slot.partition("@")[0])


@lru_cache(maxsize=1)  # every slot asks, and at each tick if it has no answer
def _ids_by_slot(root: Root, stamp: object) -> dict[str, str]:
    """Each slot's last job, which is empty if the log says that it has ended."""
    with suppress(SourceError):
        lines = (
            line
            for line in root.tail(_START_LOG).splitlines()
            if "job ID" in line or "exited" in line
        )
        return {found[1]: found[2] or "" for found in map(_LOG_LINE.match, lines) if found}
    return {}


def _examine(evidence: Evidence) -> Iterator[Finding]:
    if slots := [step.job for step in evidence.steps if "@" in step.job]:
        yield Finding(
            "job_ids",
            "gap",
            f"HTCondor's id of the job in {slots[0]} cannot be read",
            "the job's id; its slot stands in",
            f"let the agent read /{_START_LOG}; a job that is not in its last MiB keeps the slot",
        )


SCHEDULER = Scheduler(
    name="htcondor",
    layouts=(
        Layout(
            shown="**/htcondor/*_slot*",
            parts=(anywhere(), one("htcondor"), one(_NAME.pattern)),
            home_depth=2,
        ),
    ),
    identify=_identify,
    step_kind=lambda step: StepKind(first_task_seconds=10),
    limits={**MEMORY_LIMITS, **CPU_WEIGHT},
    millicpus=_millicpus,
    gives_cgroup_to_owner=True,
    checks=Checks(
        examine=_examine,
        service=Service(
            cgroups=("system.slice/condor.service",),
            found="HTCondor runs, but has put no job in a cgroup",
            fix="none if no job has run yet; or else BASE_CGROUP = htcondor in its config",
        ),
    ),
    excerpts=(
        Excerpt(r".*/\.update\.ad", rb"^(?:Name|JobId|Cpus) = .*"),
        Excerpt(_START_LOG, rf"\S+: {_ACTIVATION}".encode()),
        Excerpt("proc/[0-9]+/status", rb"^PPid:.*"),
    ),
)
