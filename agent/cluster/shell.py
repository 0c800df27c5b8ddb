"""Runs a command for each of many nodes, over ssh or here, with the site's settings for clush.

ClusterShell's own workers give only whole lines, and keep an unfinished line with no limit, so one
node could use up the memory. Here a listener gets each chunk as it arrives.
"""

import configparser
import errno
import os
import selectors
import shlex
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from subprocess import PIPE, Popen
from typing import IO, Protocol

from ClusterShell.Defaults import DEFAULTS, config_paths

from agent.cluster.outcomes import Transport
from agent.errors import UsageError
from agent.formats.units import KIB

_MAX_WAIT_SECONDS = 2_000_000  # epoll counts milliseconds in 31 bits
_EXIT_WAIT_SECONDS = 0.005  # a command closes its pipes just before it exits


class Listener(Protocol):
    def on_output(self, stream: str, chunk: bytes) -> bool:
        """Take a chunk of "stdout" or "stderr". Return False to have the command killed."""

    def on_end(self, status: int | None) -> None:
        """Called once. `status` is None if the command was killed, as it is at its timeout."""


@dataclass(eq=False)
class _Command:
    process: Popen[bytes]
    listener: Listener
    deadline: float
    unsent: memoryview
    pipes: dict[str, IO[bytes]] = field(default_factory=dict)  # the open ones, by their stream

    def seconds_to_wait(self) -> float:
        left = min(self.deadline - time.monotonic(), _MAX_WAIT_SECONDS)
        return left if self.pipes else _EXIT_WAIT_SECONDS


class Shell:
    """The constructor and `run` raise `UsageError`."""

    def __init__(self, transport: Transport) -> None:
        self._is_local = transport.worker == "exec"
        self._ssh, self._fanout = _settings(transport)
        self._queued: deque[tuple[list[str], Listener, float, bytes]] = deque()
        self._running: set[_Command] = set()
        self._selector = selectors.DefaultSelector()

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
            while self._queued or self._running:
                while self._queued and len(self._running) < self._fanout:
                    self._launch(*self._queued.popleft())
                wait = min(command.seconds_to_wait() for command in self._running)
                for key, _ in self._selector.select(wait):
                    self._serve(*key.data)
                self._end_finished()
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
            raise UsageError("too many open files: lower --fanout, or raise `ulimit -n`") from None
        finally:
            for command in list(self._running):
                self._kill(command)
            self._selector.close()

    def _launch(self, argv: list[str], listener: Listener, timeout: float, stdin: bytes) -> None:
        process = Popen(argv, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=PIPE)
        command = _Command(process, listener, time.monotonic() + timeout, memoryview(stdin))
        self._running.add(command)
        for stream in ("stdin", "stdout", "stderr"):
            pipe = command.pipes[stream] = getattr(process, stream)
            os.set_blocking(pipe.fileno(), False)
            event = selectors.EVENT_WRITE if stream == "stdin" else selectors.EVENT_READ
            self._selector.register(pipe, event, (command, stream))

    def _serve(self, command: _Command, stream: str) -> None:
        """Write to a pipe that is ready, or read from it."""
        if (pipe := command.pipes.get(stream)) is None:  # the command has just been killed
            return
        if stream == "stdin":
            unsent, command.unsent = command.unsent, memoryview(b"")
            with suppress(BrokenPipeError):
                command.unsent = unsent[pipe.write(unsent) :]
            if not command.unsent:
                self._close(command, stream)
        elif chunk := pipe.read(64 * KIB):
            if not command.listener.on_output(stream, chunk):
                self._end(command, None)
        else:
            self._close(command, stream)

    def _end_finished(self) -> None:
        now = time.monotonic()
        for command in list(self._running):
            if not command.pipes and (status := command.process.poll()) is not None:
                self._end(command, status if status >= 0 else 128 - status)
            elif command.deadline <= now:
                self._end(command, None)

    def _end(self, command: _Command, status: int | None) -> None:
        self._kill(command)
        command.listener.on_end(status)

    def _kill(self, command: _Command) -> None:
        self._running.remove(command)
        command.process.kill()
        command.process.wait()
        for stream in list(command.pipes):
            self._close(command, stream)

    def _close(self, command: _Command, stream: str) -> None:
        self._selector.unregister(pipe := command.pipes.pop(stream))
        pipe.close()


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
