"""The cluster's switches, from Slurm's `topology.conf` or `topology.yaml`."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import yaml

from agent.cluster.conf_syntax import Line, lines_of, text_of
from agent.errors import SourceError, quoted
from agent.formats import hostlist

MAX_LEVELS = 32


class Switch(NamedTuple):
    name: str
    level: int  # 0 for a leaf
    nodes: frozenset[str]
    children: tuple[str, ...]
    below: frozenset[str]  # every switch under it


Switches = dict[str, Switch]  # in the file's order; empty for a flat topology


def read_switches(path: str) -> Switches:
    """Raises `SourceError`."""
    if path.lower().endswith((".yaml", ".yml")):
        lines = _yaml_lines(path)
        return {} if lines is None else _assemble(path, lines)
    return _assemble(path, lines_of(path))


def address_of(node: str, switches: Switches) -> tuple[str, str]:
    """`SLURM_TOPOLOGY_ADDR`, and its pattern."""
    levels = range(max((switch.level for switch in switches.values()), default=-1), -1, -1)
    above = [switch for switch in switches.values() if node in switch.nodes]
    parts = [hostlist.fold(s.name for s in above if s.level == level) for level in levels]
    return ".".join([*parts, node]), "switch." * len(parts) + "node"


def _assemble(path: str, lines: Iterable[Line]) -> Switches:
    defined: dict[str, Line] = {}
    for line in lines:
        if not (name := line.pairs.get("switchname")):
            raise line.error("expected a switch; only tree and flat topologies are read")
        if name in defined:
            raise line.error(f"switch {quoted(name)} is defined twice")
        if ("nodes" in line.pairs) == ("switches" in line.pairs):
            raise line.error(f"switch {quoted(name)} needs either nodes or switches under it")
        defined[name] = line
    if not defined:
        raise SourceError(f"{path}: has no switches")

    children = {name: line.hosts("switches") for name, line in defined.items()}
    for name, line in defined.items():
        if unknown := [child for child in children[name] if child not in defined]:
            raise line.error(f"there is no switch {quoted(unknown[0])}")
    try:
        upward = list(TopologicalSorter(children).static_order())
    except CycleError as error:
        name = error.args[1][0]
        raise defined[name].error(f"switch {quoted(name)} is under itself") from None

    built: Switches = {}
    for name in upward:
        under = [built[child] for child in children[name]]
        if (level := max((child.level + 1 for child in under), default=0)) >= MAX_LEVELS:
            raise defined[name].error(f"over the limit of {MAX_LEVELS} levels of switches")
        nodes = frozenset(defined[name].hosts("nodes")).union(*(child.nodes for child in under))
        below = frozenset(children[name]).union(*(child.below for child in under))
        built[name] = Switch(name, level, nodes, tuple(children[name]), below)
    return {name: built[name] for name in defined}


def _yaml_lines(path: str) -> Iterator[Line] | None:
    """The default topology's switches, as `topology.conf` would have them; None if it is flat."""
    try:
        document = yaml.compose(text_of(path), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SourceError(f"{path}: line {line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError):
        raise SourceError(f"{path}: not valid YAML, or nested too deeply") from None
    topologies = [_fields(node) for node in _items(document)]
    if not topologies:
        raise SourceError(f"{path}: expected a list of topologies")
    chosen = next(
        (each for each in topologies if _is_true(each.get("cluster_default"))), topologies[0]
    )
    if "tree" not in chosen:
        if _is_true(chosen.get("flat")):
            return None
        raise SourceError(f"{path}: the default topology is neither a tree nor flat")
    names = {"switch": "switchname", "children": "switches", "nodes": "nodes"}
    return (
        Line(
            f"{path}: line {node.start_mark.line + 1}",
            {
                names[key]: _text(value)
                for key, value in _fields(node).items()
                if key in names and _text(value)
            },
        )
        for node in _items(_fields(chosen["tree"]).get("switches"))
    )


def _items(node: yaml.Node | None) -> list[yaml.Node]:
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _fields(node: yaml.Node) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return {_text(key).lower(): value for key, value in pairs}


def _text(node: yaml.Node | None) -> str:
    """A scalar's text, or a list of scalars joined into one hostlist."""
    values = (node, *_items(node))
    return ",".join(each.value for each in values if isinstance(each, yaml.ScalarNode))


def _is_true(node: yaml.Node | None) -> bool:
    return _text(node).lower() in ("true", "yes", "on", "1")
