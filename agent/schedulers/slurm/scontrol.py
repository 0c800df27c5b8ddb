"""Reads what `scontrol show` prints, without trusting what a user wrote into it.

scontrol prints a job's name, comment and paths as they are, line breaks and all. So every figure
is taken from the start of a line, where only a line break could put a user's text, and the whole
answer is refused if a line that should appear once appears twice. Any other figure that is not
understood is None, and costs only itself.
"""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from agent.formats import hostlist
from agent.formats.units import MIB, parse_count, parse_size
from agent.schedulers.grant import UNKNOWN, Grant, label
from agent.schedulers.slurm import gres
from agent.schedulers.slurm.bitmaps import parse_bitmap
from agent.schedulers.slurm.endings import NOT_PLACED, Standing


def _line(pattern: str) -> re.Pattern[str]:
    return re.compile(f"^{pattern}", re.MULTILINE)


_HEADER = _line(
    r"JobId=([0-9]+) "
    r"(?:ArrayJobId=([0-9]+) ArrayTaskId=([0-9]+) |HetJobId=([0-9]+) HetJobOffset=([0-9]+) )?"
)
_USER = _line(r" +UserId=(?:.*\(([0-9]{1,10})\) GroupId=)?")
_STATE = _line(r" +JobState=(\w*)(?: Reason=(\S*))?")
_SIZE = _line(r" +NumNodes=([0-9]{0,9})\S* NumCPUs=(\S*)")
_SHARE = _line(r" +Nodes=(\S+) CPU_IDs=(\S*)(?: Mem=(\S*))?(?: GRES=(\S*))?")
_AFTER_SHARES = _line(r" +MinCPUsNode=")
_ACCOUNT = _line(r" +Priority=\S* Nice=\S* Account=(.*) QOS=")
_RESTARTS = _line(r" +Requeue=\S* Restarts=([0-9]{1,9}) ")
_EXIT_STATUS = _line(r" +Requeue=.* ExitCode=(\S*)")
_PARTITION = _line(r" +Partition=(\S*)")
_NODE_LIST = _line(r" +NodeList=(\S*)")
_BATCH_HOST = _line(r" +BatchHost=(\S*)")

_STEP_HEADER = _line(r"StepId=[^\s.]*\.?(\S*)")
_STEP_NODES = _line(r" +State=.* NodeList=(\S*)")
_TRES = _line(r" +TRES=(\S*)")

# A job in any other state may have handed its GPUs back, and then no longer lists them.
_HOLDING = ("RUNNING", "SUSPENDED", "STOPPED", "CONFIGURING")


class Job(NamedTuple):
    grant: Grant
    nodes: int
    is_placed: bool
    standing: Standing
    is_first_node: bool
    has_shares: bool = False  # the answer lists what the job has on each node
    is_here: bool = False
    threads_per_cpu: int | None = None


class _Share(NamedTuple):
    """What a job has on each of some nodes. `cpu_ids` lists every thread of each of its cores."""

    nodes: str
    cpu_ids: str
    mebibytes: str
    gres: str | None


def id_in_listing(text: str, job: str) -> str | None:
    """The id that names only `job`, if `text` lists an array or a heterogeneous job.

    Slurm lists them all when asked for an array's last task or for the first component. In a
    listing, a name could pass for the end of one job and the start of the next, so no figure is
    taken from one. Nothing that a user wrote comes before the first job's ids.
    """
    own_ids = [
        (id_, f"{array}_{task}" if array else f"{leader}+{offset}" if leader else None)
        for id_, array, task, leader, offset in _HEADER.findall(text)
    ]
    if len(own_ids) < 2 or own_ids[0][1] is None:
        return None
    return next((own_id for id_, own_id in own_ids if id_ == job), None)


def node_count(text: str) -> int:
    """The first job's, or 1. It only sets how widely calls are spread, so it is not verified."""
    size = _SIZE.search(text)
    return int(size[1]) if size and size[1] else 1


def parse_job(text: str, job: str, node: str) -> Job:
    """What `scontrol show job` says that `job` has on `node`. Raises `ValueError`."""
    if not (header := _at_most_one(_HEADER, text, "JobId")):
        raise ValueError("the answer has no JobId line")
    if header[1] != job:
        raise ValueError(f"the answer is of job {header[1]}")
    user, state = _at_most_one(_USER, text, "UserId"), _at_most_one(_STATE, text, "JobState")
    size, shares = _at_most_one(_SIZE, text, "NumNodes"), _shares(text)
    uid = int(user[1]) if user and user[1] else None
    array_id = f"{header[2]}_{header[3]}" if header[2] else None
    is_placed = not (state and state[1] in NOT_PLACED)
    share = next((each for each in shares if hostlist.contains(each.nodes, node)), None)
    account, partition = label(_only(_ACCOUNT, text)), label(_only(_PARTITION, text))
    grant = Grant(uid=uid, array_id=array_id, account=account, partition=partition)
    found = Job(grant, node_count(text), is_placed, _standing(text, state), _is_first(text, node))
    if not (is_placed and share):
        return found._replace(has_shares=is_placed and bool(shares))

    lists_gpus = share.gres or (state and state[1] in _HOLDING)
    grant = replace(
        grant,
        cpus=len(parse_bitmap(share.cpu_ids) or ()) or None,
        mem_bytes=_bytes(share.mebibytes),
        gpu_ids=gres.gpu_ids(share.gres) if share.gres is not None and lists_gpus else None,
    )
    unit = _threads_per_cpu(share, shares, _positive(parse_count, size[2])) if size else 1
    return found._replace(grant=grant, has_shares=True, is_here=True, threads_per_cpu=unit)


