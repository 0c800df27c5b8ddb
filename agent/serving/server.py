"""The HTTP server: one request per connection, and no client can block another."""

import asyncio
import itertools
import socket
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus

import h11

from agent.formats.json_text import json_line
from agent.formats.units import KIB, MIB
from agent.records import Viewer
from agent.runtime.room import recheck_pauses, socket_has_room
from agent.serving.hangups import Hangups
from agent.serving.rate import RateLimit
from agent.serving.replies import Answerer, Peer, RefusalError, Reply, Stream

MAX_CONNECTIONS = 128
MAX_FOLLOWERS = 32
MAX_REQUEST_BYTES = 8 * KIB
MAX_UNSENT_BYTES = 32 * MIB
CONNECTION_SECONDS = 10.0

_SEND_BYTES = 64 * KIB

_Client = asyncio.Task[None]


class Server:
    def __init__(
        self,
        identify: Callable[[socket.socket], Viewer],
        answer: Answerer,
        max_connections: int = MAX_CONNECTIONS,
    ) -> None:
        self._identify = identify
        self._answer = answer
        self._max_connections = max_connections
        self._owners: dict[_Client, str] = {}
        # One table per limit. Each maps a client, oldest first, to its usage: 1, or unsent bytes.
        self._connections: dict[_Client, int] = {}
        self._unsent: dict[_Client, int] = {}
        self._followers: dict[_Client, int] = {}
        # Kept here, not in its task, so that evicting a client frees its reply at once.
        self._replies: dict[_Client, bytes] = {}
        self._rate = RateLimit()
        self._hangups = Hangups()

    async def serve(self, listener: socket.socket) -> None:
        """Answer until cancelled."""
        loop = asyncio.get_running_loop()
        try:
            for number in itertools.count():
                try:
                    connection, _ = await loop.sock_accept(listener)
                except OSError:  # out of descriptors or memory, for the moment
                    self._evict(self._connections, len(self._connections) - 1)
                    await asyncio.sleep(0.1)
                    continue
                self._admit(connection)
                # Yield once per batch of accepts. Never yielding would let a flood starve the
                # event loop; yielding every time could make each connection wait for a long tick.
                if number % max(1, self._max_connections // 8) == 0:
                    await asyncio.sleep(0)
        finally:
            self._hangups.close()
            for client in self._owners:
                client.cancel()

    def _admit(self, connection: socket.socket) -> None:
        try:
            viewer = self._identify(connection)
        except OSError:  # the client has already disconnected
            connection.close()
            return
        self._evict(self._connections, self._max_connections - 1)
        client = asyncio.create_task(self._handle(connection))
        self._owners[client], self._connections[client] = viewer.who, 1

        def expire() -> None:
            if client in self._connections:
                client.cancel()

        def finish(_: object) -> None:
            deadline.cancel()
            connection.close()
            self._forget(client)

        deadline = asyncio.get_running_loop().call_later(CONNECTION_SECONDS, expire)
        client.add_done_callback(finish)

    def _evict(self, usage: dict[_Client, int], limit: int) -> None:
        """Disconnect the heaviest user's oldest client until total `usage` is within `limit`."""
        while usage and sum(usage.values()) > limit:
            usage_by_user: Counter[str] = Counter()
            for client, amount in usage.items():
                usage_by_user[self._owners[client]] += amount
            heaviest = max(usage_by_user, key=usage_by_user.__getitem__)
            oldest = next(client for client in usage if self._owners[client] == heaviest)
            self._disconnect(oldest)

    def _disconnect(self, client: _Client) -> None:
        self._forget(client)
        client.cancel()

    def _forget(self, client: _Client) -> None:
        for table in (
            self._owners,
            self._connections,
            self._unsent,
            self._followers,
            self._replies,
        ):
            table.pop(client, None)

    async def _handle(self, connection: socket.socket) -> None:
        client = asyncio.current_task()
        assert client
        http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_REQUEST_BYTES)
        with suppress(OSError):  # the client has disconnected
            self._replies[client], stream = await self._respond(http, connection)
            if stream:
                await self._send_stream(client, connection, http, stream)
            else:
                await self._send_reply(client, connection)

    async def _send_reply(self, client: _Client, connection: socket.socket) -> None:
        loop, size = asyncio.get_running_loop(), len(self._replies[client])
        self._evict(self._unsent, MAX_UNSENT_BYTES - size)
        self._unsent[client] = size
        for start in range(0, size, _SEND_BYTES):
            await loop.sock_sendall(connection, self._replies[client][start : start + _SEND_BYTES])

    async def _send_stream(
        self, client: _Client, connection: socket.socket, http: h11.Connection, stream: Stream
    ) -> None:
        loop, head = asyncio.get_running_loop(), self._replies.pop(client)

        async def send(data: bytes) -> None:
            """A client that is cut off while this waits has got none of `data`."""
            nonlocal head
            pauses = recheck_pauses()
            while not socket_has_room(connection.fileno(), len(data)):
                await asyncio.sleep(next(pauses))
            framed = head + (http.send(h11.Data(data)) if data else b"")
            head = b""  # send the headers only once, after the stream has subscribed
            await loop.sock_sendall(connection, framed)

        with self._hangups.watching(connection, partial(self._disconnect, client)):
            self._hangups.notice()
            if self._connections.pop(client, None):  # unless this client too has left
                self._evict(self._followers, MAX_FOLLOWERS - 1)
                self._followers[client] = 1
                await stream(Peer(partial(self._identify, connection), send))
                await loop.sock_sendall(connection, http.send(h11.EndOfMessage()))

    async def _respond(
        self, http: h11.Connection, connection: socket.socket
    ) -> tuple[bytes, Stream | None]:
        """The bytes to send, and the stream that is to follow them, if any."""
        request = None
        try:
            if (request := await _receive(http, connection)) is None:
                return b"", None
            reply = await self._reply(request, self._identify(connection))
        except RefusalError as refusal:
            reply = refusal.reply
        head, body = _frame(http, reply)
        if request and request.method == b"HEAD":
            return head, None
        return head + body, reply.body if callable(reply.body) else None

    async def _reply(self, request: h11.Request, viewer: Viewer) -> Reply:
        if request.method not in (b"GET", b"HEAD"):
            raise RefusalError(HTTPStatus.METHOD_NOT_ALLOWED, "the agent only reads: use GET")
        if viewer.is_rate_limited:
            self._rate.count(viewer.who)
        return await self._answer(request.target.decode(errors="replace"), viewer)


