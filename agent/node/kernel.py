"""The node's name, which boot this is, and the kernel's log."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from agent.errors import SourceError, printable
from agent.node.root import Root

MAX_LOG_RECORDS = 2**20

_LOG = "dev/kmsg"
_MAX_RECORD_BYTES = 8192
# A priority below 8 has the kernel's own facility, which no process can write with.
_OF_THE_KERNEL = re.compile(r"^[0-7],([0-9]{1,18}),[^;\n]*;(.*)", re.MULTILINE)


class LogRecord(NamedTuple):
    sequence: int
    text: str


def host_name(root: Root) -> str | None:
    return _word(root, "proc/sys/kernel/hostname")


def boot_id(root: Root) -> str | None:
    return _word(root, "proc/sys/kernel/random/boot_id")


def log(root: Root) -> Iterator[LogRecord]:
    """The kernel's own messages, oldest first. There are none if this process may not read them."""
    with suppress(SourceError, OSError):
        for text in _read_device(root.full(_LOG)) if root.is_real else [root.tail(_LOG)]:
            yield from parse_log(text)


def parse_log(text: str) -> Iterator[LogRecord]:
    return (LogRecord(int(match[1]), match[2]) for match in _OF_THE_KERNEL.finditer(text))


def _read_device(path: str) -> Iterator[str]:
    """Each read gives one record. A container may have a link to its console in that place."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        for _ in range(MAX_LOG_RECORDS):
            try:
                record = os.read(descriptor, _MAX_RECORD_BYTES)
            except BrokenPipeError:  # the next record has been overwritten
                continue
            except BlockingIOError:
                return
            if not record:
                return
            yield record.decode(errors="replace")
    finally:
        os.close(descriptor)


def _word(root: Root, path: str) -> str | None:
    word = root.if_readable(path, str.strip, head=True)
    return printable(word[:255]) if word else None
