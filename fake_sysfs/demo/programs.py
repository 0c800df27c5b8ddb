"""Runs the product's own commands, and lets none outlive the demo."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from agent import client
from agent.errors import AgentError, NoAgentError

COMMAND = (sys.executable, "-m", "agent")
START_SECONDS = 60
STOP_SECONDS = 10

_PR_SET_PDEATHSIG = 1

Process = subprocess.Popen[bytes]


@contextmanager
def running(*arguments: str | Path, output: IO[bytes] | None = None) -> Iterator[Process]:
    """It has a session of its own, so that at a Ctrl-C the programs stop in order."""
    prctl = ctypes.CDLL(None).prctl
    process = subprocess.Popen(
        [*COMMAND, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output if arguments[0] == "hub" else None,
        start_new_session=True,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
    )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
        process.kill()


def output_of(*arguments: str | Path) -> str:
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise AgentError(done.stderr.strip().removeprefix("node-agent: "))
    return done.stdout


def wait_for(process: Process, socket: str | Path, route: str) -> bool:
    """Returns False if the program has ended before it answers there."""
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None:
        with suppress(AgentError, OSError):
            is_own = client.daemon_pid(os.fspath(socket)) == process.pid
            if is_own and client.ask(os.fspath(socket), route):
                return True
        if time.monotonic() > deadline:
            raise NoAgentError(f"nothing has answered at {socket} in {START_SECONDS} s")
        time.sleep(0.05)
    return False
