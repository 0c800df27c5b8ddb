"""Reads what `scontrol show` says that a job or a step has. A figure not understood is None."""

import re
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from agent.formats import hostlist
from agent.formats.units import parse_count
from agent.schedulers.reported import UNKNOWN, ReportedAllocation, label
from agent.schedulers.slurm import gres
from agent.schedulers.slurm.answer_lines import at_most_one, bytes_of, forged, line, only, positive
from agent.schedulers.slurm.bitmaps import parse_bitmap
from agent.schedulers.slurm.endings import NOT_PLACED, Standing

_HEADER = line(
    r"JobId=([0-9]+) "
    r"(?:ArrayJobId=([0-9]+) ArrayTaskId=([0-9]+) |HetJobId=([0-9]+) HetJobOffset=([0-9]+) )?"
)
_USER = line(r" +UserId=(?:.*\(([0-9]{1,10})\) GroupId=)?")
_STATE = line(r" +JobState=(\w*)(?: Reason=(\S*))?")
_SIZE = line(r" +NumNodes=([0-9]{0,9})\S* NumCPUs=(\S*)")
_SHARE = line(r" +Nodes=(\S+) CPU_IDs=(\S*)(?: Mem=(\S*))?(?: GRES=(\S*))?")
_AFTER_SHARES = line(r" +MinCPUsNode=")
_ACCOUNT = line(r" +Priority=\S* Nice=\S* Account=(.*) QOS=")
_RESTARTS = line(r" +Requeue=\S* Restarts=([0-9]{1,9}) ")
_EXIT_STATUS = line(r" +Requeue=.* ExitCode=(\S*)")
_PARTITION = line(r" +Partition=(\S*)")
_NODE_LIST = line(r" +NodeList=(\S*)")
_BATCH_HOST = line(r" +BatchHost=(\S*)")

_STEP_HEADER = line(r"StepId=[^\s.]*\.?(\S*)")
_STEP_NODES = line(r" +State=.* NodeList=(\S*)")
_TRES = line(r" +TRES=(\S*)")

# A job in any other state may have handed its GPUs back, and then no longer lists them.
_HOLDING = ("RUNNING", "SUSPENDED", "STOPPED", "CONFIGURING")


class Job(NamedTuple):
    reported: ReportedAllocation
    nodes: int
    is_placed: bool
    standing: Standing
    is_first_node: bool
    has_shares: bool = False  # the answer lists what the job has on each node
    is_here: bool = False
    threads_per_cpu: int | None = None


class _NodeAllocation(NamedTuple):
    """What a job has on each of some nodes. `cpu_ids` lists every thread of each of its cores."""

    nodes: str
    cpu_ids: str
    mebibytes: str
    gres: str | None


def ids_in_listing(text: str, job: str) -> ReportedAllocation | None:
    """The id that names only `job`, if `text` lists an array or a heterogeneous job.

    Slurm lists them all when asked for an array's last task or for the first component. In a
    listing, a name could pass for the end of one job and the start of the next, so no figure is
    taken from one. Nothing that a user wrote comes before the first job's ids.
    """
    listed = [(id_, _ids(*others)) for id_, *others in _HEADER.findall(text)]
    if len(listed) < 2 or not listed[0][1].array_or_het_id:
        return None
    return next((ids for id_, ids in listed if id_ == job and ids.array_or_het_id), None)


def _ids(
    array: str | None, task: str | None, leader: str | None, offset: str | None
) -> ReportedAllocation:
    return ReportedAllocation(
        array_id=f"{array}_{task}" if array else None,
        het_id=f"{leader}+{offset}" if leader else None,
    )


def jobs_listed(text: str) -> int:
    return len(_HEADER.findall(text))


def node_count(text: str) -> int:
    """The first job's, or 1. It only sets how widely calls are spread, so it is not verified."""
    size = _SIZE.search(text)
    return int(size[1]) if size and size[1] else 1


