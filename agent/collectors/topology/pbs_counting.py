"""Sockets and licenses as OpenPBS's `pbs_topologyinfo` counts them, bugs included.

Only for showing a site what PBS will report. Where the original crashes, this raises `ValueError`.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from agent.collectors.topology.hardware import licenses
from agent.collectors.topology.xml import Tag, start_tags
from agent.errors import quoted

_WINDOWS_KEYS = ("sockets:", "gpus:", "mics:")


class PbsCount:
    """Counts as it reads, so that after an `XmlError` it holds what the original would print."""

    def __init__(self) -> None:
        self.sockets = 0
        self._devices = 0
        self._earlier_licenses = 0  # of the BASIL nodes before this one
        self._socket_type = "Socket"
        self._follows_card = False
        self._basil: Tag | None = None
        self._protocol: float | None = None

    @property
    def licenses(self) -> int:
        return self._earlier_licenses + licenses(self._devices)

    def read(self, chunks: Iterator[bytes]) -> None:
        first = next(chunks, b"")
        if not first.startswith(b"<"):
            self._read_windows(first.partition(b"\n")[0])
            return
        for tag in start_tags(chain([first], chunks)):
            if tag.name == "BasilResponse":
                self._basil, self._protocol = tag, None
                with suppress(ValueError):  # the original crashes only at the first node
                    self._protocol = float(tag.attributes.get("protocol", ""))
            elif self._basil:
                self._count_basil(tag, self._basil)
            else:
                self._count_hwloc(tag)

    def _read_windows(self, line: bytes) -> None:
        for item in line.decode().split(","):
            for key in _WINDOWS_KEYS:
                if key in item:
                    count = _integer(item[len(key) :], f"line 1: the number in {quoted(item)}")
                    self._devices += count
                    if key == "sockets:":
                        self.sockets = count

    def _count_hwloc(self, tag: Tag) -> None:
        kind, name = tag.attributes.get("type"), tag.attributes.get("name")
        device_type = tag.attributes.get("osdev_type") if kind == "OSDev" else None
        follows_card, self._follows_card = self._follows_card, False
        if tag.name == "info" and name == "hwlocVersion":
            version = tag.attributes.get("value", "")
            major, minor, *_ = *version.split("."), ""
            what = f"line {tag.line}: hwlocVersion {quoted(version)}"
            if (_integer(major, what), _integer(minor, what)) >= (1, 11):
                self._socket_type = "Package"
        elif tag.name != "object":
            return
        elif kind == self._socket_type:
            self._add_sockets(1)
        elif device_type == "1":
            if name is None:
                raise ValueError(f"line {tag.line}: a GPU's OSDev has no name")
            self._follows_card = name.startswith("card")
            self._devices += follows_card and name.startswith("renderD")
        elif device_type == "5":
            self._devices += (name or "").startswith("mic")

    def _count_basil(self, tag: Tag, response: Tag) -> None:
        if tag.name == "Node":
            self._earlier_licenses, self._devices = self.licenses, 0
            if self._protocol is None:
                raise ValueError(f"line {response.line}: the protocol is not a number")
            self._add_sockets(2 if self._protocol <= 1.2 else 0)
        elif tag.name == "Socket":
            self._add_sockets(1)
        elif tag.name == "Accelerator":
            self._devices += tag.attributes.get("type") == "GPU"

    def _add_sockets(self, count: int) -> None:
        self.sockets += count
        self._devices += count


def _integer(text: str, what: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"{what} is not one that PBS can read") from None
