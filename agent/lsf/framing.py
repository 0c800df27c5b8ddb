"""Splits the bytes of an accounting file into records, in bounded memory."""

import re
from codecs import BOM_UTF8

from agent.errors import quoted
from agent.formats.units import MIB

MAX_RECORD_BYTES = 4 * MIB  # room for 200,000 slots that are listed one by one

# The number of a record's first line, and either the record's bytes or an error message.
Piece = tuple[int, bytes | str]

_START = re.compile(rb'[ \t]*"[A-Z][A-Z0-9_]*" +"[0-9]')
_COMMENT = re.compile(rb"\s*#")
_JOB = b'"JOB_FINISH" "'
_HOLE = b"\0" * 16  # NUL bytes, which a file system leaves in place of data that it has lost
# After a crash or on a full disk, a record can be cut off by a hole, or by the next record.
_CUT = re.compile(
    _JOB + rb'[0-9.]{1,9}" [0-9]{9,15}(?: -?[0-9]{1,15}){4} [0-9]{9,15} |' + _HOLE + rb"\0*"
)
_MAX_CUT_BYTES = 256  # enough bytes to tell that `_CUT` matches
_TOO_LONG = f"longer than the limit of {MAX_RECORD_BYTES // MIB} MiB"
_UNCLOSED = "a quote is never closed; was the record cut off?"


class Framer:
    """A record is one line, but continues while a quote is open, at most to the next record.

    `offset` and `line` give the start of the first unfinished record.
    """

    def __init__(self, offset: int = 0, line: int = 1) -> None:
        self.offset = self._next_offset = offset
        self.line = self._next_line = line
        self._partial = bytearray()  # the part of a line whose newline has not been read yet
        self._open: bytearray | None = None  # the lines of a record with an unclosed quote
        self._is_too_long = False  # true of an open record whose bytes are no longer kept

    def feed(self, chunk: bytes) -> list[Piece]:
        """The records that `chunk` completes. `chunk` must be smaller than `MAX_RECORD_BYTES`."""
        *lines, rest = chunk.split(b"\n")
        pieces: list[Piece] = []
        if lines:
            self._take_line(self._pop_partial() + lines[0], pieces)
        whole = lines[1:]
        if (
            self._open is None
            and b"\0" not in chunk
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
                self._take_line(line, pieces)
        self._partial += rest
        if len(self._partial) > MAX_RECORD_BYTES + _MAX_CUT_BYTES:
            self._shorten_partial(pieces)
        return pieces

    def finish(self) -> list[Piece]:
        """The remaining records, at the end of the input."""
        pieces: list[Piece] = []
        if self._partial:
            self._take(self._after_cuts(self._pop_partial(), pieces), pieces, has_newline=False)
        self._abandon(pieces)
        return pieces

    def _pop_partial(self) -> bytes:
        partial, self._partial = bytes(self._partial), bytearray()
        return partial

    def _shorten_partial(self, pieces: list[Piece]) -> None:
        """Shortens an overlong line, and keeps its end, where a whole record may have begun."""
        rest = self._after_cuts(self._pop_partial(), pieces)
        if len(rest) > MAX_RECORD_BYTES + _MAX_CUT_BYTES:
            self._take(rest[:-_MAX_CUT_BYTES], pieces, has_newline=False)
            rest = rest[-_MAX_CUT_BYTES:]
        self._partial += rest

    def _take_line(self, line: bytes, pieces: list[Piece]) -> None:
        self._take(self._after_cuts(line, pieces), pieces, has_newline=True)

    def _after_cuts(self, line: bytes, pieces: list[Piece]) -> bytes:
        """Take whatever is cut off within `line`, and return the rest."""
        start = 0
        if self._next_offset == 0 and line.startswith(BOM_UTF8):
            start = self._next_offset = len(BOM_UTF8)
        if self._open is not None or not _COMMENT.match(line, start):
            for cut in _CUT.finditer(line, start):
                if cut.start() > start:
                    self._take(line[start : cut.start()], pieces, has_newline=False)
                    start = cut.start()
        return line[start:]

    def _take(self, part: bytes, pieces: list[Piece], *, has_newline: bool) -> None:
        is_start = _START.match(part)
        if is_start or (part.startswith(_HOLE) and not self._is_too_long):
            self._abandon(pieces)
        self._next_offset += len(part) + has_newline
        self._next_line += has_newline
        has_odd_quotes = part.count(b'"') & 1
        record = part if has_newline else part.rstrip(b"0123456789")  # a number may be cut short
        if self._is_too_long or len(self._open or b"") + len(part) > MAX_RECORD_BYTES:
            self._open, self._is_too_long = bytearray(), True
        elif self._open is not None:
            self._open += b"\n" + record
            if has_odd_quotes:
                self._close(bytes(self._open), pieces)
        elif is_start and has_odd_quotes:
            self._open = bytearray(part)
        elif is_start:
            self._close(record, pieces)
        elif not part.strip() or _COMMENT.match(part):
            self._close(None, pieces)
        else:
            self._close(f"not a record: {quoted(part[:50].decode(errors='replace'))}", pieces)

    def _abandon(self, pieces: list[Piece]) -> None:
        if self._open is not None:
            self._close(_TOO_LONG if self._is_too_long else _UNCLOSED, pieces)

    def _close(self, content: bytes | str | None, pieces: list[Piece]) -> None:
        if content is not None:
            pieces.append((self.line, content))
        self._open, self._is_too_long = None, False
        self.offset, self.line = self._next_offset, self._next_line
