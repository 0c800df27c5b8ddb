"""Reads a config file into the settings, or says where and why it is wrong.

Values are taken from YAML's node tree as raw text, and parsed by each setting's own parser. That
avoids YAML's implicit typing (``0660``, ``12:30``, ``off``), and lets the loader detect repeated
keys and report line numbers.
"""

from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import msgspec
import yaml

from agent.config.settings import Config, Section
from agent.errors import UsageError, cause
from agent.formats.units import KIB

MAX_BYTES = 256 * KIB
MAX_DEPTH = 16  # the settings need four levels

_YAML_HINTS = {
    "alias": "; quote a value that starts with *",
    "but got '{'": "; quote a value that holds {",
}

S = TypeVar("S", bound=Section)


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


def load(file: str | None) -> Config:
    """The settings in `file`, or the defaults for None. Raises `UsageError`."""
    if file is None:
        return Config()
    try:
        with open(file, "rb") as stream:
            document = _compose(stream.read(MAX_BYTES + 1))
        return Config() if _is_null(document) else _section(document, Config, "")
    except OSError as error:
        raise UsageError(f"{file}: {cause(error)}") from None
    except _ConfigError as error:
        raise UsageError(f"{file}: {error}") from None


def dump(config: Config, *, ascii_only: bool = False) -> str:
    """`config` as a file that `load` reads back."""
    settings = msgspec.to_builtins(config)
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=not ascii_only)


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
        reason = ", ".join(filter(None, (error.context, error.problem)))
        raise _ConfigError(f"not valid YAML: {reason}{hint}", error.problem_mark) from None


def _is_null(node: yaml.Node | None) -> bool:
    return node is None or node.tag == "tag:yaml.org,2002:null"


def _section(node: yaml.Node, section: type[S], prefix: str) -> S:
    if not isinstance(node, yaml.MappingNode):
        place = prefix.rstrip(".") or "the file"
        example = section.__struct_fields__[0]
        raise _ConfigError(f"{place} must hold keys, such as '{example}: ...'", node.start_mark)
    kinds = get_type_hints(section, include_extras=True)
    lines: dict[str, int] = {}
    values = {}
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
            if "." in key:
                hint = "write each part of the name on a line of its own, indented below the last"
            raise _ConfigError(f"{prefix}{key[:60]}: unknown key; {hint}", mark)
        if key in lines:
            raise _ConfigError(f"{prefix}{key}: repeated key, first on line {lines[key]}", mark)
        lines[key] = mark.line + 1
        if not _is_null(value_node):
            values[key] = _value(value_node, kinds[key], prefix + key)
    try:
        return section(**values)
    except ValueError as error:
        raise _ConfigError(str(error)) from None


def _value(node: yaml.Node, kind: Any, key: str) -> object:
    if get_origin(kind) is tuple:
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        # An alias is the same node again: three bytes that could each cost a long value's parsing.
        return tuple(_value(item, get_args(kind)[0], key) for item in dict.fromkeys(items))
    if get_origin(kind) is None:
        return _section(node, kind, key + ".")
    if not isinstance(node, yaml.ScalarNode):
        raise _ConfigError(f"{key}: expected one value, found a list or keys", node.start_mark)
    parse = get_args(kind)[1]
    try:
        return parse(node.value.strip())
    except ValueError as error:
        raise _ConfigError(f"{key}: {error}", node.start_mark) from None
