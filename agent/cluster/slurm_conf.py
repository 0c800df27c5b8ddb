"""The parts of `slurm.conf` that routing and node selection need."""

from collections import defaultdict
from dataclasses import dataclass, field

from agent.cluster.conf_syntax import Line, lines_of
from agent.errors import quoted
from agent.formats import hostlist
from agent.formats.units import parse_count


@dataclass
class SlurmConf:
    weights: dict[str, int] = field(default_factory=dict)  # of every node, in configured order
    partitions: dict[str, list[str]] = field(default_factory=dict)
    tree_width: int = 0
    routes_by: str = "width"
    may_be_tree: bool = True  # no other TopologyPlugin is named


def read_slurm_conf(path: str) -> SlurmConf:
    """Raises `SourceError`."""
    conf = SlurmConf()
    defaults: dict[str, dict[str, str]] = defaultdict(dict)
    with_feature: dict[str, list[str]] = defaultdict(list)
    node_sets: list[Line] = []
    partitions: list[Line] = []
    for line in lines_of(path):
        kind, name = next(iter(line.pairs.items()))
        if kind == "nodename" and "feature" in line.pairs:
            line.pairs["features"] = line.pairs.pop("feature")
        if name.upper() == "DEFAULT" and kind in ("nodename", "partitionname"):
            defaults[kind] |= line.pairs
            continue
        line = line._replace(pairs=defaults[kind] | line.pairs)
        if kind == "nodename":
            nodes = line.hosts(kind)
            conf.weights.update(dict.fromkeys(nodes, _number(line, "weight", 1)))
            for feature in line.pairs.get("features", "").split(","):
                with_feature[feature] += nodes
            if len(conf.weights) > hostlist.MAX_HOSTS:
                raise line.error(f"over the limit of {hostlist.MAX_HOSTS:,} nodes")
        elif kind in ("nodeset", "partitionname"):
            (node_sets if kind == "nodeset" else partitions).append(line)
        else:
            _take_settings(conf, line)

    groups = {"all": list(conf.weights)}
    for line in node_sets:
        featured = with_feature[line.pairs["feature"]] if line.pairs.get("feature") else []
        groups[line.pairs["nodeset"]] = [*_members(line, groups), *featured]
    for line in partitions:
        conf.partitions[line.pairs["partitionname"]] = members = _members(line, groups)
        if unknown := [node for node in members if node not in conf.weights]:
            raise line.error(f"no NodeName or NodeSet is {quoted(hostlist.fold(unknown))}")
    return conf


def _take_settings(conf: SlurmConf, line: Line) -> None:
    conf.tree_width = _number(line, "treewidth", conf.tree_width)
    if plugin := line.pairs.get("topologyplugin"):
        conf.may_be_tree = plugin.lower().endswith("tree")
    options = line.pairs.get("topologyparam", "").lower().split(",")
    if "routepart" in options:
        conf.routes_by = "partition"
    elif "routetree" in options or line.pairs.get("routeplugin", "").lower().endswith("topology"):
        conf.routes_by = "switch"


def _members(line: Line, groups: dict[str, list[str]]) -> list[str]:
    names = dict.fromkeys("all" if name.upper() == "ALL" else name for name in line.hosts("nodes"))
    return list(dict.fromkeys(node for name in names for node in groups.get(name, [name])))


def _number(line: Line, key: str, default: int) -> int:
    if (text := line.pairs.get(key)) is None:
        return default
    try:
        return 2**32 - 1 if text.upper() == "INFINITE" else parse_count(text)
    except ValueError as error:
        raise line.error(f"{key}: {error}") from None
