"""The time under a root. That of a snapshot stands where it was when the snapshot was taken."""

import time
from typing import Annotated

import msgspec

from agent.node.processes import boot_time
from agent.node.root import Root
from agent.paths import SNAPSHOT_MARK


class _Mark(msgspec.Struct):
    taken: Annotated[float, msgspec.Meta(ge=0, le=1e11)]


def snapshot_time(root: Root) -> float | None:
    """In seconds since the epoch; None unless the root is a snapshot."""
    if root.is_real:
        return None
    return root.if_readable(SNAPSHOT_MARK, lambda text: msgspec.json.decode(text, type=_Mark).taken)


def uptime(root: Root) -> float | None:
    """The present, by the clock of the processes' starts."""
    if root.is_real:
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    booted = boot_time(root)
    return None if booted is None else (snapshot_time(root) or time.time()) - booted