def parse_step(text: str, step: str, node: str, threads_per_cpu: int | None) -> Grant:
    """What `scontrol show step` says that a step has, if all of it is on `node`.

    Slurm gives only a step's totals. It can answer with another component of a heterogeneous step,
    or with a listing, from which no figure is taken.
    """
    ids = _STEP_HEADER.findall(text)
    if len(ids) > 1 or (ids and step not in (ids[0], ids[0].partition("+")[0])):
        return UNKNOWN
    if not (listed := _at_most_one(_TRES, text, "TRES")):
        raise ValueError("the answer has no TRES line")
    nodes = _at_most_one(_STEP_NODES, text, "State")
    tres = dict(item.partition("=")[::2] for item in listed[1].split(","))
    if tres.get("node") != "1" or (nodes and nodes[1] != node):
        return UNKNOWN
    cpus = _positive(parse_count, tres.get("cpu", ""))
    return Grant(
        cpus=cpus * threads_per_cpu if cpus and threads_per_cpu else None,
        mem_bytes=_bytes(tres.get("mem", "")),
    )


def _standing(text: str, state: re.Match[str] | None) -> Standing:
    restarts = _only(_RESTARTS, text)
    return Standing(
        state=state[1] if state else None,
        reason=state[2] if state else None,
        exit_status=_only(_EXIT_STATUS, text),
        restarts=int(restarts) if restarts else None,
    )


def _is_first(text: str, node: str) -> bool:
    if node_count(text) == 1:
        return True
    hosts = _only(_BATCH_HOST, text) or _only(_NODE_LIST, text) or ""
    try:
        return hostlist.expand(hosts)[:1] == [node]
    except ValueError:
        return False


def _shares(text: str) -> list[_Share]:
    """Slurm prints these lines together, before `MinCPUsNode`. One anywhere else is a forgery."""
    lines, after = list(_SHARE.finditer(text)), _at_most_one(_AFTER_SHARES, text, "MinCPUsNode")
    for line, following in pairwise([*lines, after] if after else lines):
        if text.find("\n", line.end()) + 1 != following.start():
            raise ValueError(_forged("a Nodes line out of place"))
    return [_Share(line[1], line[2], line[3] or "", line[4]) for line in lines]


def _threads_per_cpu(here: _Share, shares: list[_Share], job_cpus: int | None) -> int | None:
    """Where a node's `CPUs` is set to its cores, Slurm counts each core as one CPU."""
    if any(item.isdigit() for item in here.cpu_ids.split(",")[:-1]):
        return 1  # a core with several threads would be a range
    sets = [parse_bitmap(share.cpu_ids) or () for share in shares]
    if not job_cpus or not all(sets):
        return None
    counts = (hostlist.count(share.nodes) for share in shares)
    threads = sum(len(cpus) * count for cpus, count in zip(sets, counts, strict=True))
    ratio, remainder = divmod(threads, job_cpus)
    # On nodes that are all alike, a remainder comes from rounding up to whole cores.
    return ratio if ratio and (len(shares) == 1 or not remainder) else None


def _bytes(size: str) -> int | None:
    mebibytes = _positive(parse_size, size)
    return mebibytes and mebibytes * MIB


def _positive(parse: Callable[[str], int], text: str) -> int | None:
    """Slurm prints 0 for a resource that it does not schedule."""
    try:
        return parse(text) or None
    except ValueError:
        return None


def _at_most_one(line: re.Pattern[str], text: str, key: str) -> re.Match[str] | None:
    matches = line.finditer(text)
    first = next(matches, None)
    if next(matches, None):
        raise ValueError(_forged(f"two {key} lines"))
    return first


def _only(line: re.Pattern[str], text: str) -> str | None:
    """The value on a line that appears exactly once. A forged second one costs only this value."""
    values: list[str] = line.findall(text)
    return values[0] if len(values) == 1 and values[0] != "(null)" else None


def _forged(what: str) -> str:
    return f"the answer has {what}; a name or comment may be posing as one"
