"""The file of `cluster fit --nodes-file`: a JSON object for each node, one a line."""

import re
from collections.abc import Callable
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from agent.cluster.files import text_of
from agent.errors import message_of, quoted
from agent.formats.hostlist import MAX_NAME
from agent.formats.units import KIB

MAX_LINE = 64 * KIB

_Count = Annotated[int, Meta(ge=0, lt=2**32)]


class Listed(Struct):
    host: Annotated[str, Meta(min_length=1, max_length=MAX_NAME)]
    free_cpus: _Count | None
    free_gpus: _Count | None = 0
    weight: _Count = 1
    healthy: bool = True


_KEYS = Listed.__struct_fields__


def read_nodes_file(path: str, report: Callable[[str], None]) -> tuple[list[Listed], int]:
    """The nodes, and how many lines were left out. Raises `SourceError`.

    It reports each line that it leaves out, and the first use of each key that it does not know.
    """
    nodes: dict[str, Listed] = {}
    seen_keys, bad_lines = set(_KEYS), 0
    for number, line in enumerate(re.finditer(r"(?m)^.*", text_of(path)), 1):
        if not line[0].strip():
            continue
        try:
            fields = _fields(line[0])
            for key in (key for key in fields if key not in seen_keys):
                seen_keys.add(key)
                reason = f"{quoted(key)} is ignored; the keys are {', '.join(_KEYS)}"
                report(message_of(f"{path}: line {number}: {reason}"))
            listed = msgspec.convert(fields, Listed)
            if nodes.setdefault(listed.host, listed) is not listed:
                raise ValueError(f"{listed.host} is listed twice")
        except (ValueError, RecursionError) as error:
            bad_lines += 1
            report(message_of(f"{path}: line {number}: {error}"))
    return list(nodes.values()), bad_lines


def _fields(line: str) -> dict[str, object]:
    """The object, with its keys in lower case."""
    if len(line) > MAX_LINE:
        raise ValueError(f"longer than the limit of {MAX_LINE // KIB} KiB")
    fields: dict[str, object] = {}
    for key, value in msgspec.json.decode(line, type=dict[str, object]).items():
        if key.lower() in fields:
            raise ValueError(f"{quoted(key)} is given twice")
        fields[key.lower()] = value
    return fields
