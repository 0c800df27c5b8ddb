"""Finds the agent's lines in log files, whatever a journal or a collector has put around them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from io import BytesIO
from typing import TypeVar

import msgspec
from msgspec import Struct

from agent.errors import cause, message_of
from agent.formats.units import MIB
from agent.runtime.files import unzipped

MAX_LINE_BYTES = MIB
BAD_LINES_NAMED = 5

T = TypeVar("T")

# In a JSON string each quote is escaped, so users' text can match none of these.
_EVENT = re.compile(rb'"event"\s*:\s*"(\w+)"')
_OBJECT = re.compile(rb'\{\s*"[^"\s]{1,64}"\s*:')
_LINE_START = b'{"timestamp"'
_BEFORE_LINE = re.compile(b"(?=%s)" % re.escape(_LINE_START))

_STEP_EVENTS = frozenset({b"step_started", b"step_sample", b"step_ended"})


@dataclass
class Tally:
    """What was met that could not be used."""

    bad_lines: int = 0
    first_bad_lines: list[str] = field(default_factory=list)  # each with its place and cause
    file_errors: list[str] = field(default_factory=list)
    old_lines: int = 0  # steps' lines from a release that wrote none for jobs

    def add_bad_line(self, file: str, number: int, reason: object) -> None:
        self.bad_lines += 1
        if len(self.first_bad_lines) < BAD_LINES_NAMED:
            self.first_bad_lines.append(message_of(f"{file}: line {number}: {reason}"))


class _JournalEntry(Struct, rename="upper"):
    message: object = None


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
        name = "standard input" if path == "-" else path
        for number, text in _objects(_batches(path, name, tally, advance), containing):
            match = find_event(text)
            event = match[1] if match else b""
            try:
                if event in _STEP_EVENTS and text.find(b'"job_key"') < 0:  # `in` is far slower
                    _check_whole(text)
                    tally.old_lines += 1
                elif parse := parsers.get(event):
                    yield parse(text)
                elif not event and text.startswith(_LINE_START):
                    _check_whole(text)
            except (ValueError, RecursionError) as error:
                tally.add_bad_line(name, number, _why_bad(text, error))


def time_of(timestamp: object) -> float | None:
    """The seconds since the epoch of a line's `timestamp`."""
    try:
        return msgspec.convert(timestamp, datetime).timestamp()
    except ValueError:
        return None


def _check_whole(text: bytes) -> None:
    if text.rfind(b"}") < 0:
        raise ValueError("it is cut short")


def _why_bad(text: bytes, error: Exception) -> object:
    if len(text) > MAX_LINE_BYTES // 2 and not text.endswith(b"\n"):
        return f"it is over the limit of {MAX_LINE_BYTES // MIB} MiB"
    return error if text.rstrip().endswith(b"}") else "it is cut short"


def _objects(batches: Iterator[list[bytes]], containing: bytes) -> Iterator[tuple[int, bytes]]:
    """The text of each JSON object, with the number of its line."""
    number = 0
    for batch in batches:
        for line in batch:
            number += 1
            if containing and line.find(containing) < 0:
                continue
            start = line.rfind(b"{")
            if start == 0:
                yield number, line
            elif start > 0 and line.find(b"{") == start:
                yield number, line[start:]
            elif start > 0 and line.rfind(_LINE_START) == 0:  # it only has objects within it
                yield number, line
            elif start > 0:
                for text in _untangled(line):
                    yield number, text


def _untangled(line: bytes) -> Iterator[bytes]:
    """The objects of a line with several braces.

    It may be an entry of `journalctl -o json`, or a cut line with the next one joined to it.
    """
    if b'"MESSAGE"' in line:
        try:
            message = msgspec.json.decode(line[line.find(b"{") :], type=_JournalEntry).message
        except (ValueError, RecursionError):
            message = line.partition(b'"MESSAGE"')[2].replace(b'\\"', b'"').decode("latin-1")
        if isinstance(message, str):
            line = message.encode()
    for piece in _BEFORE_LINE.split(line):
        if match := _OBJECT.search(piece):
            yield piece[match.start() :]


def _batches(
    path: str, name: str, tally: Tally, advance: Callable[[int], None] | None
) -> Iterator[list[bytes]]:
    """A file's lines, as far as it can be read. One that is too long is cut at the limit."""
    unfinished, done, has_event = b"", 0, None
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as raw:
            for chunk in unzipped(raw):
                lines = BytesIO(chunk).readlines()  # several times as fast as `split`
                lines[0] = (unfinished + lines[0])[:MAX_LINE_BYTES]
                has_event = has_event or any(b"event" in line for line in lines)
                unfinished = b"" if chunk.endswith(b"\n") else lines.pop()
                yield lines
                if advance and raw.seekable():
                    advance(raw.tell() - done)
                    done = raw.tell()
        if has_event is False:
            raise ValueError("it has no line of node-agent; it must be UTF-8, plain or gzipped")
    except (OSError, ValueError) as error:
        reason = cause(error) if isinstance(error, OSError) else error
        tally.file_errors.append(message_of(f"{name}: {reason}"))
    yield [unfinished]
