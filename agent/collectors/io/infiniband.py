"""The counters of InfiniBand, Omni-Path and RoCE ports. Each read queries the device."""

from agent.cgroups.files import parse_number
from agent.collectors.io.traffic import IoSource, Traffic
from agent.errors import printable

DEVICES = "sys/class/infiniband"
FULL = 2**32 - 1  # without extended counters, a counter stops here


def parse_bytes(text: str) -> int | None:
    """The unit is four bytes."""
    return None if (words := parse_number(text)) == FULL else 4 * words


class InfiniBand(IoSource):
    name = "infiniband"
    is_storage = False

    _ports: tuple[tuple[str, str], ...] = ()  # each with its device

    def find(self) -> bool:
        """A port may have no counters, or ``N/A (no PMA)`` in them."""
        names, read = self.root.names, self.root.if_readable
        self._ports = tuple(
            (device, port)
            for device in names(DEVICES)
            for port in names(f"{DEVICES}/{device}/ports")
            if read(_counter(device, port, "rcv"), parse_number) is not None
        )
        return bool(self._ports)

    def read(self) -> dict[str, Traffic]:
        found = {}
        for device, port in self._ports:
            received = self.root.if_readable(_counter(device, port, "rcv"), parse_bytes)
            sent = self.root.if_readable(_counter(device, port, "xmit"), parse_bytes)
            if (received, sent) != (0, 0):  # a port that has never been used
                name = printable(f"{device}/{port}")
                found[name] = Traffic(name, received, sent)
        return found


def _counter(device: str, port: str, direction: str) -> str:
    return f"{DEVICES}/{device}/ports/{port}/counters/port_{direction}_data"
