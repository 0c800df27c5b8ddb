"""A job and a step, as the agent knows them while they run."""

import asyncio
import time

from msgspec import Struct
from msgspec.structs import astuple, replace

from agent.records import CpusSource
from agent.steps.cgroup import Cgroup, Usage
from agent.steps.grants import SILENT, Allocation, Grant, choose
from agent.steps.life import Life

_UNREAD = Usage()


class Job(Struct, eq=False, weakref=True):
    scheduler: str
    id: str
    cgroup: Cgroup | None = None
    is_sluid: bool = False  # `id` is Slurm's stand-in, and the real one is still to be found
    node_name: str | None = None
    uid: int | None = None  # as the cgroup's path or a task shows it
    controller: Grant = SILENT
    declared: Grant = SILENT
    id_search: asyncio.Task[None] | None = None
    problem: str | None = None  # with the controller's answer
    _chosen: tuple[object, Allocation] | None = None

    def look(self) -> None:
        if self.cgroup:
            self.cgroup.read_limits()

    def allocation(self) -> Allocation:
        """The same object for as long as no source has said anything new."""
        words = (self.cgroup and self.cgroup.limits, self.controller, self.declared)
        if self._chosen is None or self._chosen[0] != words:
            self._chosen = words, choose(self.grants())
        return self._chosen[1]

    def grants(self) -> list[tuple[CpusSource, Grant]]:
        own = self.cgroup.limits.grant if self.cgroup else SILENT
        return [("job", own), ("controller", self.controller), ("declared_job", self.declared)]


class CpuReading(Struct, frozen=True, gc=False):
    at: float
    seconds: float


class Step(Struct, eq=False, weakref=True):
    job: Job
    id: str | None
    key: str
    life: Life
    cgroup: Cgroup | None = None  # the job's own, where a scheduler has no steps
    supervisor: Cgroup | None = None  # where slurmstepd is
    controller: Grant = SILENT
    declared: Grant = SILENT
    usage: Usage = _UNREAD  # as last read
    known: Usage = _UNREAD  # the latest that was ever read of each figure
    most_used: int | None = None
    cpu_read: CpuReading | None = None
    cpu_sampled: CpuReading | None = None  # `cpu_read` at the last tick
    ran_as_root: bool = False
    kills_counted: int = 0
    problem: str | None = None  # with the controller's answer
    _chosen: tuple[object, Allocation] | None = None

    @property
    def name(self) -> str:
        return self.job.id if self.id is None else f"{self.job.id}.{self.id}"

    def rank(self) -> tuple[int, str, str]:
        """Sorts job 9 before job 10, and numbered steps before named ones."""
        step = self.id or ""
        return len(self.job.id), self.job.id, step.zfill(10) if step[:1].isdigit() else step

    def look(self, *, timely: bool) -> None:
        """Read the step's cgroup, if it has one."""
        populated = None
        if self.cgroup:
            self.cgroup.read_limits()
            populated = self.cgroup.populated()
            self._keep(self.cgroup.read_usage())
        self.life.saw(populated=populated, cpu_seconds=self.usage.cpu_seconds, timely=timely)

    def sample(self) -> None:
        """Read the step's use for a tick, which need not ask whether it has tasks."""
        if self.cgroup:
            self._keep(self.cgroup.read_usage(keep=True))

    def end(self, *, timely: bool) -> None:
        """The step is gone."""
        if self.cgroup and not self.life.has_begun and not self.known.cpu_seconds:
            # Any look came before its tasks did, and perhaps before its limits.
            self.usage = self.known = _UNREAD
            self.most_used = self.cpu_read = None
            self.cgroup.limits = replace(
                self.cgroup.limits, may_hide_cpus=True, may_hide_memory=True
            )
            self.life.complete = False
        self.life.end(timely=timely)

    def allocation(self) -> Allocation:
        """The same object for as long as no source has said anything new."""
        own, job = self.cgroup, self.job
        words = (
            own and own.limits,
            self.declared,
            self.controller,
            job.cgroup and job.cgroup.limits,
            job.controller,
            job.declared,
        )
        if self._chosen is None or self._chosen[0] != words:
            self._chosen = words, self._choose()
        return self._chosen[1]

    def trouble(self) -> str | None:
        """Why a figure that should be there is not."""
        for cgroup in (self.cgroup, self.job.cgroup):
            if cgroup and cgroup.reader.problem:
                return cgroup.reader.problem
        return self.problem or self.job.problem

    def owner(self) -> int | None:
        uid = self.allocation().uid
        return self.job.uid if uid is None else uid

    def _choose(self) -> Allocation:
        grants: list[tuple[CpusSource, Grant]] = [("declared", self.declared)]
        (_, of_job), *weaker = self.job.grants()
        if self.cgroup and self.cgroup is not self.job.cgroup:
            own = self.cgroup.limits
            grants.append(("step", own.grant))
            # The job's figure is the step's only if the step is known to have none.
            if own.may_hide_cpus:
                of_job = replace(of_job, cpus=None, cpuset=None)
            if own.may_hide_memory:
                of_job = replace(of_job, mem_bytes=None)
        grants += [("job", of_job), ("controller", self.controller), *weaker]
        limits = [cgroup.limits for cgroup in (self.cgroup, self.job.cgroup) if cgroup]
        is_in_doubt = any(each.may_hide_memory for each in limits)
        return choose(grants, unlimited=any(each.unlimited for each in limits) and not is_in_doubt)

    def _keep(self, usage: Usage) -> None:
        # v1 forgets a task's kills with the task's cgroup.
        if usage.oom_kills is not None and usage.oom_kills < (self.known.oom_kills or 0):
            usage = replace(usage, oom_kills=self.known.oom_kills)
        self.usage, figures = usage, astuple(usage)
        if None in figures:
            pairs = zip(figures, astuple(self.known), strict=True)
            self.known = Usage(*[old if new is None else new for new, old in pairs])
        else:
            self.known = usage
        if usage.mem_used is not None and usage.mem_used >= (self.most_used or 0):
            self.most_used = usage.mem_used
        if usage.cpu_seconds is not None:
            self.cpu_read = CpuReading(time.monotonic(), usage.cpu_seconds)
