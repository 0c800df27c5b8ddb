"""The reading that a snapshot keeps, so that it replays on a machine with no GPU.

Users store snapshots, so a later release must go on reading every version of this format.
"""

from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agent.collectors.gpus.messages import Reading
from agent.node.root import Root

FILE = "node-agent-gpus.json"  # at the top of the root


class _Saved(Struct):
    version: Literal[1]
    reading: Reading


def text_of(reading: Reading) -> bytes:
    return msgspec.json.format(msgspec.json.encode(_Saved(1, reading))) + b"\n"


def replay(root: Root, seconds: float) -> Reading:
    """As if its figures had held for so many seconds. Raises `SourceError`."""
    reading = root.read(FILE, lambda text: msgspec.json.decode(text, type=_Saved)).reading
    devices = (replace(each, seconds=seconds, energy_joules=None) for each in reading.devices)
    return replace(reading, devices=tuple(devices))
