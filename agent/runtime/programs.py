"""Runs another program for its output, within limits of time and size."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from agent.errors import SourceError, cause
from agent.formats.units import KIB, MIB
from agent.runtime.threads import ThreadPool

MAX_OUTPUT_BYTES = 64 * MIB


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
            assert process.stdout
            assert process.stderr
            output = process.stdout.read(MAX_OUTPUT_BYTES + 1)
            if len(output) > MAX_OUTPUT_BYTES:
                _kill(process)
                raise SourceError(f"{program} printed more than {MAX_OUTPUT_BYTES // MIB} MiB")
            complaint = process.stderr.read(64 * KIB)
        if process.returncode != 0:
            last_words = (complaint or output).decode(errors="replace").strip().rpartition("\n")[2]
            raise SourceError(
                f"{program} ended with status {process.returncode}: {last_words[:200]}".rstrip(": ")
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


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
