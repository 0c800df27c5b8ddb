"""Runs another program for its output, within limits of time and size."""

import asyncio
import os
import selectors
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from agent.errors import SourceError, cause
from agent.formats.units import KIB, MIB
from agent.runtime.threads import ThreadPool

MAX_OUTPUT_BYTES = 64 * MIB

_CHUNK = 64 * KIB


async def output_of(
    argv: Sequence[str], *, env: Mapping[str, str], timeout: float, pool: ThreadPool
) -> bytes:
    """What a program prints. Raises `SourceError` if it fails; it never outlives the call."""
    program = argv[0]
    started: list[subprocess.Popen[bytes]] = []

    def run() -> bytes:
        with subprocess.Popen(
            argv,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as process:
            started.append(process)
            output, errors = _drain(process)
            if len(output) > MAX_OUTPUT_BYTES:
                _kill(process)
                raise SourceError(f"{program} printed more than {MAX_OUTPUT_BYTES // MIB} MiB")
        if process.returncode != 0:
            last_line = (errors or output).decode(errors="replace").strip().rpartition("\n")[2]
            raise SourceError(
                f"{program} ended with status {process.returncode}: {last_line[:200]}".rstrip(": ")
            )
        return output

    try:
        return await asyncio.wait_for(pool.call(run), timeout)
    except asyncio.TimeoutError:
        raise SourceError(f"{program} gave no answer in {timeout:g} s") from None
    except OSError as error:
        raise SourceError(f"cannot run {program}: {cause(error)}") from None
    finally:
        for process in started:
            _kill(process)


def _drain(process: subprocess.Popen[bytes]) -> tuple[bytes, bytes]:
    """Standard output, until it ends or passes the limit, and the end of standard error.

    Both pipes are read together: a program blocks as soon as either is full. `communicate` would
    do that too, but with no limit on size.
    """
    assert process.stdout
    assert process.stderr
    output, errors = bytearray(), bytearray()
    with selectors.PollSelector() as pipes:
        pipes.register(process.stdout, selectors.EVENT_READ, output)
        pipes.register(process.stderr, selectors.EVENT_READ, errors)
        while pipes.get_map() and len(output) <= MAX_OUTPUT_BYTES:
            for pipe, _ in pipes.select():
                if chunk := os.read(pipe.fd, _CHUNK):
                    pipe.data.extend(chunk)
                else:
                    pipes.unregister(pipe.fd)
            del errors[:-_CHUNK]
    return bytes(output), bytes(errors)


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
