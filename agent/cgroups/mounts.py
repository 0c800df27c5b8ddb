"""Which cgroup hierarchies the node has, and where."""

from agent.errors import MissingError
from agent.node.root import Root
from agent.records import CgroupVersion

UNIFIED = "unified"

# A cgroup may exist in any of these, and takes its identity from the first that has it. The order
# is part of every key. The freezer leads because Slurm makes a step's cgroup there first.
_V1_CONTROLLERS = ("freezer", "cpuacct", "memory", "cpuset", "devices", "hugetlb", "cpu")

# From `UNIFIED` or a v1 controller to its directory under the root.
Mounts = dict[str, str]


def find_mounts(root: Root, base: str) -> Mounts:
    """The hierarchies at `base`, which is ``sys/fs/cgroup`` on most nodes."""
    if root.optional(f"{base}/cgroup.controllers", str) is not None:
        return {UNIFIED: base}
    found = {
        controller: f"{base}/{name}"
        for name in root.names(base, directories=True)
        for controller in name.split(",")
    }
    mounts = {name: found[name] for name in (UNIFIED, *_V1_CONTROLLERS) if name in found}
    if not mounts:
        raise MissingError(f"{root.full(base)}: no cgroup hierarchy is mounted here")
    return mounts


def version_of(mounts: Mounts) -> CgroupVersion | None:
    if UNIFIED not in mounts:
        return "v1" if mounts else None
    return "hybrid" if len(mounts) > 1 else "v2"


def only(mounts: Mounts, version: str | None) -> Mounts:
    """Those of `mounts` that are of one cgroup version, or for None all of them."""
    return {
        name: path
        for name, path in mounts.items()
        if version in (None, "v2" if name == UNIFIED else "v1")
    }
