"""Finds a job's owner from the tasks of one of its steps, where no better source names one."""

import re
from itertools import islice
from typing import NamedTuple

from agent.cgroups.tasks import pids_in
from agent.jobs.lifecycle import Phase
from agent.jobs.model import Step
from agent.node.processes import process

# A scheduler forks a task as root, and then calls setuid(). The job is root's only if its tasks
# still have uid 0 after this long.
ROOT_BELIEVED_SECONDS = 2.0

_MOST_TASKS_READ = 16


class TaskOwner(NamedTuple):
    uid: int | None = None
    root_since: float | None = None  # when a task of the step was first seen to have uid 0
    may_change: bool = False  # there are tasks, and they may be about to take their owner's uid
    root_task: int | None = None  # while this process is root's, the others need not be read


def is_still_roots(step: Step) -> bool:
    task = process(step.cgroup.root, step.root_task) if step.cgroup and step.root_task else None
    return task is not None and task.uid == 0


def examine_tasks(step: Step, now: float) -> TaskOwner:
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
        pids = islice(pids_in(cgroup), _MOST_TASKS_READ)
        tasks = {pid: task for pid in pids if (task := process(cgroup.root, pid))}
    if scheduler.helpers:
        tasks = {pid: t for pid, t in tasks.items() if not re.fullmatch(scheduler.helpers, t.name)}
    if uid := next((task.uid for task in tasks.values() if task.uid), None):
        return TaskOwner(uid)
    roots = [pid for pid, task in tasks.items() if task.name != scheduler.supervisor]
    # A task that still has its supervisor's name has yet to call setuid(). With no supervisor, any
    # process of root's may start the owner's later.
    have_all_begun = scheduler.supervisor is not None and len(roots) == len(tasks)
    root_task = roots[0] if roots and have_all_begun else None
    if step.kind.is_placeholder:
        return TaskOwner(root_task=root_task)
    since = step.root_since
    if since is None and roots:
        since = now
    if since is not None and (
        life.already_running or is_leaving or now - since >= ROOT_BELIEVED_SECONDS
    ):
        return TaskOwner(0, since, root_task=root_task)
    return TaskOwner(None, since, may_change=bool(tasks))
