"""Topology files in every format that PBS stores, plain or gzipped."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Generator, Iterator
from itertools import chain

from agent.collectors.topology.basil import read_basil
from agent.collectors.topology.hardware import describe
from agent.collectors.topology.hwloc import read_hwloc
from agent.collectors.topology.windows import read_windows
from agent.collectors.topology.xml import start_tags
from agent.config.settings import GpuSettings
from agent.errors import SourceError, cause, quoted
from agent.formats.units import MIB
from agent.records import Topology
from agent.runtime.files import unzipped

MAX_BYTES = 64 * MIB

# A byte-order mark, blank lines, and the prefix with which a PBS MoM sends each format.
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:hwloc|Cray-v1:|Windows:)?\s*", re.IGNORECASE)


def read_file(path: str, rule: GpuSettings) -> Topology:
    """The topology in the file at `path`. Raises `SourceError`."""
    try:
        return read_topology(chunks_of(path), rule)
    except OSError as error:
        raise SourceError(f"{path}: {cause(error)}") from None
    except ValueError as error:
        raise SourceError(f"{path}: {error}") from None


def read_topology(chunks: Iterator[bytes], rule: GpuSettings) -> Topology:
    """The format is detected from the first chunk. Raises `ValueError`."""
    first = next(chunks, b"")
    start = _PREAMBLE.sub(b"", first, count=1)
    lines_before = first.count(b"\n") - start.count(b"\n")
    if not start.startswith((b"<", BOM_UTF16_LE, BOM_UTF16_BE)):
        topology = read_windows(start.decode(errors="replace"), lines_before)
        if any(chunk.strip() for chunk in chunks):
            raise ValueError("is not XML, and is too long for PBS's Windows text")
        return topology
    tags = start_tags(chain([start], chunks), lines_before)
    outermost = next(tags)
    if outermost.name == "topology":
        return describe(read_hwloc(tags, "xml"), rule)
    if outermost.name == "BasilResponse":
        return read_basil(outermost, tags)
    raise ValueError(
        f"line {outermost.line}: expected <topology> or <BasilResponse>, "
        f"found {quoted(outermost.name)}"
    )


def chunks_of(path: str) -> Generator[bytes, None, None]:
    """A file's bytes, unzipped if need be. Raises `OSError` and `ValueError`."""
    with open(path, "rb") as raw:
        size = 0
        for chunk in unzipped(raw):
            if (size := size + len(chunk)) > MAX_BYTES:
                raise ValueError(f"larger than the limit of {MAX_BYTES // MIB} MiB")
            yield chunk
