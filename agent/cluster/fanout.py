"""Runs a query on many nodes through ClusterShell, directly or through forwarders.

A forwarder runs `node-agent cluster relay`, which reads a `Relay` from standard input, queries the
hosts in its subtree, and prints one `Outcome` per line for those hosts and for itself.
"""

import configparser
import shlex
from collections.abc import Callable, Iterator
from typing import Any, Literal

import msgspec
from ClusterShell.Defaults import config_paths
from ClusterShell.Event import EventHandler
from ClusterShell.Task import task_self
from ClusterShell.Worker.Exec import ExecClient, ExecWorker
from ClusterShell.Worker.Ssh import SshClient, WorkerSsh
from msgspec import Struct

from agent.cluster.outcomes import ANSWER_MARKER, Outcome, Transport, outcome_of
from agent.cluster.routing import Tree
from agent.errors import UsageError
from agent.formats.units import MIB

MAX_ANSWER_BYTES = 16 * MIB
_MAX_TIMEOUT_SECONDS = 2_000_000  # seconds; epoll counts milliseconds in 31 bits

_SITE_SETTINGS: dict[str, Callable[[str], object]] = {
    "ssh_path": str,
    "ssh_user": str,
    "ssh_options": str,
    "fanout": int,
    "connect_timeout": float,
}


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
    """Call `on_outcome` once for each host. A query is a command's arguments."""
    task = task_self()
    for key, value in _settings(transport).items():
        task.set_info(key, value)
    task.set_default("stdout_msgtree", False)
    task.set_default("stderr_msgtree", False)
    dispatcher = _Dispatcher(queries, transport, on_outcome)
    dispatcher.ask_directly([host for host in tree if not tree[host]])
    for host, subtree in tree.items():
        if subtree:
            dispatcher.ask_through(host, subtree)
    task.run()


def hosts_in(tree: Tree) -> Iterator[str]:
    for host, subtree in tree.items():
        yield host
        yield from hosts_in(subtree)


def depth_of(tree: Tree) -> int:
    return 1 + max(map(depth_of, tree.values())) if tree else 0


def _settings(transport: Transport) -> dict[str, object]:
    """ClusterShell's settings: the site's `clush.conf`, overridden by the flags."""
    site = configparser.ConfigParser(interpolation=None)
    try:
        site.read(config_paths("clush.conf"))
        given = {
            key: read(site["Main"][key])
            for key, read in _SITE_SETTINGS.items()
            if site.has_option("Main", key)
        }
    except (configparser.Error, ValueError) as error:
        raise UsageError(f"clush.conf: {error}") from None
    flags = {"ssh_options": transport.ssh_options, "fanout": transport.fanout}
    return {"connect_timeout": 10} | given | {key: flags[key] for key in flags if flags[key]}


class _Dispatcher:
    def __init__(
        self, queries: list[list[str]], transport: Transport, on_outcome: Callable[[Outcome], None]
    ) -> None:
        self._queries = queries
        self._transport = transport
        self._on_outcome = on_outcome

    def ask_directly(self, hosts: list[str]) -> None:
        commands = (self._command(*query, *self._socket()) for query in self._queries)
        script = "; ".join([f"echo {ANSWER_MARKER}", *commands])
        # A worker for each host: ClusterShell can take minutes to fold many names into one set.
        for host in hosts:
            handler = _DirectHandler(host, self._transport.timeout, self._on_outcome)
            self._start(host, script, handler, self._transport.timeout)

    def ask_through(self, forwarder: str, subtree: Tree) -> None:
        handler = _ForwarderHandler(
            [forwarder, *hosts_in(subtree)], self._on_outcome, self.ask_directly
        )
        # Each level may time out on a forwarder, and then ask that forwarder's hosts directly.
        timeout = self._transport.timeout * (2 * depth_of(subtree))
        request = Relay(1, forwarder, subtree, self._queries, self._transport)
        self._start(forwarder, self._command("cluster", "relay"), handler, timeout, request)

    def _start(
        self,
        host: str,
        command: str,
        handler: EventHandler,
        timeout: float,
        request: Relay | None = None,
    ) -> None:
        kind = _ExecWorker if self._transport.worker == "exec" else _SshWorker
        worker = kind(
            host,
            handler=handler,
            timeout=min(timeout, _MAX_TIMEOUT_SECONDS),
            command=command,
            stderr=True,
        )
        task_self().schedule(worker)
        if request:
            worker.write(msgspec.json.encode(request))
        worker.set_write_eof()

    def _command(self, *arguments: str) -> str:
        command = shlex.join([self._transport.program, *arguments])
        # To the exec worker, %h is the host's name, and any other % must be doubled.
        if self._transport.worker == "exec":
            return command.replace("%", "%%").replace("%%h", "%{h}")
        return command

    def _socket(self) -> list[str]:
        return [f"--socket={self._transport.socket}"] if self._transport.socket else []


