"""Reads what `scontrol show` prints, without trusting what a user wrote into it.

scontrol prints a job's name, comment and paths as they are, line breaks and all. So every figure
is taken from the start of a line, where only a line break could put a user's text, and the whole
answer is refused if a line that should appear once appears twice.
"""

import re
from itertools import pairwise

from agent.formats import hostlist
from agent.formats.units import MIB, parse_count, parse_size
from agent.node.cpus import parse_cpu_list
from agent.schedulers.grant import UNKNOWN, Grant

_HEADER = re.compile(
    r"^JobId=([0-9]+) (?:ArrayJobId=([0-9]+) ArrayTaskId=([0-9]+) )?", re.MULTILINE
)
_USER = re.compile(r"^ +UserId=\S*\(([0-9]{1,10})\) GroupId=", re.MULTILINE)
_STATE = re.compile(r"^ +JobState=(\w+)", re.MULTILINE)
_SHARE = re.compile(r"^ +Nodes=(\S+) CPU_IDs=(\S*) Mem=([0-9]{1,12})(?: GRES=(\S*))?", re.MULTILINE)
_GPUS = re.compile(r"(?:^|,)gpu(?::[^(,]*)?(?:\((?:IDX:([0-9,-]+)\))?|(?=,|$))")
_TRES = re.compile(r"^ +TRES=(\S*)", re.MULTILINE)

# A job in any other state has handed its GPUs back, and no longer lists them.
_HOLDING = ("RUNNING", "SUSPENDED", "CONFIGURING")
_NOT_PLACED = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT")


class NotHereError(ValueError):
    """The job runs, but on no node of the given name."""


def task_in_listing(text: str, job: str) -> str | None:
    """The array id under which to ask again, if `text` lists a whole array and not just `job`.

    An array's last task has the array's own id. In a listing of several jobs, a name could pass
    for the end of one and the start of the next, so no figure is taken from one.
    """
    headers = _HEADER.findall(text)
    if len(headers) < 2 or not headers[0][1]:
        return None
    return next((f"{job}_{task}" for id_, array, task in headers if id_ == array == job), None)


def parse_job(text: str, job: str, node: str) -> Grant:
    """What `scontrol --details show job` says that `job` has on `node`. Raises `ValueError`."""
    job_id, array, task = _only(_HEADER, text, "JobId")
    if job_id != job:
        raise ValueError(f"the answer is of job {job_id}")
    (uid,) = _only(_USER, text, "UserId")
    (state,) = _only(_STATE, text, "JobState")
    array_id = f"{array}_{task}" if array else None
    if state in _NOT_PLACED:
        return Grant(uid=int(uid), array_id=array_id)
    lines = list(_SHARE.finditer(text))
    # Slurm prints these lines together, so a line apart from the others is a forgery.
    if any(text.count("\n", one.end(), other.start()) > 1 for one, other in pairwise(lines)):
        raise _forged("Nodes")
    shares = [line.groups("") for line in lines if hostlist.contains(line[1], node)]
    if not shares:
        raise NotHereError(f"the job has nothing on {node}")
    if len(shares) > 1:
        raise _forged("Nodes")
    _, cpu_ids, mebibytes, gres = shares[0]
    return Grant(
        cpus=len(parse_cpu_list(cpu_ids)) or None,
        mem_bytes=int(mebibytes) * MIB or None,
        uid=int(uid),
        gpu_ids=_gpu_ids(gres) if gres or state in _HOLDING else None,
        array_id=array_id,
    )


def parse_step(text: str) -> Grant:
    """What `scontrol show step` says that a step has, if all of it is on one node."""
    (listed,) = _only(_TRES, text, "TRES")
    tres = dict(item.partition("=")[::2] for item in listed.split(","))
    if tres.get("node") != "1":
        return UNKNOWN
    return Grant(
        cpus=parse_count(tres.get("cpu", "0")) or None,
        mem_bytes=parse_size(tres.get("mem", "0")) * MIB or None,
    )


def _gpu_ids(gres: str) -> tuple[str, ...] | None:
    lists = _GPUS.findall(gres)
    if not all(lists):
        return None  # GPUs that are only counted have no ids
    return tuple(str(gpu) for gpu in sorted(parse_cpu_list(",".join(lists))))


def _only(line: re.Pattern[str], text: str, key: str) -> tuple[str, ...]:
    matches = list(line.finditer(text))
    if not matches:
        raise ValueError(f"the answer has no {key} line")
    if len(matches) > 1:
        raise _forged(key)
    return matches[0].groups(default="")


def _forged(key: str) -> ValueError:
    return ValueError(f"the answer has two {key} lines; a name or comment may be posing as one")
