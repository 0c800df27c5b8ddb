"""Asks Slurm's accounting about a job, as the user who runs a command. The daemon never does."""

import asyncio
import os
import re

from agent.errors import SourceError
from agent.formats.slurm_syntax import time_limit
from agent.runs.accounted import Accounted, Details
from agent.runtime.programs import output_of
from agent.runtime.threads import ThreadPool
from agent.schedulers.reported import MAX_LABEL, Outcome
from agent.schedulers.slurm.endings import Standing

TIMEOUT_SECONDS = 5.0

_JOB = re.compile(r"[0-9]{1,10}(?:[_+][0-9]{1,10})?")
# The name comes last, since it can hold the separator.
_FIELDS = "JobIDRaw,JobID,UID,Submit,Start,End,State,ExitCode,NNodes,TimelimitRaw,JobName"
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
    env = os.environ | {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
    try:
        output = asyncio.run(output_of(argv, env=env, timeout=TIMEOUT_SECONDS, pool=ThreadPool()))
    except SourceError:
        return []
    return parse_accounting(output.decode(errors="replace"))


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
