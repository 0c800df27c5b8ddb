"""A job and a step, as the agent knows them while they run."""

import asyncio
import time
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from agent.records import CpusSource
from agent.steps.cgroup import Cgroup, Usage
from agent.steps.grants import SILENT, Allocation, Grant, choose
from agent.steps.life import Life

_UNREAD = Usage()


@dataclass(eq=False)
class Job:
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

    def look(self) -> None:
        if self.cgroup:
            self.cgroup.read_limits()

    def allocation(self) -> Allocation:
        return choose(self.grants())

    def grants(self) -> list[tuple[CpusSource, Grant]]:
        own = self.cgroup.grant if self.cgroup else SILENT
        return [("job", own), ("controller", self.controller), ("declared_job", self.declared)]


class CpuReading(NamedTuple):
    at: float
    seconds: float


@dataclass(eq=False)
class Step:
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

    def end(self, *, timely: bool) -> None:
        """The step is gone."""
        if self.cgroup and not self.life.begun.done() and not self.known.cpu_seconds:
            # Any look came before its tasks did, and perhaps before its limits.
            self.usage = self.known = _UNREAD
            self.most_used = self.cpu_read = None
            self.cgroup.may_hide_cpus = self.cgroup.may_hide_memory = True
            self.life.complete = False
        self.life.end(timely=timely)

    def allocation(self) -> Allocation:
        grants: list[tuple[CpusSource, Grant]] = [("declared", self.declared)]
        (_, of_job), *weaker = self.job.grants()
        if self.cgroup and self.cgroup is not self.job.cgroup:
            grants.append(("step", self.cgroup.grant))
            # The job's figure is the step's only if the step is known to have none.
            if self.cgroup.may_hide_cpus:
                of_job = replace(of_job, cpus=None, cpuset=None)
            if self.cgroup.may_hide_memory:
                of_job = replace(of_job, mem_bytes=None)
        grants += [("job", of_job), ("controller", self.controller), *weaker]
        cgroups = [cgroup for cgroup in (self.cgroup, self.job.cgroup) if cgroup]
        unlimited = any(c.unlimited for c in cgroups) and not any(
            c.may_hide_memory for c in cgroups
        )
        return choose(grants, unlimited=unlimited)

    def trouble(self) -> str | None:
        """Why a figure that should be there is not."""
        parts = (self.cgroup, self.job.cgroup, self, self.job)
        return next((part.problem for part in parts if part and part.problem), None)

    def owner(self) -> int | None:
        uid = self.allocation().uid
        return self.job.uid if uid is None else uid

    def _keep(self, usage: Usage) -> None:
        known = Usage._make(
            old if new is None else new for new, old in zip(usage, self.known, strict=True)
        )
        # v1 forgets a task's kills with the task's cgroup.
        if usage.oom_kills is not None and usage.oom_kills < (self.known.oom_kills or 0):
            known = known._replace(oom_kills=self.known.oom_kills)
            usage = usage._replace(oom_kills=self.known.oom_kills)
        self.usage, self.known = usage, known
        if usage.mem_used is not None:
            self.most_used = max(usage.mem_used, self.most_used or 0)
        if usage.cpu_seconds is not None:
            self.cpu_read = CpuReading(time.monotonic(), usage.cpu_seconds)
