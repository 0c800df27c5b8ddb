"""The default topology of a `topology.yaml`, as the lines that a `topology.conf` would have."""

from collections.abc import Iterator
from typing import Any

import yaml

from agent.cluster.files import text_of
from agent.errors import SourceError
from agent.formats.slurm_syntax import Line

MAX_VALUES = 200_000  # PyYAML takes about 700 bytes for each

# For each plugin: the key of its list, the key of an item's name, and that key in `topology.conf`.
_LISTS = {
    "tree": ("switches", "switch", "switchname"),
    "block": ("blocks", "block", "blockname"),
    "ring": ("rings", "ring", "ringname"),
    "torus3d": ("toruses", "name", "torusname"),
}


class _RefusedError(yaml.MarkedYAMLError):
    """The text is valid YAML, but is not read."""


class _Loader(yaml.BaseLoader):
    _values = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        self._values += 1
        event = self.peek_event()  # type: ignore[no-untyped-call]
        mark = event.start_mark
        if self._values > MAX_VALUES:
            problem = f"over the limit of {MAX_VALUES:,} keys and values"
            raise _RefusedError(problem=problem, problem_mark=mark)
        if isinstance(event, yaml.AliasEvent):
            raise _RefusedError(problem="Slurm reads no aliases", problem_mark=mark)
        return super().compose_node(parent, index)


def read_default(path: str) -> tuple[str, str, list[Line]]:
    """The default topology's name, its plugin and its lines. Raises `SourceError`.

    A torus has a line for itself, then one without a name for each of its regions.
    """
    topologies = _items(_document(path))
    if not topologies:
        raise SourceError(f"{path}: expected a list of topologies")
    defaults = (each for each in topologies if _is_true(_fields(each).get("cluster_default")))
    chosen = next(defaults, topologies[0])
    fields = _fields(chosen)
    # `scontrol show topoconf` prints the plugins that are not used too, as `{}` or `false`.
    plugins = [plugin for plugin in _LISTS if _fields(fields.get(plugin))]
    if _is_true(fields.get("flat")) or _fields(fields.get("flat")):
        plugins.append("flat")
    if not plugins and isinstance(fields.get("flat"), yaml.MappingNode):
        plugins.append("flat")
    if len(plugins) != 1:
        reason = f"the default topology needs exactly one of {', '.join(_LISTS)} and flat"
        raise _line(path, chosen, {}).error(reason)
    (plugin,) = plugins
    lines = [] if plugin == "flat" else list(_lines(path, plugin, _fields(fields[plugin])))
    return _text(fields.get("topology")), plugin, lines


def _document(path: str) -> yaml.Node | None:
    try:
        document: yaml.Node | None = yaml.compose(text_of(path), _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        kind = "" if isinstance(error, _RefusedError) else "not valid YAML: "
        raise SourceError(f"{path}: line {line}: {kind}{error.problem}") from None
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError):
        raise SourceError(f"{path}: not valid YAML, or nested too deeply") from None
    return document


def _lines(path: str, plugin: str, config: dict[str, yaml.Node]) -> Iterator[Line]:
    listed, name, name_in_conf = _LISTS[plugin]
    for item in _items(config.get(listed)):
        fields = _fields(item)
        pairs = {name_in_conf: _text(fields.get(name)), "nodes": _text(fields.get("nodes"))}
        if plugin == "tree" and not pairs["nodes"]:  # Slurm ignores a leaf's children
            pairs["switches"] = _text(fields.get("children"))
        yield _line(path, item, pairs | _axes(fields) if plugin == "torus3d" else pairs)
        for region in _items(fields.get("regions")) if plugin == "torus3d" else ():
            within = _fields(region)
            yield _line(path, region, {"nodes": _text(within.get("nodes"))} | _axes(within))


def _axes(fields: dict[str, yaml.Node]) -> dict[str, str]:
    """The pairs `dims.x`, `anchor.x` and so on."""
    return {
        f"{key}.{axis}": _text(value)
        for key in ("dims", "anchor")
        for axis, value in _fields(fields.get(key)).items()
    }


def _line(path: str, node: yaml.Node, pairs: dict[str, str]) -> Line:
    return Line(path, node.start_mark.line + 1, pairs)


def _items(node: yaml.Node | None) -> list[yaml.Node]:
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _fields(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return {_text(key).lower(): value for key, value in pairs}


def _text(node: yaml.Node | None) -> str:
    """A scalar's text, or a list of scalars joined into one hostlist. A null is empty."""
    scalars = (each for each in (node, *_items(node)) if isinstance(each, yaml.ScalarNode))
    return ",".join(s.value for s in scalars if s.style or s.value.lower() not in ("~", "null"))


def _is_true(node: yaml.Node | None) -> bool:
    return _text(node).lower() in ("true", "t", "yes", "y", "on", "1")
