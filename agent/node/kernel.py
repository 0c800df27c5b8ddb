"""The node's name, and which boot this is."""

from agent.errors import SourceError, printable
from agent.node.root import Root


def host_name(root: Root) -> str | None:
    return _word(root, "proc/sys/kernel/hostname")


def boot_id(root: Root) -> str | None:
    return _word(root, "proc/sys/kernel/random/boot_id")


def _word(root: Root, path: str) -> str | None:
    try:
        return printable(root.poll(path, str.strip, head=True)[:255]) or None
    except SourceError:
        return None
