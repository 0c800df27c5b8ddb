"""The records: every line that the agent writes, and every answer on its socket.

A record's tag is its line's `event`. A figure that is not known is None. Fields are public: add,
but never rename or remove. A record is in `node-agent schema` once it is imported here.
"""

from agent.records.accounting import AccountingGap, GapCause, JobFinished, RecordRejected
from agent.records.answers import CgroupVersion, DaemonStatus, Finding, Share, Status
from agent.records.base import SCHEMA, Audience, Emit, Record, Viewer, discard
from agent.records.daemon import (
    AgentStarted,
    AgentStopped,
    ConfigRejected,
    ConfigReloaded,
    InternalError,
    LinesDropped,
    SourceFailed,
    SourceRecord,
    SourceRecovered,
)
from agent.records.gpus import GpuError, GpuSample, GpuTotals, GpuUse
from agent.records.jobs import (
    CpusSource,
    JobEnded,
    JobRecord,
    JobSample,
    JobStarted,
    MemSource,
    Request,
    StepEnded,
    StepRecord,
    StepSample,
    StepStarted,
    UseRecord,
)
from agent.records.node import (
    Domain,
    Gpu,
    Health,
    NodeSample,
    Topology,
    TopologyChanged,
    TopologySource,
)
from agent.records.runs import Point, Run

__all__ = [
    "SCHEMA",
    "AccountingGap",
    "AgentStarted",
    "AgentStopped",
    "Audience",
    "CgroupVersion",
    "ConfigRejected",
    "ConfigReloaded",
    "CpusSource",
    "DaemonStatus",
    "Domain",
    "Emit",
    "Finding",
    "GapCause",
    "Gpu",
    "GpuError",
    "GpuSample",
    "GpuTotals",
    "GpuUse",
    "Health",
    "InternalError",
    "JobEnded",
    "JobFinished",
    "JobRecord",
    "JobSample",
    "JobStarted",
    "LinesDropped",
    "MemSource",
    "NodeSample",
    "Point",
    "Record",
    "RecordRejected",
    "Request",
    "Run",
    "Share",
    "SourceFailed",
    "SourceRecord",
    "SourceRecovered",
    "Status",
    "StepEnded",
    "StepRecord",
    "StepSample",
    "StepStarted",
    "Topology",
    "TopologyChanged",
    "TopologySource",
    "UseRecord",
    "Viewer",
    "discard",
]
