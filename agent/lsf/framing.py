"""Splits the bytes of an accounting file into records, in bounded memory."""

import re
from codecs import BOM_UTF8

from agent.errors import quoted
from agent.formats.units import MIB

MAX_RECORD_BYTES = 4 * MIB  # room for 200,000 slots that are listed one by one

# The number of a record's first line, and either the record's bytes or an error message.
Piece = tuple[int, bytes | str]

_START = re.compile(rb'[ \t]*"[A-Z][A-Z0-9_]*" +"[0-9]')
_JOB = b'"JOB_FINISH" "'
# After a crash or on a full disk, a record can follow a truncated one on the same line.
_MIDLINE_START = re.compile(_JOB + rb'[0-9.]+" [0-9]{9,} [0-9]+ [0-9]+ [0-9]+ [0-9]+ [0-9]{9,} ')
_TOO_LONG = f"longer than the limit of {MAX_RECORD_BYTES // MIB} MiB"
_UNCLOSED = "a quote is never closed; was the record cut off?"


class Framer:
    """A record is one line, but continues while a quote is open, at most to the next record.

    `offset` and `line` give the start of the first unfinished record.
    """

    def __init__(self, offset: int = 0, line: int = 1) -> None:
        self.offset = self._next_offset = offset
        self.line = self._next_line = line
        self._partial = b""  # the start of a line whose newline has not been read yet
        self._partial_size = 0
        self._open: bytearray | None = None  # the lines of a record with an unclosed quote

    def feed(self, chunk: bytes) -> list[Piece]:
        """The records that `chunk` completes. `chunk` must be smaller than `MAX_RECORD_BYTES`."""
        *lines, rest = chunk.split(b"\n")
        pieces: list[Piece] = []
        if lines:
            self._take(self._partial + lines[0], self._partial_size + len(lines[0]) + 1, pieces)
            self._partial, self._partial_size = b"", 0
        whole = lines[1:]
        if (
            self._open is None
            and chunk.count(_JOB, 1) == chunk.count(b"\n" + _JOB)
            and all(map(_START.match, whole))
            and not any(line.count(b'"') & 1 for line in whole)
        ):
            # The usual chunk, in which each line is a record.
            pieces += enumerate(whole, self.line)
            self._next_offset += sum(map(len, whole)) + len(whole)
            self._next_line += len(whole)
            self._close(None, pieces)
        else:
            for line in whole:
                self._take(line, len(line) + 1, pieces)
        self._partial_size += len(rest)
        if len(self._partial) <= MAX_RECORD_BYTES:
            self._partial += rest
        return pieces

    def finish(self) -> list[Piece]:
        """The remaining records, at the end of the input."""
        pieces: list[Piece] = []
        if self._partial_size:
            self._take(self._partial, self._partial_size, pieces)
            self._partial, self._partial_size = b"", 0
        if self._open is not None:
            self._close(self._error(), pieces)
        return pieces

    def _take(self, line: bytes, size: int, pieces: list[Piece]) -> None:
        if self._next_offset == 0 and line.startswith(BOM_UTF8):
            line, size = line[len(BOM_UTF8) :], size - len(BOM_UTF8)
            self._next_offset = len(BOM_UTF8)
        start = 0
        for midline in _MIDLINE_START.finditer(line, 1) if self._open or _START.match(line) else ():
            self._take_part(line[start : midline.start()], midline.start() - start, 0, pieces)
            start = midline.start()
        self._take_part(line[start:], size - start, 1, pieces)

    def _take_part(self, line: bytes, size: int, line_ends: int, pieces: list[Piece]) -> None:
        is_start = _START.match(line)
        if is_start and self._open is not None:
            self._close(self._error(), pieces)
        self._next_offset += size
        self._next_line += line_ends
        has_odd_quotes = line.count(b'"') & 1
        if self._open is not None:
            if len(self._open) <= MAX_RECORD_BYTES:
                self._open += b"\n" + line
            if has_odd_quotes and len(self._open) <= MAX_RECORD_BYTES:
                self._close(bytes(self._open), pieces)
        elif len(line) > MAX_RECORD_BYTES or (is_start and has_odd_quotes):
            self._open = bytearray(line)
        elif is_start:
            self._close(line, pieces)
        elif line.lstrip()[:1] in (b"", b"#"):
            self._close(None, pieces)
        else:
            self._close(f"not a record: {quoted(line[:50].decode(errors='replace'))}", pieces)

    def _error(self) -> str:
        return _TOO_LONG if len(self._open or b"") > MAX_RECORD_BYTES else _UNCLOSED

    def _close(self, content: bytes | str | None, pieces: list[Piece]) -> None:
        if content is not None:
            pieces.append((self.line, content))
        self._open = None
        self.offset, self.line = self._next_offset, self._next_line
