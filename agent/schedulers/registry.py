"""Every scheduler that the agent knows."""

from agent.schedulers import declared, lsf, patterns, pbs, slurm, torque
from agent.schedulers.scheduler import Scheduler

BUILT_IN = (slurm.SCHEDULER, pbs.SCHEDULER, torque.SCHEDULER, lsf.SCHEDULER)

_PRECEDENCE = (*(each.name for each in BUILT_IN), patterns.NAME, declared.SCHEDULER.name)


def precedence(scheduler: Scheduler) -> int:
    """If two schedulers have a job with one id, the lower number here gets its declaration."""
    return _PRECEDENCE.index(scheduler.name)
