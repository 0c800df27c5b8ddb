"""The answers that a snapshot gives, each holding only what its viewer may see."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

from agent import __version__
from agent.cgroups.files import NO_LIMIT
from agent.cgroups.mounts import version_of
from agent.monitor.snapshot import Snapshot
from agent.records import GpuSample, JobSample, Share, SourceFailed, Status, UseRecord, Viewer
from agent.runs.ids import as_written, matches

R = TypeVar("R", bound=UseRecord)

_WITHHELD = "a source is failing; an administrator can see why with `node-agent status`"


def status(snapshot: Snapshot, viewer: Viewer) -> Status:
    failing = snapshot.failures if viewer.sees_all else snapshot.node_failures
    return Status(
        version=__version__,
        root=snapshot.root,
        cgroup=version_of(snapshot.coverage.mounts),
        schedulers=tuple(snapshot.coverage.homes),
        sample_age_seconds=snapshot.sample_age_seconds,
        failed_sources={source: _error_of(source, snapshot, viewer) for source in failing},
        daemon=snapshot.daemon,
        node=snapshot.node,
        topology=snapshot.topology,
    )


def coverage_error(snapshot: Snapshot, viewer: Viewer) -> str | None:
    """Why jobs may be missing. The error of one cgroup has its path, and so a job and a uid.

    While the source `cgroups` fails, the error is that of the root or the mount, which is public.
    """
    error, is_public = snapshot.coverage.error, "cgroups" in snapshot.failures
    return error if error is None or is_public or viewer.sees_all else _WITHHELD


def _error_of(source: str, snapshot: Snapshot, viewer: Viewer) -> str:
    """Why a source is failing, unless that could tell the viewer of another user's job."""
    error = snapshot.failures[source]
    return error if viewer.sees(SourceFailed(source, error)) else _WITHHELD


def select(
    records: Iterable[R], viewer: Viewer, job: str | None = None, user: str | None = None
) -> list[R]:
    """`job` may be a list with commas, and `user` a name or a uid."""
    wanted = set(map(as_written, (job or "").split(",")))
    return [
        record
        for record in records
        if viewer.sees(record)
        and (job is None or matches(record, wanted))
        and (user is None or user in (record.user, record.uid))
    ]


def jobs_on_gpus(snapshot: Snapshot, viewer: Viewer) -> list[tuple[GpuSample, list[JobSample]]]:
    """Each GPU, with the jobs that were given it or were on it at the last tick."""
    on_each = defaultdict(list)
    for job in select(snapshot.workload.job_samples, viewer):
        for use in job.gpu_use or ():
            if use.given or use.mem_used_bytes != 0 or use.busy_percent:
                on_each[use.address, use.uuid, use.instance].append(job)
    return [(gpu, on_each[gpu.address, gpu.uuid, gpu.instance]) for gpu in snapshot.gpus.samples]


def share(snapshot: Snapshot, cpus: int | None, mem_bytes: int | None) -> Share:
    """The percentages of a step of this size. No `mem_bytes` is no limit."""
    node = snapshot.capacity
    cpu_percent, cpu_clamped = node.cpu_share(cpus and 1000 * cpus)
    mem_percent, mem_clamped = node.mem_share(mem_bytes or NO_LIMIT)
    return Share(
        cpus_online=node.cpus,
        cpus=cpus,
        cpu_scaling=cpu_percent,
        cpu_clamped=cpu_clamped,
        mem_total_bytes=node.mem_bytes,
        mem_allocated_bytes=mem_bytes,
        mem_scaling=mem_percent,
        mem_clamped=mem_clamped,
    )
