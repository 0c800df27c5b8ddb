"""The files that NVIDIA's driver keeps in `/proc` for each GPU."""

import re

from agent.errors import printable
from agent.node.root import Root

_GPUS = "proc/driver/nvidia/gpus"
_FIELD = re.compile(r"^([^:\n]+):[ \t]*(\S.{0,200})", re.MULTILINE)


def gpus(root: Root) -> list[str]:
    """Their PCI addresses, as the driver spells them."""
    return root.names(_GPUS)


def fields(root: Root, gpu: str, file: str) -> dict[str, str]:
    """The values of the `Label: value` lines. A bad GPU can fail the read, or block it."""
    text = root.if_readable(f"{_GPUS}/{gpu}/{file}", str, head=True) or ""
    return {label: printable(value.strip()) for label, value in _FIELD.findall(text)}