def parse_job(text: str, job: str, node: str) -> Job:
    """What `scontrol show job` says that `job` has on `node`. Raises `ValueError`."""
    if not (header := at_most_one(_HEADER, text, "JobId")):
        raise ValueError("the answer has no JobId line")
    if header[1] != job:
        raise ValueError(f"the answer is of job {header[1]}")
    user, state = at_most_one(_USER, text, "UserId"), at_most_one(_STATE, text, "JobState")
    size, shares = at_most_one(_SIZE, text, "NumNodes"), _shares(text)
    uid = int(user[1]) if user and user[1] else None
    is_placed = not (state and state[1] in NOT_PLACED)
    share = next((each for each in shares if hostlist.contains(each.nodes, node)), None)
    account, partition = label(only(_ACCOUNT, text)), label(only(_PARTITION, text))
    reported = replace(_ids(*header.groups()[1:]), uid=uid, account=account, partition=partition)
    found = Job(
        reported, node_count(text), is_placed, _standing(text, state), _is_first(text, node)
    )
    if not (is_placed and share):
        return found._replace(has_shares=is_placed and bool(shares))

    lists_gpus = share.gres or (state and state[1] in _HOLDING)
    reported = replace(
        reported,
        cpus=len(parse_bitmap(share.cpu_ids) or ()) or None,
        mem_bytes=bytes_of(share.mebibytes),
        gpu_ids=gres.gpu_ids(share.gres) if share.gres is not None and lists_gpus else None,
    )
    unit = _threads_per_cpu(share, shares, positive(parse_count, size[2])) if size else 1
    return found._replace(reported=reported, has_shares=True, is_here=True, threads_per_cpu=unit)


def parse_step(text: str, step: str, node: str, threads_per_cpu: int | None) -> ReportedAllocation:
    """What `scontrol show step` says that a step has, if all of it is on `node`.

    Slurm gives only a step's totals. It can answer with another component of a heterogeneous step,
    or with a listing, from which no figure is taken.
    """
    ids = _STEP_HEADER.findall(text)
    if len(ids) > 1 or (ids and step not in (ids[0], ids[0].partition("+")[0])):
        return UNKNOWN
    if not (listed := at_most_one(_TRES, text, "TRES")):
        raise ValueError("the answer has no TRES line")
    nodes = at_most_one(_STEP_NODES, text, "State")
    tres = dict(item.partition("=")[::2] for item in listed[1].split(","))
    if tres.get("node") != "1" or (nodes and nodes[1] != node):
        return UNKNOWN
    cpus = positive(parse_count, tres.get("cpu", ""))
    return ReportedAllocation(
        cpus=cpus * threads_per_cpu if cpus and threads_per_cpu else None,
        mem_bytes=bytes_of(tres.get("mem", "")),
    )


def _standing(text: str, state: re.Match[str] | None) -> Standing:
    restarts = only(_RESTARTS, text)
    return Standing(
        state=state[1] if state else None,
        reason=state[2] if state else None,
        exit_status=only(_EXIT_STATUS, text),
        restarts=int(restarts) if restarts else None,
    )


def _is_first(text: str, node: str) -> bool:
    if node_count(text) == 1:
        return True
    hosts = only(_BATCH_HOST, text) or only(_NODE_LIST, text) or ""
    try:
        return hostlist.expand(hosts)[:1] == [node]
    except ValueError:
        return False


def _shares(text: str) -> list[_NodeAllocation]:
    """The nodes' shares, which come together before `MinCPUsNode`. Any other is a forgery."""
    lines, after = list(_SHARE.finditer(text)), at_most_one(_AFTER_SHARES, text, "MinCPUsNode")
    for share, following in pairwise([*lines, after] if after else lines):
        if text.find("\n", share.end()) + 1 != following.start():
            raise ValueError(forged("a Nodes line out of place"))
    return [_NodeAllocation(each[1], each[2], each[3] or "", each[4]) for each in lines]


def _threads_per_cpu(
    here: _NodeAllocation, shares: list[_NodeAllocation], job_cpus: int | None
) -> int | None:
    """The threads in one of Slurm's CPUs, which is a core where `CPUs` is set to the cores."""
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
