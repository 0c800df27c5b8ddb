"""Kubernetes, where a site turns it on. A pod is a job with no steps."""

import re

from agent.cgroups.files import CPU_QUOTA, CPU_WEIGHT, MEMORY_LIMITS, Limits
from agent.cgroups.layout import Layout, any_number_of, one
from agent.cgroups.reader import Cgroup
from agent.node.recording import Excerpt
from agent.schedulers.scheduler import Checks, ResolvedJob, Scheduler, Service, Slot

_QOS = "(?:burstable|besteffort)"
_POD = r"pod(?P<alias>[0-9a-z_-]+)"
_LOGS = "var/log/containers"
_CONTAINER = re.compile(r"[0-9a-f]{64}")
_LOG = re.compile(rf"([a-z0-9.-]+)_([a-z0-9-]+)_.*-({_CONTAINER.pattern})\.log")
_MIN_SHARES = 2  # of a pod that requests no CPU
_ROUND_MILLICPUS = (1000, 500, 250, 100, 50, 25)


def _uid_of(name: str) -> str:
    return name.replace("_", "-")  # systemd takes a dash for a level of slices


def _weight_of(millicpus: int) -> int:
    """The kubelet's rule."""
    return 1 + (max(_MIN_SHARES, millicpus * 1024 // 1000) - 2) * 9999 // 262142


def _millicpus(limits: Limits, slot: Slot) -> int | None:
    """The request. A weight stands for some 26 of them, so this is the limit or the roundest."""
    if limits.cpu_shares is not None:
        return -(-limits.cpu_shares * 1000 // 1024) if limits.cpu_shares > _MIN_SHARES else 0
    if not (weight := limits.cpu_weight):
        return None
    near = (weight - 1) * 262142 // 9999 * 1000 // 1024
    fitting = [each for each in range(near, near + 32) if _weight_of(each) == weight]
    if limits.quota_millicpus in fitting:
        return limits.quota_millicpus
    rounded = (each for unit in _ROUND_MILLICPUS for each in fitting if each % unit == 0)
    return next(rounded, None)


def _identify(pod: Cgroup) -> ResolvedJob | None:
    """Finds the pod's name in the names of its containers' logs, which anyone can list."""
    root, own = pod.root, set()
    for mount in dict.fromkeys(pod.mounts.values()):
        for child in root.names(f"{mount}/{pod.path}", directories=True):
            own.update(_CONTAINER.findall(child))
    for log in filter(None, map(_LOG.fullmatch, root.names(_LOGS) if own else ())):
        if log[3] in own:
            return ResolvedJob(pod=f"{log[2]}/{log[1]}")
    return None


SCHEDULER = Scheduler(
    name="kubernetes",
    is_optional=True,
    layouts=(
        Layout(
            shown="kubepods.slice/**/*-pod*.slice",
            parts=(
                one(r"kubepods\.slice"),
                any_number_of(rf"kubepods-{_QOS}\.slice"),
                one(rf"kubepods-(?:{_QOS}-)?{_POD}\.slice"),
            ),
            home_depth=1,
            is_container=True,
        ),
        Layout(
            shown="kubepods/**/pod*",
            parts=(one("kubepods"), any_number_of(_QOS), one(_POD)),
            home_depth=1,
            is_container=True,
        ),
    ),
    read_id=_uid_of,
    identify=_identify,
    # A pod's cpuset is empty, or on v1 the whole node.
    limits={**MEMORY_LIMITS, **CPU_WEIGHT, **CPU_QUOTA},
    millicpus=_millicpus,
    helpers=r"pause|conmon|runc.*|crun",
    checks=Checks(
        service=Service(
            cgroups=("kubepods.slice", "kubepods"),
            found="Kubernetes runs, but its pods are not counted",
            fix="set schedulers.kubernetes.enabled",
            setting="schedulers: {kubernetes: {enabled: true}}",
        ),
    ),
    excerpts=(Excerpt("proc/[0-9]+/status", rb"^Name:[ \t]*(?:pause|conmon)$"),),
)
