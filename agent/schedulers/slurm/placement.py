"""Asks Slurm which nodes a job has run on."""

import os
import re

from agent.config.settings import ControllerSettings
from agent.errors import SourceError
from agent.formats import hostlist
from agent.runtime.programs import output_of
from agent.runtime.threads import ThreadPool

_NO_NODES = ("", "None assigned", "(null)")


async def nodes_of(job: str, settings: ControllerSettings) -> list[str]:
    """Raises `ValueError`, with what each of Slurm's commands said.

    sacct knows old jobs and every run of a requeued one, but needs slurmdbd. The controller
    forgets a job some minutes after its end.
    """
    sacct = ["sacct", "--allocations", "--duplicates", "-nP", "-o", "NodeList", "-j", job]
    scontrol = [settings.scontrol, "--all", "show", "job", job]
    errors = []
    for argv, lists_in in ((sacct, str.splitlines), (scontrol, _node_lists)):
        try:
            output = await output_of(
                argv, env=os.environ, timeout=settings.timeout, pool=ThreadPool()
            )
            lists = {each.strip() for each in lists_in(output.decode(errors="replace"))}
            if listed := ",".join(lists.difference(_NO_NODES)):
                return hostlist.in_order(hostlist.expand(listed))
            errors.append(f"{argv[0]} lists none")
        except (SourceError, ValueError) as error:
            errors.append(str(error))
    raise ValueError("; ".join(errors))


def _node_lists(text: str) -> list[str]:
    """The job's hostlists. Among several jobs, a name with a line break could add any host."""
    lists = re.findall(r"(?m)^ +NodeList=(\S*)", text)
    if len(lists) > 1:
        raise ValueError("scontrol lists several jobs")
    return lists
