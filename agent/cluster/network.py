"""A topology in Slurm's sense: the nodes under each switch, or in each block, ring or torus."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from agent.errors import quoted
from agent.formats import hostlist
from agent.formats.slurm_syntax import Line

MAX_LEVELS = 32

# `SLURM_TOPOLOGY_ADDR_PATTERN` under each plugin whose units have no levels.
_PATTERNS = {"block": "block.node", "ring": "ring:position.node", "torus3d": "torus:x:y:z.node"}


class Unit(NamedTuple):
    """A switch, a block, a ring or a torus."""

    line: Line
    nodes: dict[str, str]  # each with its position in a ring (`:3`) or a torus (`:0:1:1`)
    children: list[str]  # the switches under a switch


class Network:
    """Raises `SourceError` if the switches do not form a hierarchy."""

    def __init__(
        self, plugin: str = "flat", units: Mapping[str, Unit] = {}, name: str = "default"
    ) -> None:
        self.plugin, self.units, self.name = plugin, units, name
        self.index = {unit: index for index, unit in enumerate(units)}  # its place in the file
        self.homes: dict[str, list[str]] = {}  # the units that list each node
        # The parents of each switch, each with the switch's place among that parent's children.
        self.parents: dict[str, dict[str, int]] = {}
        for unit, (line, nodes, children) in units.items():
            for node in nodes:
                self.homes.setdefault(node, []).append(unit)
            for place, child in enumerate(children):
                if child not in units:
                    raise line.error(f"there is no switch {quoted(child)}")
                self.parents.setdefault(child, {}).setdefault(unit, place)
        self.levels = _levels(units)  # 0 for a leaf

    def addresses(self, nodes: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Each node's `SLURM_TOPOLOGY_ADDR`, and its pattern."""
        height = max(self.levels.values(), default=-1) + 1

        @cache
        def path_to(leaves: tuple[str, ...]) -> str:
            levels = defaultdict(list)
            for switch in sorted(self.with_ancestors(leaves), key=self.index.__getitem__):
                levels[self.levels[switch]].append(switch)
            return "".join(f"{hostlist.fold(levels[level])}." for level in reversed(range(height)))

        for node in nodes:
            homes = self.homes.get(node, [])
            if self.plugin == "tree":
                yield path_to(tuple(homes)) + node, "switch." * height + "node"
            elif homes:
                position = self.units[homes[0]].nodes[node]
                yield f"{homes[0]}{position}.{node}", _PATTERNS[self.plugin]
            else:
                yield node, "node"

    def with_ancestors(self, switches: Iterable[str]) -> set[str]:
        found = set(switches)
        newest = set(found)
        while newest:
            newest = set().union(*(self.parents.get(switch, ()) for switch in newest)) - found
            found |= newest
        return found

    def under(self, unit: str, skipped: set[str]) -> Iterator[str]:
        """The nodes under `unit`, less those of the units in `skipped`, to which it adds."""
        if unit not in skipped:
            skipped.add(unit)
            yield from self.units[unit].nodes
            for child in self.units[unit].children:
                yield from self.under(child, skipped)

    def with_placed(self, placed: Mapping[str, Line]) -> "Network":
        """A copy in which each of `placed` is where its line's `Topology=` puts it, if anywhere."""
        units = {
            name: Unit(line, {n: at for n, at in nodes.items() if n not in placed}, list(children))
            for name, (line, nodes, children) in self.units.items()
        }
        homes: dict[str, Unit | None] = {}
        for node, line in placed.items():
            if (text := line.pairs["topology"]) not in homes:
                homes[text] = self._home(line, units)
            if home := homes[text]:
                home.nodes[node] = ""
        return Network(self.plugin, units, self.name)

    def _home(self, line: Line, units: dict[str, Unit]) -> Unit | None:
        """The unit that `Topology=` names. Switches on the way to it are added to `units`."""
        entries = (entry.partition(":") for entry in line.pairs["topology"].split(","))
        if not units or not (path := {name: path for name, _, path in entries}.get(self.name)):
            return None
        top, *rest = path.split(":", MAX_LEVELS)
        if top not in units:
            raise line.error(f"topology {quoted(self.name)} has no {quoted(top)}")
        home = units[top]
        for switch in rest if self.plugin == "tree" else ():
            if switch not in units:
                if home.nodes:
                    raise line.error(f"switch {quoted(switch)} is under a switch that has nodes")
                home.children.append(switch)
                units[switch] = Unit(line, {}, [])
            home = units[switch]
        if home.children:
            raise line.error(f"{quoted(path)} is not a leaf switch")
        return home


def _levels(units: Mapping[str, Unit]) -> dict[str, int]:
    levels: dict[str, int] = {}
    try:
        for name in TopologicalSorter({n: u.children for n, u in units.items()}).static_order():
            levels[name] = max((levels[child] + 1 for child in units[name].children), default=0)
            if levels[name] >= MAX_LEVELS:
                raise units[name].line.error(f"over the limit of {MAX_LEVELS} levels of switches")
    except CycleError as error:
        name = error.args[1][0]
        raise units[name].line.error(f"switch {quoted(name)} is under itself") from None
    return levels
