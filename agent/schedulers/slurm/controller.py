"""Asks Slurm's controller, through `scontrol`, what a job or step has here, and how a job ended.

Only `--details` gives a job's share of one node, and with it scontrol also downloads the table of
all nodes. So a job is first asked about without it. That is often enough, and otherwise it tells
how many nodes are about to ask, so that they can spread their calls.
"""

import re
import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from agent.errors import SourceError
from agent.records import Request
from agent.schedulers.questions import Question, Reply, RunProgram, UnknownJobError
from agent.schedulers.reported import ReportedAllocation
from agent.schedulers.slurm import gres, request, scontrol

if TYPE_CHECKING:
    from agent.config.settings import ControllerSettings

# Without --all, the steps of a hidden or AllowGroups partition are left out. Without --local,
# each call first asks whether there is a federation.
_FLAGS = ("--all", "--local")
_NOT_FOUND = re.compile(r"Job (?:step )?\S+ not found|Invalid job id")
_HIDDEN = (
    "Slurm says that a job that runs on this node does not exist; "
    "under PrivateData=jobs, the agent's user must be a Slurm operator"
)


async def ask(question: Question, settings: "ControllerSettings", run: RunProgram) -> Reply:
    command = [settings.scontrol, *_FLAGS]
    try:
        return await (_ask_job if question.step is None else _ask_step)(question, command, run)
    except ValueError as error:
        raise ValueError(f"{settings.scontrol}: {error}") from None
    except SourceError as error:
        if not _NOT_FOUND.search(str(error)):
            raise
        if question.step is None:
            raise UnknownJobError(_HIDDEN) from None
        return Reply()  # Slurm forgets a step as soon as it ends


async def _ask_job(question: Question, command: list[str], run: RunProgram) -> Reply:
    if (earlier := question.earlier) and earlier.ask_again_as:
        details = [] if question.is_brief else ["--details"]
        text = await run([*command, *details, "show", "job", earlier.ask_again_as])
        reply = _with_share(_parse(text, question), question)
        return replace(reply, own_id=earlier.ask_again_as)
    if earlier:
        job = _parse(await run([*command, "show", "job", earlier.own_id or question.job]), question)
        outcome, reported = job.standing.outcome(earlier.restarts), earlier.reported
        if job.standing.restarts == earlier.restarts:  # an operator may have given it more time
            reported = replace(reported, time_limit_seconds=job.reported.time_limit_seconds)
        return replace(
            earlier, reported=reported, outcome=outcome, is_ending=job.standing.is_ending
        )
    if question.is_alone and _needs_details(question, may_have_gpus=question.node_gpus != 0):
        command = [*command, "--details"]
    text = await run([*command, "show", "job", question.array_or_het_id or question.job])
    reply = _first_reply(text, question)
    return replace(reply, own_id=question.array_or_het_id)


def _parse(text: str, question: Question) -> scontrol.Job:
    job = scontrol.parse_job(text, question.job, question.node)
    reported = request.with_request(job, text, question.files)
    earlier = question.earlier and question.earlier.reported.request
    size = earlier.array_tasks if earlier else _array_size(reported, text, question)
    return job._replace(
        reported=replace(reported, request=replace(reported.request or Request(), array_tasks=size))
    )


def _array_size(reported: ReportedAllocation, text: str, question: Question) -> int | None:
    """The array's size, which Slurm shows only when asked by the id of its last task."""
    is_last = not question.array_or_het_id and (reported.array_id or "").startswith(
        f"{question.job}_"
    )
    return request.array_size(text, question.files, time.time()) if is_last else None


async def _ask_step(question: Question, command: list[str], run: RunProgram) -> Reply:
    of_job, step = question.earlier or Reply(), question.step or ""
    # An array's last task has the array's own id, under which Slurm lists every task's steps.
    array_id = of_job.reported.array_id or ""
    job = array_id if array_id.startswith(f"{question.job}_") else question.job
    # scontrol refuses +0, and without it gives the first component of a heterogeneous step.
    text = await run([*command, "show", "step", f"{job}.{step.removesuffix('+0')}"])
    reported = scontrol.parse_step(text, step, question.node, of_job.threads_per_cpu)
    if reported.cpus and of_job.reported.cpus:  # whatever Slurm counts, a step is within its job
        reported = replace(reported, cpus=min(reported.cpus, of_job.reported.cpus))
    return Reply(reported=reported)


def _first_reply(text: str, question: Question) -> Reply:
    if ids := scontrol.ids_in_listing(text, question.job):
        return Reply(
            reported=replace(ids, request=Request(array_tasks=_array_size(ids, text, question))),
            nodes=scontrol.node_count(text),
            ask_again_as=ids.array_or_het_id,
        )
    job = _parse(text, question)
    if job.has_shares or not job.is_placed or question.is_late or question.is_brief:
        return _with_share(job, question)
    # An exclusive job gets all of a node's GPUs without asking for any.
    may_have_gpus = question.node_gpus != 0 or gres.is_requested_in(text)
    own_id = question.array_or_het_id or question.job
    return replace(
        _reply(job, question),
        reported=replace(job.reported, gpu_ids=None if may_have_gpus else ()),
        ask_again_as=own_id if _needs_details(question, may_have_gpus) else None,
    )


def _needs_details(question: Question, may_have_gpus: bool) -> bool:
    return question.needs_size or (question.needs_gpus and may_have_gpus)


def _with_share(job: scontrol.Job, question: Question) -> Reply:
    if job.has_shares and not job.is_here and not question.is_late:
        raise UnknownJobError(
            f"Slurm has this node's jobs on no node named {question.node}; set controller.node_name"
        )
    return _reply(job, question)


def _reply(job: scontrol.Job, question: Question) -> Reply:
    restarts = None if question.is_late else job.standing.restarts
    may_be_over = question.is_late or question.is_brief  # so PENDING means that it was requeued
    return Reply(
        reported=job.reported,
        nodes=job.nodes,
        threads_per_cpu=job.threads_per_cpu,
        restarts=restarts,
        asks_outcome=job.is_first_node,
        outcome=job.standing.outcome(restarts) if job.is_placed or may_be_over else None,
        is_ending=job.standing.is_ending,
    )
