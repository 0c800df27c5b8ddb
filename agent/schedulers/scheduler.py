"""The record that describes a scheduler. Only its name and layouts are required."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, field

from agent.cgroups.files import LIMITS, Limits, Table
from agent.cgroups.layout import Layout
from agent.cgroups.reader import Cgroup
from agent.node.recording import Excerpt
from agent.node.root import Root
from agent.records import Finding, StepSample
from agent.schedulers.questions import AskController

if TYPE_CHECKING:
    from agent.config.settings import ControllerSettings


class StepKind(Struct, frozen=True, kw_only=True):
    """How a step behaves. The defaults suit a job that is its own only step."""

    runs_once: bool = False  # it is over once its tasks have left; others can be given new tasks
    is_supporting: bool = False  # it may rightly be idle while its job's other steps work
    is_extern: bool = False  # the extern step, in which root's tasks are normal
    marks_first_node: bool = False  # only one of its job's nodes has such a step
    has_own_allocation: bool = False  # the controller has figures for it, apart from its job's
    # If its limits and its owner come with its first task, how long its start may wait for that.
    first_task_seconds: float | None = None


class ResolvedJob(NamedTuple):
    """What a job's path does not tell."""

    id: str | None = None
    pod: str | None = None
    cpus: int | None = None
    is_final: bool = True  # false if asking again may tell more


class Slot(NamedTuple):
    """What helps to read a job's CPUs from its weight."""

    cpus: int | None = None  # as in its `ResolvedJob`
    node_cpus: int | None = None


class Evidence(NamedTuple):
    """What `doctor` gives to a scheduler's own checks."""

    files: Mapping[str, str]  # what `Checks.read_files` returned
    steps: Sequence[StepSample]  # the scheduler's running steps
    controller: "ControllerSettings"
    is_this_machine: bool


class Service(NamedTuple):
    """A scheduler's daemon, and what `doctor` says if it runs but has made no cgroups for jobs."""

    cgroups: tuple[str, ...]  # any of these shows that it runs
    found: str
    fix: str
    setting: str | None = None  # as in a `Finding`
    fix_on_v2: str | None = None  # if its own cgroups need v1
    config: str | None = None  # it also counts as running if `Checks.read_files` gives this file


class Checks(Struct, frozen=True, kw_only=True):
    """A scheduler's part of `doctor`."""

    # The text of its config files, by path under the root. `node-agent snapshot` saves just this,
    # so it has only what `examine`, `ask_controller` and `has_epilog` need.
    read_files: Callable[[Root], Mapping[str, str]] = lambda root: {}
    examine: Callable[[Evidence], Iterable[Finding]] = lambda evidence: ()
    service: Service | None = None
    accounting_fix: Mapping[str, str] = {}  # how to get CPU and memory counters, on "v1" and "v2"


class Scheduler(Struct, frozen=True, kw_only=True, eq=False):
    """The leaf of each layout is a step, or where there is no `step` group, a whole job.

    A layout names a job by the group `job`, or by `alias` if `identify` must tell the rest. The
    groups `step`, `uid`, `node` and `cluster` are optional.
    """

    name: str  # the records' `scheduler`
    layouts: tuple[Layout, ...]
    is_optional: bool = False  # it counts only if its section of the config's `schedulers` says so
    step_kind: Callable[[str | None], StepKind] = lambda step: StepKind()

    read_id: Callable[[str], str] = str  # from how a path spells it
    array_id: Callable[[str], str | None] = lambda job: None
    # Given the job's cgroup. It runs on a thread, and so may block.
    identify: Callable[[Cgroup], ResolvedJob | None] = lambda cgroup: None

    limits: Table = field(default_factory=lambda: LIMITS)  # those that are read
    # A job's CPUs, where there is no cpuset.
    millicpus: Callable[[Limits, Slot], int | None] = lambda limits, slot: None
    # It stops a suspended job's processes, and gives their CPUs to the next job.
    suspends_by_signal: bool = False

    # The scheduler's process, such as slurmstepd, that is in a job's cgroups while the job runs.
    step_daemon: str | None = None
    helpers: str | None = None  # a pattern for the names of its processes that are not the owner's
    gives_cgroup_to_owner: bool = False

    ask_controller: AskController | None = None
    # Given the files of its `checks`: whether a script runs after each job, and delays its state.
    has_epilog: Callable[[Mapping[str, str]], bool] = lambda files: False
    # Given the cgroup of a job's script: the resources that its launchers ask for. It may block.
    launch_options: Callable[[Cgroup], tuple[str, ...] | None] = lambda script: None
    # How many GPUs its config gives the node of this name, if it says. It too may block.
    count_gpus: Callable[[Root, str], int | None] = lambda root, node: None
    read_cluster: Callable[[Root], str | None] = lambda root: None  # its name; it too may block
    checks: Checks = Checks()
    excerpts: tuple[Excerpt, ...] = ()  # what `node-agent snapshot` may save of private files


def array_id_in_brackets(job: str) -> str | None:
    """``7[3]`` for the job ``7[3].server``."""
    return match[0] if (match := re.match(r"[0-9]+\[[0-9]+\]", job)) else None
