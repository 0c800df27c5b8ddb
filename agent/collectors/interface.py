"""What every collector is given, and what it may give back."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct

from agent.config import Config
from agent.jobs.snapshot import JobsSnapshot, LiveJob
from agent.node.root import Root
from agent.records import Emit, Finding, Gpu, JobRecord, Record, StepRecord, Topology
from agent.runtime.sources import Sources

Fields = Mapping[str, Any]


class Context(NamedTuple):
    root: Root
    sources: Sources
    emit: Emit
    watch: bool  # true for the daemon and `top`
    needs_topology: bool = True  # and not only which GPUs there are
    note_faults: Callable[[Sequence[str]], None] = lambda faults: None  # tells every collector
    clock: Callable[[], float] = time.monotonic


class NodeFacts(Struct, frozen=True, kw_only=True):
    """What the collectors have found, for each other and for the jobs."""

    name: str  # the scheduler's name for this node
    online: frozenset[int] | None = None
    mem_total_kb: int | None = None
    topology: Topology | None = None
    gpus: Sequence[Gpu] = ()
    gpu_watts: float | None = None  # of all the GPUs since the last tick, if they were being read
    gpu_seconds: float = math.inf  # for how long they have been read without a pause
    gpu_watts_by_job: Mapping[str, float] = {}  # by key, of those that a job has to itself
    clusters: Mapping[str, str] = {}  # each scheduler's name for its cluster


class Collector:
    """One source of figures, of the node or by job. It overrides only what it has.

    A method may raise: that is reported as the failure of the source `name`, and costs only this
    collector's figures. No method may block, so slow work goes to a thread or a child process.
    """

    name: ClassVar[str]

    def __init__(self, context: Context, config: Config) -> None:
        self.context = context
        self.config = config

    def configure(self, config: Config) -> None:
        self.config = config

    async def probe(self, node: NodeFacts) -> None:
        """Look at what seldom changes: at the start, and on the topology's schedule."""

    def needs_probe(self, node: NodeFacts) -> bool:
        return False

    # A tick calls these, in this order.

    def read_node(self) -> None:
        """Read the node's own files."""

    async def read_jobs(self) -> None:
        """Catch up with the jobs, just before their samples. It is cancelled after some seconds."""

    async def measure(self, node: NodeFacts) -> None:
        """Read its `Poller`s, with this tick's facts at hand. A health check does not call it."""

    def end_tick(self, jobs: JobsSnapshot) -> Sequence[Record]:
        """Begin the next period. Returns its own lines for the last one, all of one kind."""
        return ()

    # What it has found.

    def facts(self) -> Fields:
        """Its fields of `NodeFacts`."""
        return {}

    def node_fields(self, node: NodeFacts, jobs: JobsSnapshot) -> Fields:
        """Its fields of `node_sample`."""
        return {}

    def problems(self) -> Sequence[str] | None:
        """The health checks that fail; None if it cannot tell yet."""
        return ()

    def findings(self, node: NodeFacts, jobs: JobsSnapshot) -> Iterable[Finding]:
        """What `doctor` should say."""
        return ()

    # A collector by job also has these. It knows a job or a step by its key.

    @property
    def follows_jobs(self) -> bool:
        """Whether to call `follow` and `job_fields`. They cost nothing while this is false."""
        return False

    def follow(self, jobs: Sequence[LiveJob]) -> None:
        """Take all the jobs, whenever any may have changed."""

    def job_fields(self, record: JobRecord | StepRecord) -> Fields:
        """Its fields of a job's or a step's start, sample or end."""
        return {}

    def restore(self, last: JobRecord | StepRecord) -> None:
        """Carry on from a record that the agent's previous run wrote."""

    def note_faults(self, faults: Sequence[str], job_keys: Iterable[str]) -> None:
        """Hardware has just failed, in these words, while these jobs ran."""

    def close(self) -> None:
        """Stop all that it runs in the background."""
