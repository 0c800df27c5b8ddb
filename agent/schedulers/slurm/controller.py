"""Asks Slurm's controller, through `scontrol`, what a job or a step has on this node."""

import re

from agent.config.settings import ControllerSettings
from agent.errors import SourceError
from agent.schedulers.grant import UNKNOWN, Grant
from agent.schedulers.scheduler import Question, Run
from agent.schedulers.slurm import scontrol

_HAS_ENDED = re.compile(r"Job step \S+ not found|Invalid job id")


async def ask(question: Question, settings: ControllerSettings, run: Run) -> Grant:
    program = settings.scontrol
    try:
        if question.step is None:
            return await _ask_job(question, program, run)
        step = f"{question.job}.{question.step}"
        return scontrol.parse_step(await run([program, "show", "step", step]))
    except scontrol.NotHereError:
        raise SourceError(
            f"Slurm has this node's jobs on no node named {question.node}; set controller.node_name"
        ) from None
    except ValueError as error:
        raise ValueError(f"{program}: {error}") from None
    except SourceError as error:
        if _HAS_ENDED.search(str(error)):
            return UNKNOWN
        raise


async def _ask_job(question: Question, program: str, run: Run) -> Grant:
    show_job = [program, "--details", "show", "job"]
    text = await run([*show_job, question.job])
    if array_id := scontrol.task_in_listing(text, question.job):
        text = await run([*show_job, array_id])
    return scontrol.parse_job(text, question.job, question.node)
