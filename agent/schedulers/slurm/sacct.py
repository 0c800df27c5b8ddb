"""Runs `sacct`: for one job in a command, and for all jobs in the hub. The daemon never does."""

import asyncio
import os
import re
import secrets
import time

from msgspec.structs import replace

from agent.errors import SourceError
from agent.formats.slurm_syntax import time_limit
from agent.runs.accounted import Accounted, Details, Wanted
from agent.runs.periods import Period
from agent.runtime.programs import output_of
from agent.runtime.threads import ThreadPool
from agent.schedulers.reported import MAX_LABEL, Outcome, label
from agent.schedulers.slurm.endings import Standing

TIMEOUT_SECONDS = 5.0
HUB_TIMEOUT_SECONDS = 120.0

_JOB = re.compile(r"[0-9]{1,10}(?:[_+][0-9]{1,10})?")
# The name comes last, since it can hold the separator.
_FIELDS = "JobIDRaw,JobID,UID,Submit,Start,End,State,ExitCode,NNodes,TimelimitRaw,JobName"
_ALL_FIELDS = f"Cluster,Account,Partition,NodeList,{_FIELDS}"
_ROW = re.compile(
    r"^([0-9]{1,10})\|([^|\n]+)\|([0-9]{1,10})\|([0-9]{1,11})" + r"\|([^|\n]*)" * 6 + r"\|(.*)",
    re.MULTILINE,
)
_RANGE = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([1-9][0-9]{0,9}))?)?")


def accounting_of(job: str) -> list[Accounted]:
    """What sacct has of the job; nothing if there is no sacct, no slurmdbd or no answer."""
    if not _JOB.fullmatch(job):
        return []
    argv = ["sacct", "--allocations", "--duplicates", "-nP", "-o", _FIELDS, "-j", job]
    try:
        return parse_accounting(asyncio.run(_output(argv, TIMEOUT_SECONDS, ThreadPool())))
    except SourceError:
        return []


async def everyones_jobs(program: str, pool: ThreadPool, which: Wanted) -> list[Accounted]:
    """Raises `SourceError`. The separator is random, so that no job's name can forge a row."""
    separator, now = f"|{secrets.token_hex(8)}|", time.time()
    argv = [program, "--allusers", "--allocations", "--duplicates", "-nP", "-o", _ALL_FIELDS]
    argv.append(f"--delimiter={separator}")
    if isinstance(which, Period):
        since, until = (f"now-{max(0, round(now - edge))}" for edge in which)
        argv += [f"--starttime={since}", f"--endtime={until}"]
    else:
        argv += ["-j", ",".join(which)]
    return parse_everyones(await _output(argv, HUB_TIMEOUT_SECONDS, pool), separator)


async def _output(argv: list[str], timeout: float, pool: ThreadPool) -> str:
    env = os.environ | {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
    return (await output_of(argv, env=env, timeout=timeout, pool=pool)).decode(errors="replace")


def parse_everyones(text: str, separator: str) -> list[Accounted]:
    entries = []
    for line in text.split("\n"):
        *labels, rest = line.split(separator, 4)
        if len(labels) == 4 and (row := _ROW.fullmatch(rest.replace(separator, "|"))):
            entry, (cluster, account, partition) = _entry(*row.groups()), map(label, labels[:3])
            # A job that never started has all the partitions that it could have run in.
            has_started = entry.start_time and labels[3] != "None assigned"
            hosts, partition = (labels[3], partition) if has_started else (None, None)
            details = replace(entry.details, account=account, partition=partition)
            entries.append(replace(entry, cluster=cluster, hosts=hosts, details=details))
    return entries


def parse_accounting(text: str) -> list[Accounted]:
    """The rows of sacct's output. Any other line is the rest of a name with a line break."""
    return [_entry(*row) for row in _ROW.findall(text)]


def _entry(job: str, alias: str, uid: str, submit: str, *others: str) -> Accounted:
    start, end, state, status, nodes, minutes, name = others
    outcome = Standing(state=state.partition(" ")[0], exit_status=status).outcome(0) or Outcome()
    return Accounted(
        job=job,
        uid=uid,
        submit_time=int(submit),
        start_time=_number(start),
        end_time=_number(end),
        tasks=_tasks_in(alias),
        details=Details(
            array_id=alias if "_" in alias else None,
            het_id=alias if "+" in alias else None,
            name=name[:MAX_LABEL],
            nodes=_number(nodes),
            time_limit_seconds=time_limit(60 * (_number(minutes) or 0)),
            state=None if state == "PENDING" else outcome.state,
            exit_code=outcome.exit_code,
            exit_signal=outcome.exit_signal,
        ),
    )


def _number(text: str) -> int | None:
    return int(text) or None if re.fullmatch(r"[0-9]{1,11}", text) else None


def _tasks_in(alias: str) -> int:
    """Counts a row's tasks. Those not yet started share one, such as ``4_[5-9:2,12%3]``."""
    ranges = _RANGE.findall(alias.partition("[")[2].partition("%")[0])
    counts = (len(range(int(a), int(b or a) + 1, int(step or 1))) for a, b, step in ranges)
    return max(1, sum(counts))
