"""Reads a config file into the settings, or says where and why it is wrong.

Values are taken from YAML's node tree as raw text, and parsed by each setting's own parser. That
avoids YAML's implicit typing (``0660``, ``12:30``, ``off``), and lets the loader detect repeated
keys and report line numbers.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

import msgspec
import yaml
from msgspec import Struct

from agent.config.settings import Config, Hostlists, parse_history_size
from agent.errors import UsageError, cause
from agent.formats import hostlist
from agent.formats.units import KIB, parse_retention

MAX_BYTES = 256 * KIB
ANY_HOST = "*"
MAX_DEPTH = 16  # the settings need four levels

_YAML_HINTS = {
    "alias": "; quote a value that starts with *",
    "but got '{'": "; quote a value that holds {",
    "but got '['": "; quote a value that holds [",
}

# Each of these parsers refuses some bare numbers.
_UNITS: dict[Any, str] = {parse_retention: "s", parse_history_size: "M"}

S = TypeVar("S", bound=Struct)


class _ConfigError(Exception):
    def __init__(self, reason: str, mark: yaml.Mark | None = None) -> None:
        super().__init__(f"line {mark.line + 1}: {reason}" if mark else reason)


class _ShallowLoader(yaml.SafeLoader):
    """Stops at `MAX_DEPTH`, since PyYAML's time for each token grows with the depth."""

    _depth = 0

    def get_event(self) -> Any:
        event = super().get_event()  # type: ignore[no-untyped-call]
        self._depth += isinstance(event, yaml.CollectionStartEvent)
        self._depth -= isinstance(event, yaml.CollectionEndEvent)
        if self._depth > MAX_DEPTH:
            reason = f"nested too deeply: the limit is {MAX_DEPTH} levels"
            raise _ConfigError(reason, event.start_mark)
        return event


class Layer(NamedTuple):
    file: str
    values: Mapping[str, Any]  # by a key such as ``expect.gpus``; None asks for the default
    has_hosts: bool = False


