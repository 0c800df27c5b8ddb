"""The node's name, which boot this is, and its limit of inotify watches."""

from agent.errors import SourceError, printable
from agent.node.root import Root


def host_name(root: Root) -> str | None:
    return _word(root, "proc/sys/kernel/hostname")


def boot_id(root: Root) -> str | None:
    return _word(root, "proc/sys/kernel/random/boot_id")


def max_watches(root: Root) -> int | None:
    """Of one user."""
    word = _word(root, "proc/sys/fs/inotify/max_user_watches") or ""
    return int(word) if word.isdecimal() else None


def _word(root: Root, path: str) -> str | None:
    try:
        return printable(root.poll(path, str.strip, head=True)[:255]) or None
    except SourceError:
        return None
