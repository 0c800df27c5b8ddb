"""Reads how the node is set up, which `doctor` needs and a tick does not."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from msgspec import Struct

from agent.cgroups.mounts import UNIFIED, Mounts
from agent.errors import SourceError
from agent.node.inotify import MAX_WATCHES
from agent.node.root import Root
from agent.records import Finding
from agent.schedulers.registry import BUILT_IN


class Setup(Struct, frozen=True, kw_only=True):
    """The text of a file is empty if the file is unreadable."""

    is_this_machine: bool
    controllers: str  # those that cgroup v2 offers
    mount_table: str
    max_watches: str
    scheduler_files: Mapping[str, str]  # excerpts, of the files that could be read
    services: frozenset[str]  # the cgroups of those schedulers' daemons that are running
    hidden_jobs: int  # their owner or their id would be in /proc, and cannot be seen there
    findings: tuple[Finding, ...]  # the collectors' own


def read_setup(root: Root, mounts: Mounts, hidden_jobs: int, findings: Iterable[Finding]) -> Setup:
    checks = [scheduler.checks for scheduler in BUILT_IN]
    services = (cgroup for each in checks if each.service for cgroup in each.service.cgroups)
    unified = mounts.get(UNIFIED)
    unrecorded = root.unrecorded()
    return Setup(
        is_this_machine=root.is_real,
        controllers=(unified and root.if_readable(f"{unified}/cgroup.controllers", str)) or "",
        mount_table=root.if_readable("proc/mounts", str) or "",
        max_watches=root.if_readable(MAX_WATCHES, str) or "",
        scheduler_files={
            path: text for each in checks for path, text in each.read_files(unrecorded).items()
        },
        services=frozenset(cgroup for cgroup in services if _exists(root, mounts, cgroup)),
        hidden_jobs=hidden_jobs,
        findings=tuple(findings),
    )


def _exists(root: Root, mounts: Mounts, cgroup: str) -> bool:
    with suppress(SourceError):
        return any(root.identity(f"{mount}/{cgroup}") is not None for mount in mounts.values())
    return False
