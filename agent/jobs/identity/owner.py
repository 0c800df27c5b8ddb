"""Finds a job's owner from the tasks of one of its steps, where no better source names one."""

import re
from itertools import islice
from typing import NamedTuple

from agent.cgroups.tasks import pids_in
from agent.jobs.job import Step
from agent.jobs.lifecycle.state import Phase
from agent.node.processes import process

# A scheduler forks a task as root, and then calls setuid(). The job is root's only if its tasks
# still have uid 0 after this long.
ROOT_BELIEVED_SECONDS = 2.0

_MAX_TASKS_READ = 16


class TaskOwner(NamedTuple):
    uid: int | None = None
    root_since: float | None = None  # when a task of the step was first seen to have uid 0
    may_change: bool = False  # there are tasks, and they may be about to take their owner's uid


def examine_tasks(step: Step, root_since: float | None, now: float) -> TaskOwner:
    """`root_since` is that of the last call for this step."""
    life, cgroup, tasks = step.life, step.cgroup, {}
    is_leaving = life.phase is Phase.ENDED or life.is_lingering
    scheduler = step.job.scheduler
    if (
        cgroup
        and step.has_directory
        and scheduler.gives_cgroup_to_owner
        and (uid := cgroup.owner())
    ):
        return TaskOwner(uid)
    if cgroup and not is_leaving:
        pids = islice(pids_in(cgroup), _MAX_TASKS_READ)
        tasks = {pid: task for pid in pids if (task := process(cgroup.root, pid))}
    if scheduler.helpers:
        tasks = {pid: t for pid, t in tasks.items() if not re.fullmatch(scheduler.helpers, t.name)}
    if uid := next((task.uid for task in tasks.values() if task.uid), None):
        return TaskOwner(uid)
    if step.kind.is_extern:
        return TaskOwner()
    # A task that still has slurmstepd's name has yet to call setuid().
    has_begun = any(task.name != scheduler.step_daemon for task in tasks.values())
    since = now if root_since is None and has_begun else root_since
    if since is not None and (
        life.already_running or is_leaving or now - since >= ROOT_BELIEVED_SECONDS
    ):
        return TaskOwner(0, since)
    return TaskOwner(None, since, may_change=bool(tasks))
