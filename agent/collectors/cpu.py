"""The node's online CPUs, how busy they are, and how many of them the jobs hold."""

from agent.collectors.interface import Collector, Fields, NodeFacts
from agent.jobs.identity.allocation import whole_cpus
from agent.jobs.snapshot import JobsCpu, JobsSnapshot
from agent.node import cpus
from agent.records import Record


class CpuCollector(Collector):
    name = "cpus_online"

    _online: frozenset[int] | None = None
    _times: cpus.CpuTimes | None = None
    _used_percent: float | None = None
    _read_at = 0.0
    _jobs_at_tick: tuple[float, JobsCpu] | None = None
    _busy_for_jobs: float | None = None  # how many CPUs, on average between the last two ticks

    def read_node(self) -> None:
        root, self._online = self.context.root, None
        times = self.context.sources.read("cpu_times", lambda: cpus.cpu_times(root), optional=True)
        self._used_percent, self._times = cpus.busy_percent(self._times, times), times
        self._read_at = self.context.clock()
        self._online = cpus.online_cpus(root)

    def end_tick(self, jobs: JobsSnapshot) -> list[Record]:
        now, last, self._busy_for_jobs = self._read_at, self._jobs_at_tick, None
        if last and last[1].gaps == jobs.cpu.gaps and now > last[0]:
            self._busy_for_jobs = (jobs.cpu.seconds - last[1].seconds) / (now - last[0])
        self._jobs_at_tick = now, jobs.cpu
        return []

    def facts(self) -> Fields:
        return {"online": self._online}

    def node_fields(self, node: NodeFacts, jobs: JobsSnapshot) -> Fields:
        held, online = jobs.allocations, self._online
        used, outside, allocated, free = self._used_percent, None, None, None
        if held is not None and online and used is not None and self._busy_for_jobs is not None:
            # The node and its jobs are read a moment apart, so the jobs can seem to have used more.
            outside = round(max(0.0, used - 100 * self._busy_for_jobs / len(online)), 1)
        if held is not None and all(job.millicpus is not None for job in held):
            allocated = whole_cpus(sum(job.millicpus or 0 for job in held))
        if held is not None and allocated is not None and online:
            unpinned = online.difference(*(job.cpuset for job in held if job.cpuset))
            floating = sum(job.millicpus or 0 for job in held if not job.cpuset)
            free = max(0, len(unpinned) - whole_cpus(floating))
        return {
            "cpus_online": len(online) if online else None,
            "cpu_used_percent": used,
            "cpu_outside_jobs_percent": outside,
            "cpus_allocated": allocated,
            "cpus_free": free,
        }
