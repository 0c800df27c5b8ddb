"""Serves the API with uvicorn, to only so many connections at once.

uvicorn would accept them all, at 300 kB each. Here the rest wait in the kernel's queue, so that a
whole cluster can come back in one moment.
"""

import asyncio
import select
import socket
import ssl
from collections import Counter
from contextlib import suppress
from http import HTTPStatus

import uvicorn
from starlette.requests import Request
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from agent.errors import UsageError, cause
from agent.formats.units import KIB
from agent.hub.settings import parse_listen
from agent.serving.replies import RefusalError

MAX_CONNECTIONS = 128
MAX_OF_ONE_ADDRESS = 32
MAX_HEAD_BYTES = 16 * KIB
HANDSHAKE_SECONDS = 10.0
CONNECTION_SECONDS = 30.0


class _Protocol(H11Protocol):
    def __init__(self, config: uvicorn.Config, state: ServerState) -> None:
        super().__init__(config, state, app_state={})
        self.has_closed = asyncio.Event()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.has_closed.set()


def check_size(request: Request) -> None:
    target = request.scope["raw_path"] + request.scope["query_string"]
    headers = (len(name) + len(value) for name, value in request.headers.raw)
    if len(target) + sum(headers) > MAX_HEAD_BYTES:
        reason = f"the request is over the limit of {MAX_HEAD_BYTES // KIB} KiB"
        raise RefusalError(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, reason)


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def listen_on(address: str, remedy: str) -> socket.socket:
    host, port = parse_listen(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, port), family=family, backlog=65535, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        raise UsageError(f"cannot listen on {address}: {cause(error)}; {remedy}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    listener.setblocking(False)
    return listener


async def serve(listener: socket.socket, context: ssl.SSLContext | None, app: ASGIApp) -> None:
    """Until cancelled. With no `context` there is no TLS."""
    config = uvicorn.Config(
        app,
        ws="none",
        proxy_headers=False,
        log_config=None,
        log_level="error",
        h11_max_incomplete_event_size=MAX_HEAD_BYTES,
    )
    loop, state = asyncio.get_running_loop(), ServerState()
    room, addresses = asyncio.Semaphore(MAX_CONNECTIONS), Counter[str]()
    tasks: set[asyncio.Task[None]] = set()

    async def attend(connection: socket.socket, address: str) -> None:
        nonlocal addresses
        try:
            if addresses[address] <= MAX_OF_ONE_ADDRESS and not _has_left(connection):
                await _attend(connection, context, _Protocol(config, state))
        finally:
            connection.close()
            addresses -= Counter([address])
            room.release()

    while await room.acquire():
        try:
            connection, (address, *_) = await loop.sock_accept(listener)
        except OSError:  # out of descriptors or memory, for the moment
            room.release()
            await asyncio.sleep(0.1)
            continue
        addresses[address] += 1
        tasks.add(task := asyncio.create_task(attend(connection, address)))
        task.add_done_callback(tasks.discard)
        await asyncio.sleep(0)


def _has_left(connection: socket.socket) -> bool:
    """An agent may have given up in the queue. Its handshake would keep the others waiting."""
    hangups = select.poll()
    hangups.register(connection, select.POLLRDHUP)
    return bool(hangups.poll(0))


async def _attend(
    connection: socket.socket, context: ssl.SSLContext | None, protocol: _Protocol
) -> None:
    timeout = HANDSHAKE_SECONDS if context else None
    with suppress(OSError, asyncio.TimeoutError):
        transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
            lambda: protocol, connection, ssl=context, ssl_handshake_timeout=timeout
        )
        try:
            await asyncio.wait_for(protocol.has_closed.wait(), CONNECTION_SECONDS)
        finally:
            transport.abort()
            await asyncio.sleep(0)  # in which the loop lets go of the socket
