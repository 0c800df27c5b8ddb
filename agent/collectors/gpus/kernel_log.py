"""The hardware Xids in the kernel's log, where NVIDIA's driver prints them whoever is listening.

On most nodes only root may read that log, and new lines push old ones out. So a command that finds
such an Xid saves it under /run, for later commands and for the daemon.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agent.collectors.gpus.messages import REMAP_PENDING, RESET_ACTIONS, RESET_ASKED, LoggedXid
from agent.errors import SourceError
from agent.formats.xids import is_hardware
from agent.node import kernel
from agent.node.root import Root
from agent.paths import GPU_XIDS

MAX_GPUS = 256

_SLOT = r"PCI:([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2})"
_XID = re.compile(rf"NVRM: Xid \({_SLOT}[^)]*\): ([0-9]{{1,4}}),")
# The driver prints this before a GPU's first Xid, each time that it has started the GPU.
_FIRST_OF_A_START = re.compile(rf"NVRM: GPU at {_SLOT}: ")
_NEW_ACTION = re.compile(r"recovery action changed from 0x\w+ \([^)]*\) to 0x([0-9a-f]{1,8}) ")
_XID_OF_A_REMAP, _XID_OF_AN_ACTION = 63, 154


class SavedXids(Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    boot_id: str | None
    xids: tuple[LoggedXid, ...]


def logged_xids(root: Root) -> tuple[LoggedXid, ...]:
    """The last of each GPU since the boot, as far as this process can know."""
    xids = (*saved_xids(root), *hardware_xids(kernel.log(root)))
    last = {xid.address: xid for xid in sorted(xids, key=_by_age)}
    return tuple(last.values())[-MAX_GPUS:]


def saved_xids(root: Root) -> tuple[LoggedXid, ...]:
    with suppress(SourceError):  # the next command that can read the log writes the file anew
        saved = root.read(GPU_XIDS, lambda text: msgspec.json.decode(text, type=SavedXids))
        if saved.boot_id == kernel.boot_id(root):
            return saved.xids
    return ()


def hardware_xids(log: Iterable[kernel.LogRecord]) -> list[LoggedXid]:
    """The last of each GPU, with the flags that were up at that time or were raised later."""
    last: dict[str, LoggedXid] = {}
    raised: dict[str, frozenset[str]] = defaultdict(frozenset)
    for sequence, text in log:
        if match := _FIRST_OF_A_START.match(text):
            raised.pop(match[1], None)
        elif match := _XID.match(text):
            slot, number = match[1], int(match[2])
            if is_hardware(number):
                last[slot] = LoggedXid(f"{slot}.0", number, sequence, raised[slot])
            elif flag := _flag_raised_by(number, text):
                raised[slot] |= {flag}
                if xid := last.get(slot):
                    last[slot] = replace(xid, reset_flags=xid.reset_flags | {flag})
    return list(last.values())


def _flag_raised_by(number: int, text: str) -> str | None:
    if number == _XID_OF_AN_ACTION and (action := _NEW_ACTION.search(text)):
        return RESET_ASKED if int(action[1], 16) in RESET_ACTIONS else None
    return REMAP_PENDING if number == _XID_OF_A_REMAP else None


def _by_age(xid: LoggedXid) -> tuple[int, int]:
    """Of two copies of one Xid, the one that saw more of the log has more flags."""
    return xid.sequence, len(xid.reset_flags)
