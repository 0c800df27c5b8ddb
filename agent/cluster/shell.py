"""Runs a command for each of many nodes, over ssh or here. Only this module knows ClusterShell."""

import configparser
import errno
import shlex
from collections.abc import Callable
from typing import Protocol

from ClusterShell.Defaults import config_paths
from ClusterShell.Event import EventHandler
from ClusterShell.Task import task_self
from ClusterShell.Worker.Exec import ExecClient, ExecWorker
from ClusterShell.Worker.Ssh import SshClient, WorkerSsh

from agent.cluster.outcomes import Transport
from agent.errors import UsageError

_MAX_TIMEOUT_SECONDS = 2_000_000  # epoll counts milliseconds in 31 bits

_SITE_SETTINGS: dict[str, Callable[[str], object]] = {
    "ssh_path": str,
    "ssh_user": str,
    "ssh_options": str,
    "fanout": int,
    "connect_timeout": float,
}


class Listener(Protocol):
    def on_output(self, stream: str, chunk: bytes) -> bool:
        """Take a chunk of "stdout" or "stderr". Return False to have the command killed."""

    def on_end(self, status: int | None) -> None:
        """Called once. `status` is None if the command was killed, as it is at its timeout."""


class Shell:
    """The constructor and `run` raise `UsageError`."""

    def __init__(self, transport: Transport) -> None:
        self._is_local = transport.worker == "exec"
        self._task = task_self()
        for key, value in _settings(transport).items():
            self._task.set_info(key, value)

    def quote(self, argv: list[str]) -> str:
        command = shlex.join(argv)
        # To the exec worker, %h is the host's name, and any other % must be doubled.
        return command.replace("%", "%%").replace("%%h", "%{h}") if self._is_local else command

    def start(
        self, host: str, command: str, listener: Listener, timeout: float, stdin: bytes = b""
    ) -> None:
        """Queue a command for `run`. A listener may call this too."""
        # A worker for each host: ClusterShell can take minutes to fold many names into one set.
        worker = (_ExecWorker if self._is_local else _SshWorker)(
            host,
            handler=_Handler(listener),
            timeout=min(timeout, _MAX_TIMEOUT_SECONDS),
            command=command,
            stderr=True,
        )
        self._task.schedule(worker)
        if stdin:
            worker.write(stdin)
        worker.set_write_eof()

    def run(self) -> None:
        """Return when every command has ended."""
        try:
            self._task.run()
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
            raise UsageError("too many open files: lower --fanout, or raise `ulimit -n`") from None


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


class _Handler(EventHandler):
    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self._status: int | None = None

    def ev_hup(self, worker: object, node: str, rc: int) -> None:
        self._status = rc

    def ev_close(self, worker: object, timedout: bool) -> None:
        self.listener.on_end(self._status)


class _ChunkClient(ExecClient):
    """Hands on output as it arrives, through the hook that ClusterShell leaves to subclasses.

    The public `ev_read` gives only whole lines. ClusterShell keeps an unfinished line with no
    limit, and scans it again for each chunk, so one node could use up the memory and the CPU.
    """

    def _handle_read(self, sname: str) -> None:
        if not self.worker.eh.listener.on_output(sname, self._read(sname)):
            self.abort()


class _ChunkSshClient(_ChunkClient, SshClient):
    pass


class _ExecWorker(ExecWorker):
    SHELL_CLASS = _ChunkClient


class _SshWorker(WorkerSsh):
    SHELL_CLASS = _ChunkSshClient
