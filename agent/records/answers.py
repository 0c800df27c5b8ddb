"""The answers to questions, which are never lines of the log."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from agent.records.node import NodeSample, Topology

CgroupVersion = Literal["v1", "v2", "hybrid"]
HistoryGapCause = Literal["new", "age", "size", "replaced", "outage", "down"]


class Gap(Struct, frozen=True, omit_defaults=True):
    """A time of which jobs may be missing. With no `since`, it is all the time before."""

    cause: Annotated[str, Meta(pattern=r"^\w{1,32}$")]  # the hub has more than a history
    since: Annotated[float, Meta(ge=0, le=1e11)] | None
    until: Annotated[float, Meta(ge=0, le=1e11)]
    host: str | None = None  # in an answer of the hub
    detail: str | None = None  # it can name a job


class UploadStatus(Struct, frozen=True):
    sent_time: float | None = None  # when the hub last confirmed a batch of this agent
    unsent: int | None = None  # the ends of jobs and steps that wait for the hub
    gaps: tuple[Gap, ...] = ()


class Share(Struct, frozen=True, kw_only=True):
    """What a step that is not running would get: the answer of `/v1/scale`."""

    cpus_online: int | None
    cpus: int | None
    cpu_scaling: int | None
    cpu_clamped: bool | None
    mem_total_bytes: int | None
    mem_allocated_bytes: int | None
    mem_scaling: int | None
    mem_clamped: bool | None


class DaemonStatus(Struct, frozen=True, kw_only=True):
    pid: int
    run_id: str
    config_file: str | None
    history_file: str | None
    uptime_seconds: float
    interval_seconds: float
    cpu_seconds: float
    rss_bytes: int
    descriptor_limit: int
    lines_dropped: int
    output_error: str | None
    reloads: int
    config_error: str | None
    upload: UploadStatus | None = None


class Status(Struct, frozen=True, kw_only=True):
    """The answer of `/v1/status`. There is no `daemon` when a command read the root itself."""

    version: str
    root: str
    cgroup: CgroupVersion | None
    schedulers: tuple[str, ...]
    sample_age_seconds: float
    failed_sources: dict[str, str]
    daemon: DaemonStatus | None
    node: NodeSample
    topology: Topology | None


class Finding(Struct, frozen=True):
    """One result of `doctor`. A `gap` costs figures that the node could give; a `note` does not."""

    check: str
    verdict: Literal["ok", "note", "gap"]
    found: str
    costs: str | None = None
    fix: str | None = None
    setting: str | None = None  # the fix as a line of YAML, if the agent's own config can make it
    command: str | None = None  # the fix as root can paste it into a shell
