"""The record that describes a scheduler. Only its name and layouts are required."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from agent.cgroups.layout import Layout
from agent.cgroups.reader import Cgroup
from agent.node.recording import Excerpt
from agent.node.root import Root
from agent.records import Finding, StepSample
from agent.schedulers.questions import AskController


class StepKind(Struct, frozen=True, kw_only=True):
    """How a step behaves. The defaults suit a job that is its own only step."""

    runs_once: bool = False  # it is over once its tasks have left; others can be given new tasks
    is_supporting: bool = False  # it may rightly be idle while its job's other steps work
    is_placeholder: bool = False  # it only holds the job's place, and root's tasks are normal in it
    has_own_allocation: bool = False  # the controller has figures for it, apart from its job's


class Evidence(NamedTuple):
    """What `doctor` gives to a scheduler's own checks."""

    files: Mapping[str, str]  # what `Checks.read_files` returned
    steps: Sequence[StepSample]  # the scheduler's running steps
    asks_controller: bool


class Service(NamedTuple):
    """A scheduler's daemon, and what `doctor` says if it runs but has made no cgroups for jobs."""

    cgroup: str
    found: str
    fix: str


class Checks(Struct, frozen=True, kw_only=True):
    """A scheduler's part of `doctor`."""

    # The text of its config files, by path under the root. `node-agent snapshot` saves just this,
    # so it has only what `examine` needs.
    read_files: Callable[[Root], Mapping[str, str]] = lambda root: {}
    examine: Callable[[Evidence], Iterable[Finding]] = lambda evidence: ()
    service: Service | None = None
    accounting_fix: Mapping[str, str] = {}  # how to get CPU and memory counters, on "v1" and "v2"


class Scheduler(Struct, frozen=True, kw_only=True, eq=False):
    """The leaf of each layout is a step, or where there is no `step` group, a whole job.

    A layout names a job by the group `job`, or by `alias` if its path has another name in place of
    the id. The groups `step`, `uid` and `node` are optional.
    """

    name: str  # the records' `scheduler`
    layouts: tuple[Layout, ...]
    step_kind: Callable[[str | None], StepKind] = lambda step: StepKind()
    # The name of a process of its own that is in each job's cgroups for as long as the job runs.
    supervisor: str | None = None
    # The id behind an alias, given the job's cgroup. It runs on a thread, and so may block.
    find_job_id: Callable[[Cgroup], str | None] = lambda cgroup: None
    ask_controller: AskController | None = None
    # How many GPUs its config gives the node of this name, if it says. It too may block.
    count_gpus: Callable[[Root, str], int | None] = lambda root, node: None
    checks: Checks = Checks()
    excerpts: tuple[Excerpt, ...] = ()  # what `node-agent snapshot` may save of private files
