"""Reads the cluster's switches, blocks, rings or toruses: `topology.conf` or `topology.yaml`."""

import math
from collections.abc import Iterator
from itertools import product

from agent.cluster import topology_yaml
from agent.cluster.files import NameQuota, text_of
from agent.cluster.network import Network, Unit
from agent.cluster.slurm_conf import SlurmConf
from agent.errors import SourceError, quoted
from agent.formats.slurm_syntax import Line, lines_of
from agent.formats.words import counted

# What each plugin calls a unit. A line names one by this word and `Name`, as in `SwitchName`.
_NOUNS = {"tree": "switch", "block": "block", "ring": "ring", "torus3d": "torus"}
# The keys of each plugin that reads a `topology.conf`.
CONF_KEYS = {
    "tree": ("SwitchName", "Nodes", "Switches", "LinkSpeed"),
    "block": ("BlockName", "Nodes", "BlockSizes"),
    "ring": ("RingName", "Nodes"),
}


def read_switches(path: str, conf: SlurmConf | None = None, plugin: str | None = None) -> Network:
    """The default topology. Raises `SourceError`.

    With `conf`, a node can be given by its feature or its `NodeHostname`. A `topology.conf` is
    read as `plugin` reads it, or else as the plugin that its first line is for.
    """
    if path.lower().endswith((".yaml", ".yml")):
        name, plugin, lines = topology_yaml.read_default(path)
    else:
        is_silent = conf is not None and conf.has_option("DebugFlags", "GLOB_SILENCE")
        name, lines = "default", list(lines_of(path, text_of, skip_wildcards=is_silent))
        plugin = plugin or _plugin_of(lines)
        lines = list(_definitions(lines, plugin))
    if plugin == "flat":
        return Network(name=name)
    if not lines:
        raise SourceError(f"{path}: defines no {_NOUNS[plugin]}")
    return Network(plugin, _units(lines, plugin, conf), name)


def address_of(node: str, network: Network) -> tuple[str, str]:
    """`SLURM_TOPOLOGY_ADDR`, and its pattern."""
    return next(network.addresses([node]))


def _plugin_of(lines: list[Line]) -> str:
    first_key = next(iter(lines[0].pairs)) if lines else ""
    return next((plugin for plugin in ("block", "ring") if first_key.startswith(plugin)), "tree")


def _definitions(lines: list[Line], plugin: str) -> Iterator[Line]:
    """The lines of a `topology.conf` that define a unit."""
    keys = CONF_KEYS[plugin]
    allowed = set(map(str.lower, keys))
    for line in lines:
        if unknown := [key for key in line.pairs if key not in allowed]:
            raise line.error(f"topology/{plugin} reads {', '.join(keys)}, not {quoted(unknown[0])}")
        if line.pairs.keys() != {"blocksizes"}:
            yield line


def _units(lines: list[Line], plugin: str, conf: SlurmConf | None) -> dict[str, Unit]:
    noun, quota = _NOUNS[plugin], NameQuota()
    units: dict[str, Unit] = {}
    for line in lines:
        if plugin == "torus3d" and "torusname" not in line.pairs:  # a region of the last torus
            next(reversed(units.values())).nodes.update(_torus_nodes(line, quota, conf))
            continue
        if not (name := line.pairs.get(f"{noun}name")):
            raise line.error(f"the {noun} has no name")
        if name in units:
            raise line.error(f"{noun} {quoted(name)} is defined twice")
        if line.pairs.get("nodes") and line.pairs.get("switches"):
            raise line.error(f"switch {quoted(name)} has both nodes and switches under it")
        if plugin == "torus3d":
            nodes = _torus_nodes(line, quota, conf)
        else:
            names = quota.expand(line, "nodes")
            listed = (node for each in names for node in _nodes_named(each, line, quota, conf))
            nodes = {node: f":{at}" if plugin == "ring" else "" for at, node in enumerate(listed)}
        units[name] = Unit(line, nodes, list(quota.expand(line, "switches")))
    return units


def _torus_nodes(line: Line, quota: NameQuota, conf: SlurmConf | None) -> dict[str, str]:
    """The nodes of a torus or a region, each with its coordinates. x varies fastest."""
    if not (names := list(quota.expand(line, "nodes"))):
        return {}
    spans = []
    for axis in "zyx":
        start = line.integer(f"anchor.{axis}", 0)
        spans.append(range(start, start + line.integer(f"dims.{axis}", 0)))
    if (cells := math.prod(map(len, spans))) != len(names):
        raise line.error(f"dims has room for {counted(cells, 'node')}, not {len(names)}")
    return {
        node: f":{x}:{y}:{z}"
        for name, (z, y, x) in zip(names, product(*spans), strict=True)
        for node in _nodes_named(name, line, quota, conf)
    }


def _nodes_named(name: str, line: Line, quota: NameQuota, conf: SlurmConf | None) -> list[str]:
    """The nodes that `name` stands for. Slurm passes over a name that it does not know."""
    if name.startswith("feature{") and name.endswith("}"):
        if conf is None:
            raise line.error(f"only slurm.conf can say which nodes {quoted(name)} stands for")
        nodes = conf.with_feature(name.removeprefix("feature{")[:-1])
        quota.spend(line, len(nodes))
        return nodes
    if conf is None or name in conf.weights:
        return [name]
    if name in conf.hostnames:
        return [conf.hostnames[name]]
    return [name] if conf.dynamic_places else []
