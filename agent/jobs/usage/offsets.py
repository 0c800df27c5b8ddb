"""The counters of a run whose life is not that of one cgroup.

Slurm makes a job's cgroup anew for each period with steps, and its counters start from 0.
"""

from msgspec.structs import replace

from agent.cgroups.disks import DiskBytes
from agent.cgroups.files import Counters, Pressure
from agent.jobs.job import Job, Step
from agent.records import JobRecord, Offsets
from agent.runs.efficiency import seconds_between
from agent.runs.figures import highest

MAX_UNNOTED_SECONDS = 10.0  # a restart this short is taken to have hidden no whole step

_COUNTERS = (
    *("cpu_seconds", "cpu_wait_seconds", "mem_wait_seconds", "io_wait_seconds"),
    *("oom_kills", "io_read_bytes", "io_write_bytes"),
)
_A_MOMENT = 0.001  # the least that counts as unseen, once a final reading was missed


def added(usage: Counters, offsets: Offsets | None) -> Counters:
    """The run's counters, given its cgroup's."""
    if offsets is None:
        return usage

    def waited(pressure: Pressure | None, seconds: float) -> Pressure | None:
        if pressure is None or pressure.total_seconds is None:
            return pressure
        return replace(pressure, total_seconds=max(0.0, pressure.total_seconds + seconds))

    io, read, written = usage.io, offsets.io_read_bytes, offsets.io_write_bytes
    if io is None and max(read, written) > 0:
        io = DiskBytes()
    return replace(
        usage,
        io=io and DiskBytes(max(0, io.read + read), max(0, io.written + written)),
        cpu_seconds=round(max(0.0, (usage.cpu_seconds or 0) + offsets.cpu_seconds), 6),
        cpu_pressure=waited(usage.cpu_pressure, offsets.cpu_wait_seconds),
        mem_pressure=waited(usage.mem_pressure, offsets.mem_wait_seconds),
        io_pressure=waited(usage.io_pressure, offsets.io_wait_seconds),
        oom_kills=max(0, (usage.oom_kills or 0) + offsets.oom_kills),
        mem_peak=highest(usage.mem_peak, offsets.mem_peak_bytes),
    )


def unseen_seconds(tracked: Job | Step) -> float:
    """For how long its tasks may have run with no counter to show it, if they have all left."""
    life, cpu = tracked.life, tracked.readings.cpu
    earlier = tracked.origin.offsets.unseen_seconds if tracked.origin.offsets else 0
    if life.complete or not tracked.cgroup:
        return earlier
    read_at = cpu.at if cpu else life.found_at
    return earlier + max(_A_MOMENT, (life.last_task_at or tracked.sampled_at or read_at) - read_at)


def for_next_cgroup(job: Job) -> Offsets | None:
    """All that a job has used whose cgroup is gone."""
    usage = added(job.readings.known, job.origin.offsets)
    if usage.cpu_seconds is None or not job.cgroup:
        return job.origin.offsets
    pressures = (usage.cpu_pressure, usage.mem_pressure, usage.io_pressure)
    cpu, memory, io = ((each and each.total_seconds) or 0 for each in pressures)
    return Offsets(
        cpu_seconds=usage.cpu_seconds,
        cpu_wait_seconds=cpu,
        mem_wait_seconds=memory,
        io_wait_seconds=io,
        oom_kills=usage.oom_kills or 0,
        io_read_bytes=usage.io.read if usage.io else 0,
        io_write_bytes=usage.io.written if usage.io else 0,
        mem_peak_bytes=usage.mem_peak,
        unseen_seconds=round(unseen_seconds(job), 3),
        last_task_seconds=round(
            seconds_between(job.first_task_at, job.life.last_task_at or job.readings.at) or 0, 3
        ),
    )


def of_record(last: JobRecord, seconds_since: float) -> Offsets | None:
    """The same, from a record of a job that had no cgroup, or whose cgroup has gone by now."""
    before = last.cgroup_offsets
    earlier = before.unseen_seconds if before else 0
    if before and last.cgroup_key is None:
        may_have_had_step = seconds_since > MAX_UNNOTED_SECONDS
        return replace(before, unseen_seconds=round(earlier + may_have_had_step * seconds_since, 3))
    if last.cpu_seconds is None:
        return before
    return replace(
        _totals(last, 1),
        mem_peak_bytes=last.mem_peak_bytes,
        unseen_seconds=round(earlier + max(_A_MOMENT, seconds_since), 3),
        last_task_seconds=round(seconds_between(last.start_time, last.read_time) or 0, 3),
    )


def together(earlier: Offsets | None, later: Offsets | None) -> Offsets | None:
    if not (earlier and later):
        return earlier or later
    sums = {
        name: getattr(earlier, name) + getattr(later, name)
        for name in (*_COUNTERS, "unseen_seconds")
    }
    return replace(
        later, **sums, mem_peak_bytes=highest(earlier.mem_peak_bytes, later.mem_peak_bytes)
    )


def less(end: JobRecord) -> Offsets:
    """For the next run in the same cgroup, which leaves out what has been counted up to `end`."""
    counted, earlier = _totals(end, -1), end.cgroup_offsets or Offsets()
    return Offsets(**{name: getattr(counted, name) + getattr(earlier, name) for name in _COUNTERS})


def _totals(record: JobRecord, sign: int) -> Offsets:
    age = seconds_between(record.start_time, record.read_time) or 0
    waits = (record.cpu_wait_percent, record.mem_wait_percent, record.io_wait_percent)
    cpu, memory, io = (round(sign * (percent or 0) / 100 * age, 3) for percent in waits)
    return Offsets(
        cpu_seconds=sign * (record.cpu_seconds or 0),
        cpu_wait_seconds=cpu,
        mem_wait_seconds=memory,
        io_wait_seconds=io,
        oom_kills=sign * (record.oom_kills or 0),
        io_read_bytes=sign * (record.io_read_bytes or 0),
        io_write_bytes=sign * (record.io_write_bytes or 0),
    )
