"""Whether a cgroup has processes, and which."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from agent.cgroups.files import parse_all_pids, parse_pids, parse_populated
from agent.cgroups.mounts import UNIFIED
from agent.cgroups.reader import Cgroup
from agent.errors import SourceError
from agent.node import processes
from agent.node.root import Root

MAX_CGROUPS_SEARCHED = 16  # for pids
MAX_CGROUPS_CHECKED = 4096  # for emptiness
NO_TASK = 0

# On v1 slurmstepd joins its step's memory and cpuset cgroups. These have only the step's tasks.
_WITHOUT_STEP_DAEMON = ("freezer", "cpuacct")


def is_populated(cgroup: Cgroup) -> bool | None:
    """What `cgroup.events` says. None on v1, which has no such file, and if it is unreadable."""
    if UNIFIED not in cgroup.mounts:
        return None
    return _populated(cgroup.root, f"{cgroup.mounts[UNIFIED]}/{cgroup.path}")


def pids_in(
    cgroup: Cgroup,
    max_cgroups: int = MAX_CGROUPS_SEARCHED,
    parse: Callable[[str], list[int]] = parse_pids,
) -> Iterator[int]:
    """A few of the processes in this cgroup and those below it."""
    for mount in dict.fromkeys(cgroup.mounts.values()):
        directories = _walk(cgroup.root, f"{mount}/{cgroup.path}")
        with suppress(SourceError):
            for directory in islice(directories, max_cgroups):
                yield from (
                    cgroup.root.if_readable(f"{directory}/cgroup.procs", parse, head=True) or ()
                )


def all_pids_in(cgroup: Cgroup) -> Iterator[int]:
    """Every process in this cgroup and those below it. On v1, each comes once a hierarchy."""
    return pids_in(cgroup, MAX_CGROUPS_CHECKED, parse_all_pids)


def pids_by_directory(
    cgroup: Cgroup, max_cgroups: int = MAX_CGROUPS_CHECKED
) -> dict[str, list[int]]:
    """Every process at or below this cgroup in one hierarchy, by the directory that has it."""
    names = (name for name in (*_WITHOUT_STEP_DAEMON, *cgroup.mounts) if name in cgroup.mounts)
    for mount in dict.fromkeys(cgroup.mounts[name] for name in names):
        found = {}
        with suppress(SourceError):
            for path in islice(_walk(cgroup.root, f"{mount}/{cgroup.path}"), max_cgroups):
                found[path] = (
                    cgroup.root.if_readable(f"{path}/cgroup.procs", parse_all_pids, head=True) or []
                )
        if any(found.values()):
            return found
    return {}


def is_of_task(directory: str) -> bool:
    """Whether it is the cgroup of one of a Slurm step's tasks."""
    return bool(re.search(r"/task_[0-9]+$", directory))


def are_stopped(cgroup: Cgroup) -> bool | None:
    """Whether a signal has stopped its processes. None if none of them can be seen."""
    stopped = None
    for pid in pids_in(cgroup):
        state = processes.state(cgroup.root, pid)
        if state not in (None, "Z", "T"):
            return False
        stopped = True if state == "T" else stopped
    return stopped


def first_task(cgroup: Cgroup, *, has_step_daemon: bool) -> int | None:
    """A process in this cgroup or below it, `NO_TASK` if there is none, or None if unknown."""
    names = _WITHOUT_STEP_DAEMON if has_step_daemon else cgroup.mounts
    mounts = {name: cgroup.mounts[name] for name in names if name in cgroup.mounts}
    tasks = Cgroup(cgroup.root, mounts, cgroup.path)
    task = next(pids_in(tasks, MAX_CGROUPS_CHECKED), None)
    return task or (NO_TASK if is_empty(tasks) else None)


def is_empty(cgroup: Cgroup) -> bool:
    """Whether it is certain that no process is in this cgroup or below it, in any hierarchy.

    A file that is missing or unreadable proves nothing.
    """
    exists = False
    try:
        for mount in dict.fromkeys(cgroup.mounts.values()):
            if cgroup.root.identity(f"{mount}/{cgroup.path}") is not None:
                exists = True
                if not _is_empty_in(cgroup.root, mount, cgroup.path):
                    return False
    except SourceError:
        return False
    return exists


def _is_empty_in(root: Root, mount: str, path: str) -> bool:
    top = f"{mount}/{path}"
    populated = _populated(root, top)
    if populated:
        return False
    for count, directory in enumerate(_walk(root, top)):
        has_processes = _has_processes(root, directory)
        if has_processes or count >= MAX_CGROUPS_CHECKED:
            return False
        if has_processes is None and populated is None:
            return False
    # v1 leaves the processes of other PID namespaces out of `cgroup.procs`. The top cgroup always
    # has kernel threads, so if it seems empty, then the lists hide processes from the agent.
    return populated is False or _has_processes(root, mount) is not False


def _has_processes(root: Root, directory: str) -> bool | None:
    return root.if_readable(f"{directory}/cgroup.procs", lambda text: bool(text.strip()), head=True)


def _populated(root: Root, directory: str) -> bool | None:
    count = root.if_readable(f"{directory}/cgroup.events", parse_populated, head=True)
    return None if count is None else count > 0


def _walk(root: Root, top: str) -> Iterator[str]:
    directories = [top]
    for directory in directories:
        yield directory
        directories += (f"{directory}/{name}" for name in root.names(directory, directories=True))
