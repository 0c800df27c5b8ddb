"""Finds the agent's lines in log files, whatever a journal or a collector has put around them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain
from typing import Any, TypeVar

import msgspec

from agent.formats.units import MIB
from agent.runs.log_files import LINE_START, MAX_LINE_BYTES, Tally, batches
from agent.runtime.files import input_name

T = TypeVar("T")

# In a JSON string each quote is escaped, so users' text can match none of these.
_EVENT = re.compile(rb'"event"\s*:\s*"(\w+)"')
_OBJECT = re.compile(rb'\{\s*"[^"\s]{1,64}"\s*:')
_ESCAPED_EVENT = b'\\"event\\"'
_BEFORE_LINE = re.compile(b"(?=%s)" % re.escape(LINE_START))


def read_lines(
    paths: Sequence[str],
    parsers: Mapping[bytes, Callable[[bytes], T]],
    tally: Tally,
    advance: Callable[[int], None] | None = None,
    containing: bytes = b"",
) -> Iterator[T]:
    """What the parser of its event makes of each line. A `ValueError` makes the line a bad one.

    Lines of other events, and those without the text `containing`, are not parsed at all.
    `advance` is told of the bytes that are taken from each file.
    """
    find_event = _EVENT.search
    for path in paths:
        for number, line in enumerate(chain.from_iterable(batches(path, tally, advance)), 1):
            if containing and line.find(containing) < 0:  # `in` is far slower
                continue
            for text in (line,) if line.rfind(b"{") == 0 else _objects(line):
                match = find_event(text)
                if not match and _ESCAPED_EVENT in text:
                    match = find_event(text := _unwrapped(text))
                event = match[1] if match else b""
                try:
                    if event in parsers:
                        yield parsers[event](text)
                    elif not event and text.startswith(LINE_START) and b"}" not in text:
                        raise ValueError("it is cut short")
                except (ValueError, RecursionError) as error:
                    tally.add_bad_line(input_name(path), number, _why_bad(text, error))
                    tally.has_bad_end |= event in (b"", b"job_ended")


def time_of(timestamp: object) -> float | None:
    """The seconds since the epoch of a line's `timestamp`."""
    try:
        return msgspec.convert(timestamp, datetime).timestamp()
    except ValueError:
        return None


def _why_bad(text: bytes, error: Exception) -> object:
    if len(text) > MAX_LINE_BYTES // 2 and not text.endswith(b"\n"):
        return f"it is over the limit of {MAX_LINE_BYTES // MIB} MiB"
    return error if text.rstrip().endswith(b"}") else "it is cut short"


def _objects(line: bytes) -> list[bytes]:
    """The text of each JSON object: a cut line may have the next one joined to it."""
    if (start := line.find(b"{")) < 0:
        return []
    if line.rfind(b"{") == start or line.rfind(LINE_START) == 0:
        return [line[start:]]
    pieces = map(_OBJECT.search, _BEFORE_LINE.split(line))
    return [match.string[match.start() :] for match in pieces if match]


def _unwrapped(entry: bytes) -> bytes:
    """The line that the journal or a collector has put into a string of an entry of its own."""
    with suppress(ValueError, RecursionError):
        for value in msgspec.json.decode(entry, type=dict[str, Any]).values():
            if isinstance(value, str) and '"event"' in value:
                return value[max(0, value.find("{")) :].encode()
    return entry.replace(b'\\"', b'"')  # which is then reported as a bad line
