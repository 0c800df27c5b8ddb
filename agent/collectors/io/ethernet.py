"""The counters of the Ethernet cards. They miss RDMA, which `infiniband.py` counts."""

import re

from agent.cgroups.files import parse_number
from agent.collectors.io.traffic import IoSource, Traffic
from agent.errors import printable

COUNTERS = "proc/net/dev"
INTERFACES = "sys/class/net"
ETHERNET = 1  # as an interface's type

_LINE = re.compile(r"^ *([^\s:]+): *([0-9]{1,18})(?: +[0-9]+){7} +([0-9]{1,18})\b", re.MULTILINE)


def parse_counters(text: str) -> dict[str, tuple[int, int]]:
    """The bytes that each interface has received and sent."""
    return {name: (int(received), int(sent)) for name, received, sent in _LINE.findall(text)}


class Ethernet(IoSource):
    name = "ethernet"
    is_storage = False

    _cards: tuple[str, ...] = ()

    def find(self) -> bool:
        interfaces = self.root.optional(COUNTERS, parse_counters) or {}
        self._cards = tuple(filter(self._is_card, interfaces))
        return bool(self._cards)

    def read(self) -> dict[str, Traffic]:
        counters = self.root.read(COUNTERS, parse_counters)
        used = (name for name in self._cards if any(counters.get(name, ())))
        return {name: Traffic(printable(name), *counters[name]) for name in used}

    def _is_card(self, name: str) -> bool:
        """A bond, a VLAN, a bridge or IPoIB would count the traffic of a card a second time."""
        if (kind := self.root.if_readable(f"{INTERFACES}/{name}/type", parse_number)) is None:
            return bool(re.fullmatch(r"(eth|en)\w+", name))  # in a copy of /proc alone
        return kind == ETHERNET and self.root.identity(f"{INTERFACES}/{name}/device") is not None
