"""The parts of `slurm.conf` that routing and node selection need."""

from collections import defaultdict
from dataclasses import dataclass, field

from agent.cluster.files import NameQuota, text_of
from agent.formats.slurm_syntax import Line, is_true, lines_of

# The keys that are used, of each kind of line that can have a DEFAULT.
_INHERITED = {
    "nodename": ("weight", "feature", "features", "topology"),
    "partitionname": ("nodes", "topology", "lln"),
}
_LISTS_OF_OPTIONS = (
    "topologyparam",
    "routeplugin",
    "debugflags",
    "selecttype",
    "selecttypeparameters",
    "schedulerparameters",
)


@dataclass
class SlurmConf:
    weights: dict[str, int] = field(default_factory=dict)  # of every node, in the file's order
    hostnames: dict[str, str] = field(default_factory=dict)  # the node of each `NodeHostname`
    # For each feature, the nodes of each distinct `Features=` that has it.
    features: dict[str, list[list[str]]] = field(default_factory=dict)
    placed: dict[str, Line] = field(default_factory=dict)  # the nodes that have a `Topology=`
    node_sets: dict[str, Line] = field(default_factory=dict)
    partitions: dict[str, Line] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)  # in lower case
    plugin: str = "flat"  # `TopologyPlugin`, without `topology/`
    tree_width: int = 0
    max_nodes: int = 0
    # A dynamic node that brings none of its own gets these, of the last `NodeName=DEFAULT`.
    dynamic_weight: int = 1
    dynamic_features: str = ""

    @property
    def dynamic_places(self) -> int:
        """How many nodes can join that have no `NodeName` line."""
        return max(self.max_nodes - len(self.weights), 0)

    def has_option(self, key: str, option: str) -> bool:
        """Whether `option` is anywhere in the value of `key`, as Slurm tests it."""
        return option.lower() in self.options.get(key.lower(), "")

    def give_features(self, features: str, nodes: list[str]) -> None:
        for feature in set(features.split(",")) - {""} if nodes else ():
            self.features.setdefault(feature, []).append(nodes)

    def with_feature(self, feature: str) -> list[str]:
        return [node for nodes in self.features.get(feature, ()) for node in nodes]

    def selection_settings(self) -> list[str]:
        """The settings, other than the default topology, that change Slurm's choice of nodes."""
        found = [
            shown
            for shown, key, option in (
                ("select/linear", "SelectType", "linear"),
                ("CR_LLN", "SelectTypeParameters", "LLN"),
                ("pack_serial_at_end", "SchedulerParameters", "pack_serial_at_end"),
            )
            if self.has_option(key, option)
        ]
        partitions = [line.pairs for line in self.partitions.values()]
        if any(is_true(each.get("lln", "")) for each in partitions):
            found.append("a partition's LLN")
        if any(each.get("topology") for each in partitions):
            found.append("a partition's Topology")
        return found


def read_slurm_conf(path: str) -> SlurmConf:
    """Reads slurm.conf and the files that it includes. Raises `SourceError`."""
    conf, quota = SlurmConf(), NameQuota()
    defaults: dict[str, dict[str, str]] = defaultdict(dict)
    alike: dict[str, list[str]] = {}  # the nodes of each distinct `Features=`
    for line in lines_of(path, text_of):
        kind, name = next(iter(line.pairs.items()))
        if kind == "nodeset":
            conf.node_sets.setdefault(name, line)
        elif kind not in _INHERITED:
            _take_settings(conf, line)
        elif name.upper() == "DEFAULT":
            defaults[kind] |= {k: v for k, v in line.pairs.items() if k in _INHERITED[kind]}
            conf.dynamic_weight = line.integer("weight", conf.dynamic_weight)
        elif kind == "partitionname":
            conf.partitions.setdefault(name, line._replace(pairs=defaults[kind] | line.pairs))
        else:
            features = _features(line.pairs, defaults[kind])
            if features not in alike:
                quota.spend(line, features.count(",") + bool(features))
                alike[features] = []
            line = line._replace(pairs=defaults[kind] | line.pairs)
            alike[features] += _take_nodes(conf, line, quota)
    for features, nodes in alike.items():
        conf.give_features(features, nodes)
    conf.dynamic_features = _features({}, defaults["nodename"])
    return conf


def _features(own: dict[str, str], default: dict[str, str]) -> str:
    spellings = ("feature", "features")
    return next((pairs[key] for pairs in (own, default) for key in spellings if key in pairs), "")


def _take_nodes(conf: SlurmConf, line: Line, quota: NameQuota) -> list[str]:
    nodes = list(quota.expand(line, "nodename"))
    conf.weights.update(dict.fromkeys(nodes, line.integer("weight", 1)))
    for hostname, node in zip(quota.expand(line, "nodehostname"), nodes, strict=False):
        conf.hostnames.setdefault(hostname, node)
    if line.pairs.get("topology"):
        conf.placed.update(dict.fromkeys(nodes, line))
    return nodes


def _take_settings(conf: SlurmConf, line: Line) -> None:
    conf.tree_width = line.integer("treewidth", conf.tree_width)
    conf.max_nodes = line.integer("maxnodecount", conf.max_nodes)
    if "topologyplugin" in line.pairs:
        plugin = line.pairs["topologyplugin"].lower().removeprefix("topology/")
        conf.plugin = "flat" if plugin in ("", "none", "default") else plugin
    conf.options |= {key: line.pairs[key].lower() for key in _LISTS_OF_OPTIONS if key in line.pairs}
