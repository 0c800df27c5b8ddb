"""Topology files, plain or gzipped."""

import gzip
import zlib
from collections.abc import Iterable, Iterator

from agent.config.settings import GpuSettings
from agent.errors import SourceError, cause, quoted
from agent.records import Topology, TopologySource
from agent.topology.hardware import Hardware, describe
from agent.topology.hwloc import read_hwloc
from agent.topology.xml import start_tags
from agent.units import KIB, MIB

MAX_BYTES = 64 * MIB

_GZIP = b"\x1f\x8b"


def read_file(path: str, rule: GpuSettings) -> Topology:
    """The topology in the file at `path`. Raises `SourceError`."""
    try:
        return describe(read_xml(chunks_of(path), "xml"), rule)
    except OSError as error:
        raise SourceError(f"{path}: {cause(error)}") from None
    except ValueError as error:
        raise SourceError(f"{path}: {error}") from None


def read_xml(chunks: Iterable[bytes], source: TopologySource) -> Hardware:
    tags = start_tags(chunks)
    outermost = next(tags)
    if outermost.name != "topology":
        raise ValueError(
            f"line {outermost.line}: expected <topology>, found {quoted(outermost.name)}"
        )
    return read_hwloc(tags, source)


def chunks_of(path: str) -> Iterator[bytes]:
    """A file's bytes, unzipped if need be. Raises `OSError` and `ValueError`."""
    with open(path, "rb") as raw:
        stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
        size = 0
        try:
            while chunk := stream.read(64 * KIB):
                if (size := size + len(chunk)) > MAX_BYTES:
                    raise ValueError(f"larger than the limit of {MAX_BYTES // MIB} MiB")
                yield chunk
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"damaged gzip data after {size} bytes: {error}") from None
