"""Runs a command for each of many nodes, over ssh or here, with the site's settings for clush.

ClusterShell's own workers give only whole lines, and keep an unfinished line with no limit, so one
node could use up the memory. Here a listener gets each chunk as it arrives.
"""

import asyncio
import configparser
import errno
import os
import shlex
import signal
from collections import deque
from contextlib import suppress
from typing import Protocol, cast

from ClusterShell.Defaults import DEFAULTS, config_paths

from agent.cluster.outcomes import Transport
from agent.errors import UsageError

_STREAMS = {1: "stdout", 2: "stderr"}


class Listener(Protocol):
    def on_output(self, stream: str, chunk: bytes) -> bool:
        """Take a chunk of "stdout" or "stderr". Return False to have the command killed."""

    def on_end(self, status: int | None) -> None:
        """Called once. `status` is None if the command was killed, as it is at its timeout."""


class Shell:
    """The constructor and `run` raise `UsageError`."""

    def __init__(self, transport: Transport) -> None:
        self._is_local = transport.worker == "exec"
        self._ssh, self._fanout = _settings(transport)
        self._queued: deque[tuple[list[str], Listener, float, bytes]] = deque()

    def start(
        self, host: str, command: str, listener: Listener, timeout: float, stdin: bytes = b""
    ) -> None:
        """Queue a command for `run`. A listener may call this too."""
        local = ["/bin/sh", "-c", command.replace("%h", host)]
        argv = local if self._is_local else [*self._ssh, host, command]
        self._queued.append((argv, listener, timeout, stdin))

    def run(self) -> None:
        """Return when every command has ended."""
        try:
            asyncio.run(self._run_all())
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
            raise UsageError("too many open files: lower --fanout, or raise `ulimit -n`") from None

    async def _run_all(self) -> None:
        running: set[asyncio.Task[None]] = set()
        while self._queued or running:
            while self._queued and len(running) < self._fanout:
                running.add(asyncio.create_task(_run(*self._queued.popleft())))
            done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*done)


class _Output(asyncio.Queue[tuple[int, bytes] | None], asyncio.SubprocessProtocol):
    """Each chunk with its descriptor, and None once the command has exited and closed them all."""

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.put_nowait((fd, data))

    def connection_lost(self, exc: Exception | None) -> None:
        self.put_nowait(None)


async def _run(argv: list[str], listener: Listener, timeout: float, stdin: bytes) -> None:
    def kill() -> None:
        if process.get_returncode() is None:
            with suppress(ProcessLookupError):
                os.kill(process.get_pid(), signal.SIGKILL)
        for pipe in filter(None, map(process.get_pipe_transport, _STREAMS)):
            pipe.close()  # a child of the command may still hold it
        if to_stdin.get_write_buffer_size():
            to_stdin.abort()
        killed.set()

    loop, killed = asyncio.get_running_loop(), asyncio.Event()
    process, output = await loop.subprocess_exec(_Output, *argv)
    to_stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
    timer = loop.call_later(timeout, kill)
    try:
        to_stdin.write(stdin)
        to_stdin.write_eof()
        while chunk := await output.get():
            if not (killed.is_set() or listener.on_output(_STREAMS[chunk[0]], chunk[1])):
                kill()
    finally:
        timer.cancel()
        process.close()
    status = process.get_returncode() or 0
    listener.on_end(None if killed.is_set() else status if status >= 0 else 128 - status)


def _settings(transport: Transport) -> tuple[list[str], int]:
    """The ssh command as clush would run it, and the fanout. The flags override `clush.conf`."""
    site = configparser.ConfigParser(interpolation=None)
    try:
        site.read(config_paths("clush.conf"))
        path, user, options = (
            site.get("Main", f"ssh_{key}", fallback="") for key in ("path", "user", "options")
        )
        words = [*shlex.split(path or "ssh"), *shlex.split(transport.ssh_options or options)]
        seconds = int(site.getfloat("Main", "connect_timeout", fallback=10))
        fanout = site.getint("Main", "fanout", fallback=DEFAULTS.fanout)
    except (configparser.Error, ValueError, OverflowError) as error:
        raise UsageError(f"clush.conf: {error}") from None
    # Of an option that is given twice, ssh takes the first.
    ssh = [*map(os.path.expanduser, words), "-oForwardAgent=no", "-oForwardX11=no"]
    ssh += ["-l", user] * bool(user) + [f"-oConnectTimeout={seconds}"] * (seconds > 0)
    return [*ssh, "-oBatchMode=yes"], max(1, transport.fanout or fanout)
