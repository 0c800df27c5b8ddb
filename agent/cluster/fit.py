"""Which nodes a request would get, by Slurm's rules for a flat topology."""

import heapq
import math
from collections.abc import Sequence

from agent.cluster.evaluation import MAX_EXACT_VISITS, Effort, Node, Request, evaluate
from agent.errors import AgentError, UsageError
from agent.formats.words import counted


class NoFitError(AgentError):
    """No selection of nodes was found for the request. The message gives the reason."""


def fit(nodes: Sequence[Node], request: Request) -> dict[str, int]:
    """The CPUs granted on each node, in the order of `nodes`. Raises `NoFitError`."""
    _check(request)
    errors = {node.host: error for node in nodes if (error := _node_error(node, request))}
    if unknown := request.required - {node.host for node in nodes}:
        raise UsageError(f"the required node {min(unknown)} is not among the nodes")
    if unusable := request.required & errors.keys():
        host = min(unusable)
        raise NoFitError(f"no fit: the required node {host} {errors[host]}")
    # A node that is not a candidate stays as None, since it splits a run of consecutive nodes.
    places = [None if node.host in errors else node for node in nodes]
    if shortfall := _shortfall(places, request):
        raise NoFitError(f"no fit: {shortfall}")

    limit = request.max_nodes or len(nodes)
    first_try = evaluate(places, request, min(limit, request.tasks or limit), Effort())
    if (grants := first_try or _retry(places, request, limit)) is None:
        raise NoFitError(
            f"no fit: Slurm's search finds no choice of nodes with {_describe_request(request)}"
        )
    return {node.host: grants[node.host] for node in nodes if node.host in grants}


def _retry(places: list[Node | None], request: Request, limit: int) -> dict[str, int] | None:
    """Retry without the `--tasks` limit, then keep dropping the node with the fewest resources."""
    candidates = list(filter(None, places))
    optional = (node for node in candidates if node.host not in request.required)
    smallest_first = sorted(
        optional, key=lambda node: node.cpus + (node.gpus if request.gpus else 0)
    )
    place_of = {node.host: place for place, node in enumerate(places) if node}
    places, dropped, effort = list(places), 0, Effort()
    while (grants := evaluate(places, request, limit, effort)) is None:
        # Slurm drops one node per retry; a search that is cut short drops an eighth of the rest.
        rest = len(smallest_first) - dropped
        count = 1 if effort.visits < MAX_EXACT_VISITS else math.ceil(rest / 8)
        dropped += count
        if dropped >= len(smallest_first) or len(candidates) - dropped < request.min_nodes:
            return None
        for node in smallest_first[dropped - count : dropped]:
            places[place_of[node.host]] = None
    return grants


def _check(request: Request) -> None:
    """Raises `UsageError` for a request that contradicts itself."""
    least = ("--min-nodes", request.min_nodes)
    cpus, tasks = ("--cpus", request.cpus), ("--tasks", request.tasks)
    required = ("the number of --required nodes", len(request.required))
    most = ("--max-nodes", request.max_nodes)
    orders = [
        (least, cpus),
        (cpus, ("--max-cpus", request.max_cpus)),
        (least, tasks),
        (tasks, cpus),
        (least, ("--gpus", request.gpus)),
        (least, most),
        (required, most),
        (required, tasks),
    ]
    for (lower, low), (upper, high) in orders:
        if low and high and low > high:
            raise UsageError(f"{lower} ({low}) is above {upper} ({high})")


def _node_error(node: Node, request: Request) -> str | None:
    """Why `node` is not a candidate; None if it is one."""
    if node.left_out:
        return f"is left out: {node.left_out}"
    if node.cpus == 0 or (request.gpus and node.gpus == 0):
        return f"has no free {'GPU' if node.cpus else 'CPU'}"
    if request.whole_node and request.max_cpus and node.cpus > request.max_cpus:
        return f"has {node.cpus} free CPUs, which is over --max-cpus"
    return None


def _shortfall(places: list[Node | None], request: Request) -> str | None:
    """Why the candidates have too few nodes, CPUs or GPUs for any selection; None if they don't."""
    candidates = list(filter(None, places))
    usable = "with a free CPU and a free GPU" if request.gpus else "with a free CPU"
    if request.whole_node and request.max_cpus:
        usable += ", and within --max-cpus"
    if len(candidates) < request.min_nodes:
        return f"wanted {counted(request.min_nodes, 'node')} {usable}, found {len(candidates)}"
    limit = min(len(candidates), request.max_nodes or len(candidates))
    which = f"the {'best ' * (limit < len(candidates))}{counted(limit, 'node')} {usable}"
    for noun, wanted, free in (
        ("CPU", request.cpus, [node.cpus for node in candidates]),
        ("GPU", request.gpus, [node.gpus for node in candidates]),
    ):
        if (most := sum(heapq.nlargest(limit, free))) < wanted:
            return f"wanted {counted(wanted, noun)}, found {most} on {which}"
    return None


def _describe_request(request: Request) -> str:
    gpus = f" and {counted(request.gpus, 'GPU')}" if request.gpus else ""
    parts = [counted(request.cpus, "CPU") + gpus]
    if request.max_nodes:
        parts.append(f"on at most {counted(request.max_nodes, 'node')}")
    if request.max_cpus:
        parts.append(f"within --max-cpus {request.max_cpus}")
    if request.required:
        parts.append("with the required ones")
    return ", ".join(parts)
