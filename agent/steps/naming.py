"""Finds what a step's path does not say: its job's id, its owner, and the owner's name."""

import asyncio
import re
from functools import partial
from itertools import islice

from agent.node import processes
from agent.node.accounts import Lookup, user_name
from agent.node.root import Root
from agent.runtime.threads import ThreadPool
from agent.steps.model import Job, Step

# A task is root's from its fork until it takes on its user. Root's for this long, it is root's.
ROOT_BELIEVED_SECONDS = 2.0

_TITLE = re.compile(r"slurmstepd: \[([0-9]+)\.")
_MOST_TASKS_ASKED = 16


class Naming:
    def __init__(self, root: Root) -> None:
        self._root = root
        self._titles = ThreadPool(threads=4)
        self._users = Lookup(partial(user_name, root))

    def user(self, step: Step) -> str | None:
        uid = step.owner()
        return None if uid is None else self._users.get(uid)

    def expects_name(self, step: Step) -> bool:
        """Whether the owner's name is on its way."""
        uid = step.owner()
        return uid is not None and self._users.expects(uid)

    def seek_job_id(self, step: Step) -> asyncio.Task[None] | None:
        """The search, if one is needed and possible, for the id that a SLUID stands in for.

        Only slurmstepd's title has it, and reading a title can block.
        """
        job = step.job
        if not job.is_sluid:
            return None
        if job.id_search is None or job.id_search.done():
            pids = list(islice(step.supervisor.pids(), 4)) if step.supervisor else []
            job.id_search = asyncio.create_task(self._read_titles(job, pids)) if pids else None
        return job.id_search

    def seek_owner(self, step: Step) -> bool:
        """Ask the step's tasks for the job's owner. Whether asking again soon may tell more."""
        job = step.job
        if job.uid or step.cgroup is None or step.allocation().uid is not None:
            return False
        pids = () if step.life.is_leaving else islice(step.cgroup.pids(), _MOST_TASKS_ASKED)
        tasks = [task for pid in pids if (task := processes.process(self._root, pid))]
        if uid := next((task.uid for task in tasks if task.uid), None):
            job.uid = uid
            return False
        if step.id == "extern":  # its `sleep` is root's whoever owns the job
            return False
        step.ran_as_root |= any(task.name != "slurmstepd" for task in tasks)
        life = step.life
        had_time = life.already_running or life.is_leaving or life.age >= ROOT_BELIEVED_SECONDS
        if step.ran_as_root and had_time:
            job.uid = 0
        return bool(tasks) and job.uid is None

    async def _read_titles(self, job: Job, pids: list[int]) -> None:
        for pid in pids:
            title = await self._titles.call(partial(processes.title, self._root, pid))
            if match := _TITLE.match(title or ""):
                job.id, job.is_sluid = match[1], False
                return
