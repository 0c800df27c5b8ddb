"""The real command, and the real daemon in a process of its own."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

from tests.support.shared import PROJECT

COMMAND = [sys.executable, "-m", "agent"]
ENV = {name: value for name, value in os.environ.items() if not name.startswith("NODE_AGENT")}
ENV.pop("COLUMNS", None)
ENV["PYTHONPATH"] = str(PROJECT)
HOUR = 3600  # as an interval: no tick but the first, and those of reloads


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(argv, **options):
    """A program that runs for the length of a block."""
    with subprocess.Popen(argv, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def until(condition, what="a condition", timeout=30):
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return found


def node_agent(*arguments, env=None, wrapper=(), **options):
    options = {"capture_output": "stdout" not in options, "text": True, "timeout": 60} | options
    argv = [*wrapper, *COMMAND, *map(os.fspath, arguments)]
    return subprocess.run(argv, env=ENV | (env or {}), **options)


def run_once(root, **options):
    return node_agent("run", "--once", "--root", root, "--config", os.devnull, **options)


def limited_to(descriptors):
    """A wrapper for a command, which may then open only so many files."""
    return ["sh", "-c", f'ulimit -n {descriptors} && exec "$@"', "-"]


def arenas_of(process):
    """Each of glibc's arenas after the first reserves 64 MiB of addresses."""
    regions = psutil.Process(process.pid).memory_maps(grouped=False)
    return 1 + sum(region.perms == "---p" and region.size > 2**25 for region in regions)


def parse_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def lines_in(path):
    """The whole lines of a log that may be still to come, or in the middle of a write."""
    return parse_lines(path.read_text().rpartition("\n")[0]) if path.exists() else []


def assert_none_missing(lines):
    assert lines
    assert [line["seq"] for line in lines] == list(range(1, len(lines) + 1))


def matching(lines, event, **fields):
    return [line for line in lines if (fields | {"event": event}).items() <= line.items()]


def pick(record, *names):
    return tuple(record[name] for name in names)


def program(path, script):
    """A shell script that stands in for lstopo or scontrol."""
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def exchange(path, request):
    """The status and body of the reply to raw bytes."""
    reply = b""
    with socket.socket(socket.AF_UNIX) as connection, suppress(ConnectionResetError):
        connection.connect(os.fspath(path))
        connection.settimeout(30)
        with suppress(BrokenPipeError):
            connection.sendall(request)
        while data := connection.recv(65536):
            reply += data
    head, _, body = reply.partition(b"\r\n\r\n")
    return int(head.split()[1]), body


class Daemon:
    def __init__(self, directory, root, config, interval, *, env=None, wrapper=(), **options):
        self.socket = directory / "agent.sock"
        self.config = directory / "agent.yaml"
        self.output = directory / "lines.jsonl"
        self.errors = directory / "stderr"
        self.config.write_text(config)
        flags = ["--config", self.config, "--root", root, "--socket", self.socket]
        if interval:
            flags += ["--interval", str(interval)]
        with self.output.open("wb") as output, self.errors.open("wb") as errors:
            self.process = subprocess.Popen(
                [*wrapper, *COMMAND, "run", *flags],
                env=ENV | (env or {}),
                **({"stdout": output, "stderr": errors} | options),
            )

    def wait_until_serving(self):
        def serves():
            assert self.process.poll() is None, self.errors.read_text()
            with suppress(FileNotFoundError, ConnectionRefusedError):
                return self.get("status")

        until(serves, "the daemon to serve")
        return self

    def probed(self):
        """On a busy machine it serves before its first topology, which a change is told from."""
        self.wait_for("topology")
        return self

    def ask(self, target):
        status, body = exchange(self.socket, f"GET {target} HTTP/1.0\r\n\r\n".encode())
        return status, json.loads(body)

    def get(self, route):
        status, fields = self.ask(f"/v1/{route}")
        assert status == 200, fields
        return fields

    def lines(self, event=None, **fields):
        lines = lines_in(self.output)
        return lines if event is None else matching(lines, event, **fields)

    def wait_for(self, event, count=1, **fields):
        """The `count`th such line."""
        found = until(lambda: self.lines(event, **fields)[count - 1 :], f"{event} with {fields}")
        return found[0]

    def ticks(self, count=2):
        """Let a whole tick pass, or more, and return the last one's node sample."""
        return self.wait_for("node_sample", len(self.lines("node_sample")) + count)

    def reload(self, config):
        self.config.write_text(config)
        before = self.get("status")["daemon"]["reloads"]
        self.process.send_signal(signal.SIGHUP)
        until(lambda: self.get("status")["daemon"]["reloads"] > before, "the reload")

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def stop(self):
        self.process.terminate()
        return self.process.wait(timeout=30)


def on_terminal(*arguments, env=None, columns=80):
    """All that the command writes to a terminal, control sequences included."""
    screen, terminal = os.openpty()
    env = ENV | {"COLUMNS": str(columns), "TERM": "xterm", "PYTHONUTF8": "1"} | (env or {})
    argv = [*COMMAND, *map(os.fspath, arguments)]
    with subprocess.Popen(
        argv, env=env, stdin=subprocess.DEVNULL, stdout=terminal, stderr=terminal
    ):
        os.close(terminal)
        written = b""
        with suppress(OSError):  # EIO is a terminal's end
            while data := os.read(screen, 65536):
                written += data
    os.close(screen)
    return written.decode().replace("\r\n", "\n")


def plain(text):
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)
