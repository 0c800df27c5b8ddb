"""Starts the reader's process, takes its messages, and stops it. Nothing here blocks."""

import asyncio
import signal
import sys
import time
from asyncio.subprocess import PIPE, STDOUT, Process
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec

from agent.collectors.gpus.messages import Message, Reading, Request, stale_after
from agent.errors import SourceError, cause
from agent.formats.units import MIB

KILL_SECONDS = 0.6  # after it was asked to stop
MAX_MESSAGE_BYTES = 16 * MIB

_MESSAGES: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)
_TIMEOUTS_OF_SILENCE = 3  # without persistence mode, its first call starts each GPU in turn


class Reader:
    def __init__(self, request: Request, process: Process) -> None:
        self.pid = process.pid
        self.is_stopping = False
        self._request = request
        self._process = process
        self._last_output = ""  # the last line that was no message, such as a traceback's end

    async def messages(self) -> AsyncIterator[Message | None]:
        """Until it ends, with None each time that a reading is overdue. Raises `SourceError`."""
        request, read_at = self._request, time.monotonic()
        max_wait = request.interval + _TIMEOUTS_OF_SILENCE * request.timeout
        due = read_at + stale_after(request.interval)
        while True:
            try:
                wait = min(due, read_at + max_wait) - time.monotonic()
                message = await asyncio.wait_for(self._receive(), max(0.01, wait))
            except asyncio.TimeoutError:
                if time.monotonic() >= read_at + max_wait:
                    raise SourceError(f"the reader gave no answer in {max_wait:g} s") from None
                due = read_at + max_wait
                yield None
                continue
            if message is None:
                return
            if isinstance(message, Reading):
                read_at = time.monotonic()
                due = read_at + stale_after(request.interval)
            yield message

    def stop(self) -> None:
        """Ask it to close the devices and end. It is killed if it does not."""
        assert self._process.stdin
        if not self.is_stopping:
            self.is_stopping = True
            self._process.stdin.close()
            asyncio.get_running_loop().call_later(KILL_SECONDS, self._kill)

    async def ended(self) -> None:
        """This may never return: a call on a failed GPU can sleep through SIGKILL."""
        await self._process.wait()

    async def _receive(self) -> Message | None:
        assert self._process.stdout
        try:
            while line := await self._process.stdout.readline():
                if line.startswith(b'{"type"'):
                    return _MESSAGES.decode(line)
                self._last_output = line.decode(errors="replace").strip()[:200] or self._last_output
        except ValueError as error:
            raise SourceError(f"the reader sent a bad message: {error}") from None
        status = await self._process.wait()
        if status == 0 or self.is_stopping:
            return None
        how = f"ended with status {status}" if status > 0 else f"died: {signal.strsignal(-status)}"
        raise SourceError(f"the reader {how}: {self._last_output}".rstrip(": "))

    def _kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()


@asynccontextmanager
async def started(request: Request) -> AsyncIterator[Reader]:
    """Raises `SourceError`. After the block, the process is alive only if it cannot be killed."""
    try:
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            *["-I"] * sys.flags.isolated,  # as the installed command is, from a user's PYTHONPATH
            *("-m", "agent.collectors.gpus.driver.child", msgspec.json.encode(request)),
            stdin=PIPE,
            stdout=PIPE,
            stderr=STDOUT,
            limit=MAX_MESSAGE_BYTES,
            cwd="/",  # -m imports from the current directory, which may be anyone's
            start_new_session=True,
        )
    except OSError as error:
        raise SourceError(f"cannot start the reader: {cause(error)}") from None
    reader = Reader(request, process)
    try:
        yield reader
    finally:
        reader.stop()
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(reader.ended(), 2 * KILL_SECONDS)
