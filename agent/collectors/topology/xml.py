"""Parses untrusted XML into a stream of start tags, in constant memory."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

MAX_DEPTH = 128
MAX_TOKEN_BYTES = 1024 * 1024
MAX_NAMES = 1024  # expat keeps every name that it has seen; hwloc and BASIL have about a hundred

_PIECE_BYTES = 64 * 1024  # the tags of one piece are in memory together


class Tag(NamedTuple):
    name: str
    attributes: dict[str, str]
    depth: int  # the outermost element's is 0
    line: int


class XmlError(ValueError):
    def __init__(self, line: int, column: int, reason: str) -> None:
        super().__init__(f"line {line}, column {column}: {reason}")
        self.line = line
        self.column = column


def start_tags(chunks: Iterable[bytes], lines_before: int = 0) -> Iterator[Tag]:
    """Every start tag up to the first error, which is raised as `XmlError`."""
    from xml.parsers import expat  # lazy: a daemon that reads sysfs never needs it

    parser = expat.ParserCreate()
    tags: list[Tag] = []
    names: set[str] = set()
    depth = fed = 0

    def xml_error(reason: str) -> XmlError:
        return XmlError(lines_before + parser.CurrentLineNumber, parser.CurrentColumnNumber, reason)

    def enter(name: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if depth >= MAX_DEPTH:
            raise xml_error(f"nested deeper than the limit of {MAX_DEPTH}")
        names.update((name,), attributes)
        if len(names) > MAX_NAMES:
            raise xml_error(f"over {MAX_NAMES:,} different names of elements and attributes")
        tags.append(Tag(name, attributes, depth, lines_before + parser.CurrentLineNumber))
        depth += 1

    def leave(_name: str) -> None:
        nonlocal depth
        depth -= 1

    def declare(*_: object) -> None:
        raise xml_error("declares an entity or an attribute's default, which no topology file does")

    parser.StartElementHandler, parser.EndElementHandler = enter, leave
    parser.EntityDeclHandler = parser.AttlistDeclHandler = declare
    try:
        for piece in _pieces(chunks):
            parser.Parse(piece)
            # expat reads an unfinished token again with each piece, which takes quadratic time.
            if fed - max(0, parser.CurrentByteIndex) > MAX_TOKEN_BYTES:
                raise xml_error("a tag or comment is longer than the limit of 1 MiB")
            fed += len(piece)
            yield from tags
            tags.clear()
        parser.Parse(b"", True)
    except expat.ExpatError as error:
        reason = expat.ErrorString(error.code)
        early_ends = expat.errors.XML_ERROR_NO_ELEMENTS, expat.errors.XML_ERROR_UNCLOSED_TOKEN
        if depth and reason in early_ends:
            reason = "the file ends before its XML does; is it truncated?"
        yield from tags
        raise XmlError(lines_before + error.lineno, error.offset, reason) from None
    except LookupError as error:  # an encoding that Python does not know
        raise xml_error(str(error)) from None
    yield from tags


def _pieces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        for start in range(0, len(chunk), _PIECE_BYTES):
            yield chunk[start : start + _PIECE_BYTES]