def read_layer(
    file: str, *, drop_in_for: str | None = None, section: type[Struct] = Config
) -> Layer | None:
    """None for a drop-in that is not for that host; `ANY_HOST` has all. Raises `UsageError`."""
    try:
        with open(file, "rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        if drop_in_for is not None and _is_for_others(data, drop_in_for):
            return None
        document = _compose(data)
        if _is_null(document):
            return Layer(file, {})
        hosts = () if drop_in_for is None else _take_hosts(document)
        if drop_in_for is not None and hosts and not _is_among(drop_in_for, hosts):
            return None
        values = dict(_values(document, section, ""))
        if drop_in_for is not None and values.get("host") and not hosts:
            raise _ConfigError("host: this would give every node one name; did you mean hosts?")
        return Layer(file, values, has_hosts=bool(hosts))
    except OSError as error:
        raise UsageError(f"{file}: {cause(error)}") from None
    except _ConfigError as error:
        raise UsageError(f"{file}: {error}") from None


def build(layers: Sequence[Layer], whole: type[S]) -> S:
    """The settings that these give together. Raises `UsageError`."""
    values = {key: value for layer in layers for key, value in layer.values.items()}

    def section_of(section: type[S], prefix: str) -> S:
        own = {
            name: section_of(kind, f"{prefix}{name}.")
            if _is_section(kind)
            else values.get(prefix + name)
            for name, kind in _kinds(section).items()
        }
        try:
            return section(**{name: value for name, value in own.items() if value is not None})
        except ValueError as error:
            files = (each.file for each in layers if any(k.startswith(prefix) for k in each.values))
            raise UsageError(f"{', '.join(files)}: {error}") from None

    return section_of(whole, "")


def dump(config: Config, notes: Mapping[str, str], *, ascii_only: bool = False) -> str:
    """`config` as a file that reads back the same, with a comment beside each key in `notes`."""
    settings = msgspec.to_builtins(config)
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=not ascii_only, width=MAX_BYTES)
    lines, path = [], list[str]()
    for line in text.splitlines():
        note = None
        if key := re.match(r"( *)(\w+):", line):
            path[len(key[1]) // 2 :] = [key[2]]
            note = notes.get(".".join(path))
            line += _unit_needed(path, line.partition(":")[2].strip())
        lines.append(f"{line:<38}  # {note}\n" if note else f"{line}\n")
    return "".join(lines)


def _unit_needed(path: Sequence[str], value: str) -> str:
    kind: Any = Config
    for name in path:
        kind = _kinds(kind)[name]
    parse: Any = get_args(kind)[-1] if get_args(kind) else None
    try:
        if parse in _UNITS:
            parse(value)
    except ValueError:
        return _UNITS[parse]
    return ""


def _compose(data: bytes) -> Any:
    if len(data) > MAX_BYTES:
        raise _ConfigError(f"larger than the limit of {MAX_BYTES // KIB} KiB")
    try:
        return yaml.compose(data, _ShallowLoader)
    except (ValueError, OverflowError):  # PyYAML lets these through
        raise _ConfigError("not valid YAML: a \\U escape or %YAML version is too large") from None
    except yaml.reader.ReaderError as error:
        raise _ConfigError(f"byte {error.position}: not UTF-8 text: {error.reason}") from None
    except yaml.MarkedYAMLError as error:
        hints = (hint for sign, hint in _YAML_HINTS.items() if sign in str(error))
        hint = next(hints, "")
        if "\N{NO-BREAK SPACE}".encode() in data:
            hint = "; the file has a no-break space, which YAML does not take for a space"
        reason = ", ".join(filter(None, (error.context, error.problem)))
        raise _ConfigError(f"not valid YAML: {reason}{hint}", error.problem_mark) from None


def _is_null(node: yaml.Node | None) -> bool:
    return node is None or node.tag == "tag:yaml.org,2002:null"


def _is_section(kind: Any) -> bool:
    return get_origin(kind) is None


def _kinds(section: type[Struct]) -> dict[str, Any]:
    hints = get_type_hints(section, include_extras=True)
    return {name: hints[name] for name in section.__struct_fields__}


def _take_hosts(document: yaml.Node) -> tuple[str, ...]:
    """Remove the key `hosts`, and return its hostlists."""
    pairs = document.value if isinstance(document, yaml.MappingNode) else []
    found = [pair for pair in pairs if str(pair[0].value).lower() == "hosts"]
    if not found:
        return ()
    (key, node), *others = found
    if others:
        reason = f"hosts: repeated key, first on line {key.start_mark.line + 1}"
        raise _ConfigError(reason, others[0][0].start_mark)
    pairs.remove(found[0])
    lists: tuple[str, ...] = () if _is_null(node) else _value(node, Hostlists, "hosts")
    if not lists:
        raise _ConfigError("hosts: is empty; for all hosts, leave the key out", key.start_mark)
    return lists


def _is_for_others(data: bytes, host: str) -> bool:
    """By its `hosts` alone, so that even bad YAML below that stops no other host."""
    lines = re.findall(rb"(?im)^(?:\xef\xbb\xbf)?hosts:.*\n(?:(?:[ \t#].*|\r)?\n)*", data + b"\n")
    with suppress(_ConfigError):
        hosts = _take_hosts(_compose(lines[0])) if len(lines) == 1 else ()
        return bool(hosts) and not _is_among(host, hosts)
    return False


def _is_among(host: str, lists: Sequence[str]) -> bool:
    if not host:
        raise _ConfigError("hosts: this node's name is unknown; set host in the main file")
    names = {host, host.partition(".")[0]}
    return host == ANY_HOST or any(
        hostlist.contains(each, name) for each in lists for name in names
    )


def _values(node: yaml.Node, section: type[Struct], prefix: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(node, yaml.MappingNode):
        place = prefix.rstrip(".") or "the file"
        example = section.__struct_fields__[0]
        raise _ConfigError(f"{place} must hold keys, such as '{example}: ...'", node.start_mark)
    kinds = _kinds(section)
    lines: dict[str, int] = {}
    for key_node, value_node in node.value:
        mark = key_node.start_mark
        if not isinstance(key_node, yaml.ScalarNode):
            raise _ConfigError("a key must be a single word", mark)
        key = key_node.value.lower()
        if key not in section.__struct_fields__:
            import difflib  # imported lazily, to keep it out of the daemon's memory

            close = difflib.get_close_matches(key[:60], section.__struct_fields__, n=1)
            known = ", ".join(section.__struct_fields__)
            hint = f"did you mean {close[0]}?" if close else f"the keys here are {known}"
            if prefix + key == "hosts":
                hint = "only a drop-in can have it; to check one, name its config"
            elif "." in key:
                hint = "write each part of the name on a line of its own, indented below the last"
            raise _ConfigError(f"{prefix}{key[:60]}: unknown key; {hint}", mark)
        if key in lines:
            raise _ConfigError(f"{prefix}{key}: repeated key, first on line {lines[key]}", mark)
        lines[key] = mark.line + 1
        if not _is_section(kinds[key]):
            is_given = not _is_null(value_node)
            yield prefix + key, _value(value_node, kinds[key], prefix + key) if is_given else None
        elif not _is_null(value_node):
            yield from _values(value_node, kinds[key], f"{prefix}{key}.")


def _value(node: yaml.Node, kind: Any, key: str) -> Any:
    if get_origin(kind) is dict:
        return _mapping(node, kind, key)
    if get_origin(kind) is tuple:
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        # An alias is the same node again: three bytes that could each cost a long value's parsing.
        return tuple(_value(item, get_args(kind)[0], key) for item in dict.fromkeys(items))
    if not isinstance(node, yaml.ScalarNode):
        raise _ConfigError(f"{key}: expected one value, found a list or keys", node.start_mark)
    parse = get_args(kind)[1]
    try:
        return parse(node.value.strip())
    except ValueError as error:
        raise _ConfigError(f"{key}: {error}", node.start_mark) from None


def _mapping(node: yaml.Node, kind: Any, key: str) -> dict[str, Any]:
    """One whose keys are the site's own names."""
    if not isinstance(node, yaml.MappingNode):
        raise _ConfigError(f"{key} must hold keys, such as 'name: ...'", node.start_mark)
    (of_names, of_values), found = get_args(kind), dict[str, Any]()
    for name_node, value_node in node.value:
        if (name := _value(name_node, of_names, key)) in found:
            raise _ConfigError(f"{key}.{name}: repeated key", name_node.start_mark)
        found[name] = () if _is_null(value_node) else _value(value_node, of_values, f"{key}.{name}")
    return found
