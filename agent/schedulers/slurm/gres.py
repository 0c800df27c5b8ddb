"""Which GPUs are in Slurm's list of a job's generic resources (GRES) on one node."""

import re

from agent.schedulers.slurm.bitmaps import parse_bitmap

# A whole GPU, or a share of one.
_ITEM = re.compile(r"(?:^|,)(gpu|shard|mps)(?=[:(,]|$)([^,(]*)(?:\(([^)]*)\))?")
_REQUEST = re.compile(r"gres[/:](?:gpu|shard|mps)\b")
_MIG_PROFILE = re.compile(r"[0-9]g\.[0-9]+gb", re.IGNORECASE)
_SHARES = re.compile(r"[0-9]{1,20}/[0-9]{1,20}(?:,[0-9]{1,20}/[0-9]{1,20})*")


def is_requested_in(job_text: str) -> bool:
    return bool(_REQUEST.search(job_text))


def gpu_count(configured: str) -> int:
    """The GPUs of a node's `Gres=`, such as ``gpu:a100:2,gpu:t4,shard:8``."""
    items = (item.partition("(")[0].split(":") for item in configured.lower().split(","))
    counts = (parts[-1] for parts in items if parts[0] == "gpu")
    return sum(int(count) if re.fullmatch(r"[0-9]{1,9}", count) else 1 for count in counts)


def gpu_ids(gres: str) -> tuple[str, ...] | None:
    """The indexes of the GPUs that the job has all or a share of. None if any is not known."""
    ids: set[int] = set()
    for name, type_and_count, where in _ITEM.findall(gres):
        if (indexes := _indexes(name, type_and_count, where)) is None:
            return None
        ids |= indexes
    return tuple(map(str, sorted(ids)))


def _indexes(name: str, type_and_count: str, where: str) -> frozenset[int] | None:
    if _MIG_PROFILE.search(type_and_count):
        return None  # the index is a slice's, and does not say which GPU the slice is on
    if _SHARES.fullmatch(where):  # such as 0/4,1/4: the job's part of each GPU
        shares = enumerate(where.split(","))
        return frozenset(index for index, share in shares if not share.startswith("0/"))
    if not where.startswith("IDX:"):
        return None  # a resource with no device files is only counted
    indexes = parse_bitmap(where.removeprefix("IDX:"))
    count = type_and_count.rpartition(":")[2]
    return None if indexes and name == "gpu" and count not in ("", str(len(indexes))) else indexes
