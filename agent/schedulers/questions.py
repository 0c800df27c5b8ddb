"""The questions that are put to a scheduler's controller, and its replies."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from agent.errors import SourceError
from agent.schedulers.reported import UNKNOWN, Outcome, ReportedAllocation

if TYPE_CHECKING:  # `node-agent declare` runs in every Prolog, and need not load YAML
    from agent.config.settings import ControllerSettings


class Reply(Struct, frozen=True, kw_only=True):
    reported: ReportedAllocation = UNKNOWN
    nodes: int = 1  # the job's nodes, each of which is asking the same
    ask_again_as: str | None = None  # the job's id in one more call, which gives the rest
    threads_per_cpu: int | None = None  # a controller may count a whole core as one CPU
    own_id: str | None = None  # the id that gives this job alone, where its usual one gives more
    restarts: int | None = None  # before this run of the job
    asks_outcome: bool = False  # this is the one node of the job that is to ask how it ended
    outcome: Outcome | None = None
    is_ending: bool = False  # the controller will soon know the outcome


class Question(Struct, frozen=True, kw_only=True):
    """What does this job or step have on this node? Once that is known: how has the job ended?"""

    job: str
    step: str | None
    node: str
    earlier: Reply | None  # the last reply about the job
    needs_size: bool  # the job's cgroups lack its CPUs or its memory
    needs_gpus: bool  # no declaration names the job's GPUs
    node_gpus: int | None
    is_late: bool = False  # the run ended while the agent was down, and another may have followed
    is_brief: bool = False  # calls are scarce, so none is spent on the job's share of this node
    array_or_het_id: str | None = None  # the job's id in its array or heterogeneous job, if known
    files: Mapping[str, str] = {}  # what the scheduler's `Checks.read_files` gives
    is_alone: bool = False  # a command asks, so the job's other nodes are not asking the same


class UnknownJobError(SourceError):
    """The controller has no such job on this node. That is normal once the job has ended."""


RunProgram = Callable[[Sequence[str]], Awaitable[str]]  # runs a program, and returns its output
# Makes one call. Raises `SourceError` if the controller fails, and `ValueError` if only this
# answer is unusable.
AskController = Callable[[Question, "ControllerSettings", RunProgram], Awaitable[Reply]]
