"""Finds a job's owner from the tasks of one of its steps, where no better source names one."""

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


class Evidence(NamedTuple):
    uid: int | None = None
    has_run_as_root: bool = False
    may_change: bool = False  # there are tasks, and they may be about to take their owner's uid


def examine_tasks(step: Step, now: float) -> Evidence:
    life, cgroup, tasks = step.life, step.cgroup, []
    is_leaving = life.phase is Phase.ENDED or life.is_lingering
    if cgroup and not is_leaving:
        pids = islice(pids_in(cgroup), _MOST_TASKS_READ)
        tasks = [task for pid in pids if (task := process(cgroup.root, pid))]
    if uid := next((task.uid for task in tasks if task.uid), None):
        return Evidence(uid)
    if step.kind.is_placeholder:
        return Evidence()
    supervisor = step.job.scheduler.supervisor
    has_run_as_root = step.has_run_as_root or any(task.name != supervisor for task in tasks)
    has_had_time = life.already_running or now - life.found_at >= ROOT_BELIEVED_SECONDS
    if has_run_as_root and (has_had_time or is_leaving):
        return Evidence(0, has_run_as_root)
    return Evidence(None, has_run_as_root, may_change=bool(tasks))
