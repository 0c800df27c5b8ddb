"""HTTP on the socket: one request a connection, and no client can hold up another."""

import asyncio
import socket
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

import h11
import msgspec

from agent.daemon.routes import RefusalError, Reply, Viewer
from agent.units import KIB, MIB

MAX_CONNECTIONS = 128
MAX_REQUEST_BYTES = 8 * KIB
MAX_UNSENT_BYTES = 32 * MIB
CONNECTION_SECONDS = 10.0
REQUESTS_PER_SECOND = 20  # for each user who does not see all
REQUEST_BURST = 200


class Server:
    def __init__(
        self, identify: Callable[[socket.socket], Viewer], answer: Callable[[str, Viewer], Reply]
    ) -> None:
        self._identify = identify
        self._answer = answer
        self._clients: dict[asyncio.Task[None], int] = {}  # the oldest first, each with its uid
        self._unsent: dict[asyncio.Task[None], int] = {}  # the size of each reply on its way
        self._spent_until: dict[int, float] = {}

    async def serve(self, listener: socket.socket) -> None:
        """Answer until cancelled."""
        loop = asyncio.get_running_loop()
        try:
            while True:
                try:
                    connection, _ = await loop.sock_accept(listener)
                except OSError:  # out of descriptors or memory, for the moment
                    self._evict(dict.fromkeys(self._clients, 1))
                    await asyncio.sleep(0.1)
                    continue
                self._admit(connection)
                await asyncio.sleep(0)  # a flood of connections must not keep the loop to itself
        finally:
            for client in self._clients:
                client.cancel()

    def _admit(self, connection: socket.socket) -> None:
        if len(self._clients) >= MAX_CONNECTIONS:
            self._evict(dict.fromkeys(self._clients, 1))
        viewer = self._identify(connection)
        client = asyncio.create_task(self._converse(connection, viewer))
        self._clients[client] = viewer.uid
        deadline = asyncio.get_running_loop().call_later(CONNECTION_SECONDS, client.cancel)

        def finish(_: object) -> None:
            deadline.cancel()
            connection.close()
            self._forget(client)

        client.add_done_callback(finish)

    def _evict(self, weights: dict[asyncio.Task[None], int]) -> None:
        """Hang up the oldest of these connections of the user whose weigh the most."""
        of_user: Counter[int] = Counter()
        for client, weight in weights.items():
            of_user[self._clients[client]] += weight
        for greediest, _ in of_user.most_common(1):
            oldest = next(client for client in weights if self._clients[client] == greediest)
            self._forget(oldest)
            oldest.cancel()

    def _forget(self, client: asyncio.Task[None]) -> None:
        self._clients.pop(client, None)
        self._unsent.pop(client, None)

    async def _converse(self, connection: socket.socket, viewer: Viewer) -> None:
        with suppress(OSError):  # the client has gone
            response = await self._respond(connection, viewer)
            while self._unsent and sum(self._unsent.values()) + len(response) > MAX_UNSENT_BYTES:
                self._evict(self._unsent)
            if client := asyncio.current_task():
                self._unsent[client] = len(response)
            await asyncio.get_running_loop().sock_sendall(connection, response)

    async def _respond(self, connection: socket.socket, viewer: Viewer) -> bytes:
        http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_REQUEST_BYTES)
        request = None
        try:
            if (request := await _receive(http, connection)) is None:
                return b""
            reply = self._reply(request, viewer)
        except RefusalError as refusal:
            reply = refusal.reply
        return _frame(http, reply, wants_body=request is None or request.method != b"HEAD")

    def _reply(self, request: h11.Request, viewer: Viewer) -> Reply:
        if request.method not in (b"GET", b"HEAD"):
            raise RefusalError(HTTPStatus.METHOD_NOT_ALLOWED, "the agent only reads: use GET")
        if not viewer.sees_all:
            self._charge(viewer.uid)
        return self._answer(request.target.decode(errors="replace"), viewer)

    def _charge(self, uid: int) -> None:
        now = time.monotonic()
        self._spent_until = {
            user: until for user, until in self._spent_until.items() if until > now
        }
        spent_until = self._spent_until.get(uid, now) + 1 / REQUESTS_PER_SECOND
        if spent_until - now > REQUEST_BURST / REQUESTS_PER_SECOND:
            reason = f"over the limit of {REQUESTS_PER_SECOND} requests a second"
            raise RefusalError(HTTPStatus.TOO_MANY_REQUESTS, reason)
        self._spent_until[uid] = spent_until


async def _receive(http: h11.Connection, connection: socket.socket) -> h11.Request | None:
    """The request's head; None if the client hangs up without a word. Any body is left unread."""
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


def _frame(http: h11.Connection, reply: Reply, *, wants_body: bool) -> bytes:
    body = msgspec.json.encode(reply.body) + b"\n"
    headers = [
        ("Content-Type", "application/json"),
        ("Content-Length", str(len(body))),
        ("Allow", "GET, HEAD"),
        ("Connection", "close"),
    ]
    head = h11.Response(status_code=reply.status, reason=reply.status.phrase, headers=headers)
    return http.send(head) + (body if wants_body else b"")
