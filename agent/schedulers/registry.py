"""Every scheduler that the agent knows."""

from agent.schedulers import declared, flux, htcondor, kubernetes, lsf, patterns, pbs, slurm, torque
from agent.schedulers.scheduler import Scheduler

BUILT_IN = tuple(each.SCHEDULER for each in (slurm, pbs, torque, lsf, htcondor, flux, kubernetes))

_PRECEDENCE = (*(each.name for each in BUILT_IN), patterns.NAME, declared.SCHEDULER.name)


def precedence(scheduler: Scheduler) -> int:
    """If two schedulers have a job with one id, the lower number here gets its declaration."""
    return _PRECEDENCE.index(scheduler.name)
