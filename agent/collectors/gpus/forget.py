"""The file that `gpus --forget` leaves, which counts whether or not the daemon is running."""

import time
from contextlib import suppress

import msgspec
from msgspec import Struct

from agent import paths
from agent.collectors.gpus.kernel_log import logged_xids
from agent.errors import SourceError
from agent.node import kernel
from agent.node.root import Root


class Forget(Struct, frozen=True, kw_only=True):
    time: float  # only tells one from another, since the clock can be set
    boot_id: str | None = None
    log_sequence: int = -1  # of the last Xid in the kernel's log that it covers


def new_forget(root: Root) -> Forget:
    last = max((xid.sequence for xid in logged_xids(root)), default=-1)
    return Forget(time=time.time(), boot_id=kernel.boot_id(root), log_sequence=last)


def last_forget(root: Root) -> Forget | None:
    """None if there has been none since the boot."""
    with suppress(SourceError):
        forget = root.read(paths.GPU_FORGET, lambda text: msgspec.json.decode(text, type=Forget))
        if forget.boot_id == kernel.boot_id(root):
            return forget
    return None
