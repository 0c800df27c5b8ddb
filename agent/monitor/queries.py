"""The answers that a snapshot gives, each holding only what its viewer may see."""

from collections.abc import Iterable
from typing import TypeVar

from agent import __version__
from agent.cgroups.files import NO_LIMIT
from agent.cgroups.mounts import version_of
from agent.monitor.snapshot import Snapshot
from agent.records import Share, SourceFailed, Status, StepRecord, Viewer

R = TypeVar("R", bound=StepRecord)


def status(snapshot: Snapshot, viewer: Viewer) -> Status:
    failures = (SourceFailed(source, error) for source, error in snapshot.failures.items())
    return Status(
        version=__version__,
        root=snapshot.root,
        cgroup=version_of(snapshot.coverage.mounts),
        schedulers=tuple(snapshot.coverage.homes),
        sample_age_seconds=snapshot.sample_age_seconds,
        failed_sources={each.source: each.error for each in failures if viewer.sees(each)},
        daemon=snapshot.daemon,
        node=snapshot.node,
        topology=snapshot.topology,
    )


def select(
    steps: Iterable[R], viewer: Viewer, job: str | None = None, user: str | None = None
) -> list[R]:
    """`job` may be a list with commas, and `user` a name or a uid."""
    return [
        step
        for step in steps
        if viewer.sees(step)
        and (job is None or not _names(step).isdisjoint(job.split(",")))
        and (user is None or user in (step.user, step.uid))
    ]


def share(snapshot: Snapshot, cpus: int | None, mem_bytes: int | None) -> Share:
    """The percentages of a step of this size. No `mem_bytes` is no limit."""
    node = snapshot.capacity
    cpu_percent, cpu_clamped = node.cpu_share(cpus)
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


def _names(step: StepRecord) -> set[str]:
    """A step answers to its job's ids, alone or with its own: ``12``, ``12.0``, ``4_1``."""
    jobs = {step.job, step.array_id or step.job}
    return jobs | {f"{job}.{step.step}" for job in jobs if step.step}
