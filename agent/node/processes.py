"""What `/proc` says of one process. Its environment is never read: its owner controls that."""

import re
from typing import NamedTuple

from agent.errors import SourceError
from agent.node.root import Root


class Process(NamedTuple):
    name: str
    uid: int


def process(root: Root, pid: int) -> Process | None:
    """The name and real user of a process; None if it is gone or hidden."""
    try:
        return root.read(f"proc/{pid}/status", _parse_status, head=True)
    except SourceError:
        return None


def _parse_status(text: str) -> Process:
    name = re.search(r"^Name:[ \t]*(\S*)", text, re.MULTILINE)
    if not (uid := re.search(r"^Uid:\s*([0-9]{1,10})\b", text, re.MULTILINE)):
        raise ValueError("has no Uid line")
    return Process(name[1] if name else "", int(uid[1]))


def title(root: Root, pid: int) -> str | None:
    """What `ps` shows for a process. Blocks for as long as the process's memory is locked."""
    try:
        return root.read(f"proc/{pid}/cmdline", str, head=True).replace("\0", " ").strip()
    except SourceError:
        return None
