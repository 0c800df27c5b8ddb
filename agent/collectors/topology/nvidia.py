"""The files that NVIDIA's driver keeps in `/proc` for each GPU."""

import re

from agent.errors import printable
from agent.node.root import Root

_GPUS = "proc/driver/nvidia/gpus"


def gpus(root: Root) -> list[str]:
    """Their PCI addresses, as the driver spells them."""
    return root.names(_GPUS)


def field(root: Root, gpu: str, file: str, label: str) -> str | None:
    """The value of a `Label: value` line. A bad GPU can fail the read, or block it."""
    text = root.if_readable(f"{_GPUS}/{gpu}/{file}", str, head=True) or ""
    match = re.search(rf"^{label}:[ \t]*(\S.{{0,200}})", text, re.MULTILINE)
    return printable(match[1].strip()) if match else None
