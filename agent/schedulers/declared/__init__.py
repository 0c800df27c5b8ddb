"""Jobs and steps that a Prolog or any launcher declares in files, and that may have no cgroup."""

from agent.schedulers.scheduler import Scheduler

SCHEDULER = Scheduler(name="declared", layouts=())
