"""One pass of Slurm's node selection: greedy, over runs of consecutive nodes of equal weight.

`places` is the nodes in the controller's order, with None for a node that is not a candidate.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

# Slurm's search can take hours on a large cluster. After this many node visits, it is cut short.
MAX_EXACT_VISITS = 1_500_000
_MAX_LATE_COMPARISONS = 16  # after that, a pass compares all the runs at most this often

_WEIGHT = attrgetter("weight")
_NO_GPU_CAP = 2**32  # more GPUs than any node has


class Node(NamedTuple):
    host: str
    cpus: int = 0  # free
    gpus: int = 0
    weight: int = 1  # the lower is preferred
    left_out: str | None = None  # why it may not be chosen


class Request(NamedTuple):
    cpus: int
    gpus: int = 0
    min_nodes: int = 1
    max_nodes: int | None = None
    tasks: int | None = None
    required: frozenset[str] = frozenset()
    whole_node: bool = False
    max_cpus: int | None = None


class Effort(Struct):
    visits: float = 0  # to nodes; comparing a run counts as an eighth of a visit


class _Stretch(Struct, eq=False, gc=False):
    members: list[Node]
    anchor: int | None  # how many members come before its first required node
    weight: int
    cpus: int
    usable_gpus: int


class _Need:
    """The part of the request that the nodes selected so far do not cover."""

    def __init__(self, request: Request, limit: int) -> None:
        self.cpus, self.gpus, self.nodes = request.cpus, request.gpus, request.min_nodes
        self.limit = limit
        self.grants: dict[str, int] = {}
        self._budget = request.max_cpus or request.cpus
        self._whole_node = request.whole_node

    @property
    def is_met(self) -> bool:
        return max(self.cpus, self.gpus, self.nodes) <= 0

    @property
    def _reserve(self) -> int:
        """The CPUs, and GPUs, to hold back: one for each further node that `min_nodes` requires."""
        return max(self.nodes - 1, 0)

    def gpu_cap(self) -> int:
        """The maximum number of one node's GPUs that count towards the request."""
        if self.gpus <= 0:
            return 1
        return self.gpus - self._reserve if self.gpus > self._reserve else _NO_GPU_CAP

    def is_covered_by(self, run: _Stretch) -> bool:
        return (
            run.cpus >= self.cpus
            and run.usable_gpus >= self.gpus
            and len(run.members) >= self.nodes
        )

    def take(self, node: Node, gpu_cap: int) -> None:
        share = max(1, self._budget - self._reserve)
        grant = self.grants[node.host] = node.cpus if self._whole_node else min(node.cpus, share)
        self.cpus -= grant
        self._budget -= grant
        self.gpus -= min(node.gpus, gpu_cap)
        self.nodes -= 1
        self.limit -= 1


def evaluate(
    places: Sequence[Node | None], request: Request, limit: int, effort: Effort
) -> dict[str, int] | None:
    """The CPUs granted on at most `limit` of the candidates in `places`, or None."""
    effort.visits += len(places)
    need = _Need(request, limit)
    for node in places if request.required else ():
        if node and node.host in request.required:
            need.take(node, need.gpu_cap())
    gpu_cap = need.gpu_cap()
    for run in _best_first(_runs(places, request, gpu_cap), need, effort):
        for node in _order(run, need, gpu_cap):
            need.take(node, gpu_cap)
            if need.is_met or need.limit <= 0:
                break
    # Slurm's pass lets whole nodes add up to more than `max_cpus`; here that is a failure.
    is_within = not request.max_cpus or sum(need.grants.values()) <= request.max_cpus
    return need.grants if need.is_met and is_within else None


def _runs(places: Sequence[Node | None], request: Request, gpu_cap: int) -> list[_Stretch]:
    min_cpus = (request.tasks or 0) if request.max_nodes == 1 else 0
    required = request.required
    runs: list[_Stretch] = []
    run = anchor = None  # the current run; between runs, the anchor for the next run
    follows_gap = True
    for node in places:
        if node is None or node.cpus < min_cpus:
            run = anchor = None
            follows_gap = True
            continue
        host, cpus, gpus, weight, _ = node
        if run and weight != run.weight:
            run, anchor, follows_gap = None, None, False
        usable_gpus = gpus if gpus < gpu_cap else gpu_cap
        if host in required:
            if run is None:
                anchor = 0 if follows_gap else None
            elif run.anchor is None:
                run.anchor = len(run.members)
        elif run:
            run.members.append(node)
            run.cpus += cpus
            run.usable_gpus += usable_gpus
        else:
            runs.append(run := _Stretch([node], anchor, weight, cpus, usable_gpus))
    return runs


def _best_first(runs: list[_Stretch], need: _Need, effort: Effort) -> Iterator[_Stretch]:
    """The best unused run for the remaining need, until it is met or no node may be added."""
    unused = dict.fromkeys(runs)
    anchored = len([run for run in runs if run.anchor is not None])
    comparisons = 0
    # While no run of the lowest weight could cover the need, Slurm's comparison of all runs is
    # equivalent to sorting by weight and then by CPUs, so `_best` can be skipped.
    for weight, group in groupby(sorted(runs, key=_WEIGHT), _WEIGHT):
        peers = sorted(group, key=attrgetter("cpus"), reverse=True)
        longest = max((run.members for run in peers), key=len)
        upper_bound = _Stretch(
            longest, None, weight, peers[0].cpus, max(run.usable_gpus for run in peers)
        )
        for largest in peers:
            while largest in unused:
                if need.limit <= 0 or need.is_met:
                    return
                best = largest
                may_compare = (
                    effort.visits < MAX_EXACT_VISITS or comparisons < _MAX_LATE_COMPARISONS
                )
                if may_compare and (anchored or need.is_covered_by(upper_bound)):
                    comparisons += 1
                    effort.visits += len(unused) / 8
                    best = _best(unused, need)
                del unused[best]
                anchored -= best.anchor is not None
                yield best


def _best(runs: dict[_Stretch, None], need: _Need) -> _Stretch:
    """The run that Slurm picks, for which a large one that falls short beats one that fits."""
    best, *others = runs
    best_covers = need.is_covered_by(best)
    for run in others:
        covers = need.is_covered_by(run)
        is_closer = (not best_covers or best.cpus > run.cpus) if covers else run.cpus > best.cpus
        if (
            (run.anchor is not None and best.anchor is None)
            or run.weight < best.weight
            or (run.weight == best.weight and is_closer)
        ):
            best, best_covers = run, covers
    return best


def _order(run: _Stretch, need: _Need, gpu_cap: int) -> Iterator[Node]:
    if run.anchor is not None:
        yield from run.members[run.anchor :]
        yield from reversed(run.members[: run.anchor])
        return
    sufficient = [
        n for n in run.members if n.cpus >= need.cpus and min(n.gpus, gpu_cap) >= need.gpus
    ]
    if need.nodes <= 1 and sufficient:
        yield min(sufficient, key=lambda node: node.cpus)
    else:
        yield from (node for node in run.members if need.limit > 1 or node.cpus >= need.cpus)