class _DirectHandler(EventHandler):
    def __init__(self, host: str, timeout: float, on_outcome: Callable[[Outcome], None]) -> None:
        self._host = host
        self._timeout = timeout
        self._on_outcome = on_outcome
        self._is_reported = False
        self._output: dict[str, list[bytes]] = {"stdout": [], "stderr": []}

    def ev_read(self, worker: object, node: str, sname: str, msg: bytes) -> None:
        if not self._is_reported:
            self._output[sname].append(bytes(msg))

    def ev_hup(self, worker: object, node: str, rc: int) -> None:
        self._report(outcome_of(self._host, rc, self._output["stdout"], self._output["stderr"]))

    def ev_overflow(self) -> None:
        error = f"answered with more than {MAX_ANSWER_BYTES // MIB} MiB"
        self._report(Outcome(self._host, error=error))

    def ev_close(self, worker: object, timedout: bool) -> None:
        self._report(Outcome(self._host, error=f"no answer in {self._timeout:g} s", is_slow=True))

    def _report(self, outcome: Outcome) -> None:
        """Only the first outcome counts."""
        for lines in self._output.values():
            lines.clear()
        if not self._is_reported:
            self._is_reported = True
            self._on_outcome(outcome)


class _ForwarderHandler(EventHandler):
    """A host that the forwarder returns no result for, or cannot reach, is then asked directly."""

    def __init__(
        self,
        hosts: list[str],
        on_outcome: Callable[[Outcome], None],
        ask_directly: Callable[[list[str]], None],
    ) -> None:
        self._waiting = dict.fromkeys(hosts)
        self._on_outcome = on_outcome
        self._ask_directly = ask_directly

    def ev_read(self, worker: object, node: str, sname: str, msg: bytes) -> None:
        try:
            outcome = msgspec.json.decode(msg, type=Outcome)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return
        if outcome.host in self._waiting and (outcome.error is None or outcome.is_slow):
            del self._waiting[outcome.host]
            self._on_outcome(outcome)

    def ev_overflow(self) -> None:
        """Nothing to do: `ev_close` is called next, and asks the remaining hosts directly."""

    def ev_close(self, worker: object, timedout: bool) -> None:
        hosts, self._waiting = list(self._waiting), {}
        self._ask_directly(hosts)


class _BoundedClient(ExecClient):
    """Aborts a node that prints over `MAX_ANSWER_BYTES`. ClusterShell itself has no limit."""

    _received = 0

    def _readlines(self, sname: str) -> Iterator[bytes]:
        """ClusterShell's own scans an unfinished line again for each chunk of it."""
        stream = self.streams[sname]
        *ends, start = self._read(sname).split(b"\n")
        for end in ends:
            line, stream.rbuf = bytes(stream.rbuf) + end, b""
            # A forwarder's lines do not count: each is one node's outcome, and is not buffered.
            self._received += 0 if isinstance(self.worker.eh, _ForwarderHandler) else len(line) + 64
            yield line
        stream.rbuf = stream.rbuf or bytearray()
        stream.rbuf += start

    def _handle_read(self, sname: str) -> None:
        super()._handle_read(sname)
        if self._received + len(self.streams[sname].rbuf) > MAX_ANSWER_BYTES:
            self.streams[sname].rbuf = b""
            self.worker.eh.ev_overflow()
            self.abort()


class _BoundedSshClient(_BoundedClient, SshClient):
    pass


class _ExecWorker(ExecWorker):
    SHELL_CLASS = _BoundedClient


class _SshWorker(WorkerSsh):
    SHELL_CLASS = _BoundedSshClient