async def _receive(http: h11.Connection, connection: socket.socket) -> h11.Request | None:
    """The request line and headers; None if the client closes without sending. No body is read."""
    room = MAX_REQUEST_BYTES
    try:
        while (event := http.next_event()) is h11.NEED_DATA:
            if room == 0:
                reason = f"the request is over the limit of {MAX_REQUEST_BYTES // KIB} KiB"
                raise RefusalError(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, reason)
            data = await asyncio.get_running_loop().sock_recv(connection, room)
            room -= len(data)
            http.receive_data(data)
    except h11.RemoteProtocolError as error:
        raise RefusalError(
            HTTPStatus.BAD_REQUEST, f"not an HTTP request: {str(error)[:100]}"
        ) from None
    return event if isinstance(event, h11.Request) else None


def _frame(http: h11.Connection, reply: Reply) -> tuple[bytes, bytes]:
    """The response's headers and body as bytes. For a stream, the body is empty."""
    if isinstance(reply.body, dict):
        kind, body = "application/json", json_line(reply.body)
    elif isinstance(reply.body, str):
        kind, body = "text/plain; version=0.0.4; charset=utf-8", reply.body.encode()
    else:
        kind, body = "application/x-ndjson", b""
    headers = [("Content-Type", kind), ("Allow", "GET, HEAD"), ("Connection", "close")]
    if not callable(reply.body):
        headers.append(("Content-Length", str(len(body))))
    head = h11.Response(status_code=reply.status, reason=reply.status.phrase, headers=headers)
    return http.send(head), body
