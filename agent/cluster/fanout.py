"""Runs a query on many nodes, directly or through forwarders.

A forwarder runs `node-agent cluster relay`, which reads a `Relay` from standard input, queries the
hosts in its subtree, and prints one `Outcome` per line for those hosts and for itself.
"""

import shlex
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec import Struct

from agent.cluster.outcomes import ANSWER_MARKER, Outcome, Transport, outcome_of, timed_out
from agent.cluster.routing import Tree, depth_of, hosts_in
from agent.errors import UsageError
from agent.formats.units import MIB
from agent.paths import LOCAL_VARIABLE

MAX_ANSWER_BYTES = 16 * MIB

_LINE_OVERHEAD_BYTES = 64  # counted for each line of an answer, since each becomes an object


class Relay(Struct, frozen=True):
    version: Literal[1]
    host: str
    tree: dict[str, Any]
    queries: list[list[str]]
    transport: Transport


def fan_out(
    tree: Tree,
    queries: list[list[str]],
    transport: Transport,
    on_outcome: Callable[[Outcome], None],
) -> None:
    """Call `on_outcome` once for each host. A query is a command's arguments.

    Raises `UsageError`.
    """
    try:
        from agent.cluster.shell import Shell
    except ImportError:
        raise UsageError(
            "this needs ClusterShell: install node-agent with its `cluster` extra"
        ) from None
    shell = Shell(transport)
    socket = [f"--socket={transport.socket}"] if transport.socket else []
    local = {"report": ["env", f"{LOCAL_VARIABLE}=1"]}  # or every node would ask sacct
    commands = (
        shlex.join([*local.get(query[0], ()), transport.program, *query, *socket])
        for query in queries
    )
    script = "; ".join([f"echo {ANSWER_MARKER}", *commands])
    relay_command = shlex.join([transport.program, "cluster", "relay"])

    def ask_directly(hosts: list[str]) -> None:
        for host in hosts:
            listener = _NodeListener(host, transport.timeout, on_outcome)
            shell.start(host, script, listener, transport.timeout)

    def ask_through(forwarder: str, subtree: Tree) -> None:
        listener = _ForwarderListener([forwarder, *hosts_in(subtree)], on_outcome, ask_directly)
        # Each level may time out on a forwarder, and then ask that forwarder's hosts directly.
        timeout = transport.timeout * (2 * depth_of(subtree))
        request = msgspec.json.encode(Relay(1, forwarder, subtree, queries, transport))
        shell.start(forwarder, relay_command, listener, timeout, request)

    ask_directly([host for host in tree if not tree[host]])
    for host, subtree in tree.items():
        if subtree:
            ask_through(host, subtree)
    shell.run()


class _NodeListener:
    """Collects one node's answer, up to `MAX_ANSWER_BYTES`."""

    def __init__(self, host: str, timeout: float, on_outcome: Callable[[Outcome], None]) -> None:
        self._host = host
        self._timeout = timeout
        self._on_outcome = on_outcome
        self._output: dict[str, bytearray] = defaultdict(bytearray)
        self._size = 0

    def on_output(self, stream: str, chunk: bytes) -> bool:
        self._output[stream] += chunk
        self._size += len(chunk) + _LINE_OVERHEAD_BYTES * chunk.count(b"\n")
        return self._size <= MAX_ANSWER_BYTES

    def on_end(self, status: int | None) -> None:
        if self._size > MAX_ANSWER_BYTES:
            error = f"answered with more than {MAX_ANSWER_BYTES // MIB} MiB"
            outcome = Outcome(self._host, error=error)
        elif status is None:
            outcome = timed_out(self._host, self._timeout)
        else:
            out, err = bytes(self._output["stdout"]), bytes(self._output["stderr"])
            outcome = outcome_of(self._host, status, out, err)
        self._output.clear()
        self._on_outcome(outcome)


class _ForwarderListener:
    """A host that the forwarder returns no result for, or cannot reach, is then asked directly.

    Each line is one node's outcome, so `MAX_ANSWER_BYTES` is the limit of a line.
    """

    def __init__(
        self,
        hosts: list[str],
        on_outcome: Callable[[Outcome], None],
        ask_directly: Callable[[list[str]], None],
    ) -> None:
        self._waiting = dict.fromkeys(hosts)
        self._on_outcome = on_outcome
        self._ask_directly = ask_directly
        self._unfinished: dict[str, bytearray] = defaultdict(bytearray)  # each stream's last line

    def on_output(self, stream: str, chunk: bytes) -> bool:
        *line_ends, rest = chunk.split(b"\n")
        line = self._unfinished[stream]
        for end in line_ends:
            self._take(line + end)
            line.clear()
        line += rest
        return len(line) <= MAX_ANSWER_BYTES

    def on_end(self, status: int | None) -> None:
        self._unfinished.clear()
        self._ask_directly(list(self._waiting))

    def _take(self, line: bytearray) -> None:
        try:
            outcome = msgspec.json.decode(line, type=Outcome)
        except (ValueError, RecursionError):
            return
        if outcome.host in self._waiting and (outcome.error is None or outcome.is_slow):
            del self._waiting[outcome.host]
            self._on_outcome(outcome)
