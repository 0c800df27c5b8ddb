"""`/metrics` on a TCP address, and nothing else there."""

import asyncio
import socket
from http import HTTPStatus

from agent.errors import SourceError, cause
from agent.formats.units import parse_address
from agent.records import Viewer
from agent.runtime.sources import Sources
from agent.serving.replies import Answerer, RefusalError, Reply
from agent.serving.server import Server

MAX_CONNECTIONS = 16


class Exporter:
    """An address that cannot be had is a failing source, and no reason to stop sampling."""

    def __init__(self, answer: Answerer, sources: Sources) -> None:
        self._answer = answer
        self._sources = sources
        self._address: str | None = None
        self._serving: asyncio.Task[None] | None = None

    async def listen_on(self, address: str | None) -> None:
        """Start, move or stop, if that is not done already."""
        if self._serving and (address != self._address or self._serving.done()):
            self._serving.cancel()
            await asyncio.wait([self._serving])
            self._serving = None
        self._address = address
        with self._sources.collect("metrics"):
            if address and not self._serving:
                self._start(address)

    def _start(self, address: str) -> None:
        host, port = parse_address(address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server(
                (host, port), family=family, dualstack_ipv6=host == "::"
            )
        except OSError as error:
            raise SourceError(
                f"metrics.listen: cannot listen on {address}: {cause(error)}"
            ) from None
        listener.setblocking(False)
        server = Server(_viewer, self._metrics_only, MAX_CONNECTIONS)
        self._serving = asyncio.create_task(server.serve(listener))
        self._serving.add_done_callback(lambda _: listener.close())

    async def _metrics_only(self, target: str, viewer: Viewer) -> Reply:
        if target.partition("?")[0] != "/metrics":
            raise RefusalError(HTTPStatus.NOT_FOUND, "only /metrics is served here")
        return await self._answer("/metrics", viewer)


def _viewer(connection: socket.socket) -> Viewer:
    return Viewer(connection.getpeername()[0], sees_all=True, is_rate_limited=True)
