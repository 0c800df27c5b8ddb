"""The sd_notify protocol of a `Type=notify` service. Does nothing without `NOTIFY_SOCKET`."""

import asyncio
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress


class Systemd:
    def __init__(self) -> None:
        # Unset these variables, so that no child process can send notifications for the service.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        microseconds = os.environ.pop("WATCHDOG_USEC", "")
        is_ours = os.environ.pop("WATCHDOG_PID", "") in ("", str(os.getpid()))
        self._watchdog = int(microseconds) / 1e6 if is_ours and microseconds.isdecimal() else 0.0

    def ready(self, status: str) -> None:
        self._send("READY=1", f"STATUS={status}")

    def reloading(self) -> None:
        self._send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    async def feed_watchdog(self, is_alive: Callable[[], bool]) -> None:
        """Send keep-alives until cancelled. The loop's timer is monotonic: clock steps are safe."""
        while self._watchdog:
            if is_alive():
                self._send("WATCHDOG=1")
            await asyncio.sleep(self._watchdog / 3)
        await asyncio.Future()

    def _send(self, *lines: str) -> None:
        if not self._address:
            return
        address = "\0" + self._address[1:] if self._address[0] == "@" else self._address
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, address)
