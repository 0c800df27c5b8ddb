"""Says once what many hosts have in common."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from agent.errors import printable
from agent.formats import hostlist


def folded(texts: Iterable[tuple[str, str]]) -> Iterator[str]:
    """One ``hostlist: text`` line for each distinct text, the most common first."""
    hosts_of = defaultdict(list)
    for host, text in texts:
        # ssh names the host in its errors, which would keep identical errors from being grouped.
        hosts_of[text.replace(f"host {host} ", "host ")].append(host)
    for text, hosts in sorted(hosts_of.items(), key=lambda item: -len(item[1])):
        yield printable(f"{hostlist.fold(hostlist.in_order(hosts))}: {text}")
