"""One request to the hub, over a TLS connection of its own. The hub keeps none open."""

import asyncio
import os
import re
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from random import randrange
from typing import NamedTuple
from urllib.parse import urlsplit

import h11
import msgspec

from agent import paths
from agent.config.settings import HubSettings
from agent.errors import SourceError, cause
from agent.formats.units import KIB, MIB
from agent.runtime.threads import ThreadPool

MAX_REPLY_BYTES = 64 * MIB
CONNECT_SHARE = 1 / 3  # of the time for a request, so that another hub can still be tried

_MAX_FILE_BYTES = 64 * KIB
_CERTIFICATE = r"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----"
_JOIN_AGAIN = "copy the files of `node-agent hub join` again, and restart the agent"


class Request(NamedTuple):
    target: str
    headers: Mapping[str, str]
    body: bytes | None = None  # with one, it is a POST


class Response(NamedTuple):
    url: str
    status: int
    body: bytes

    @property
    def error(self) -> str:
        with suppress(ValueError, KeyError):
            return msgspec.json.decode(self.body, type=dict[str, str])["error"]
        return f"HTTP status {self.status}"


class Hub:
    """Of several addresses, it keeps to one until that fails."""

    def __init__(self) -> None:
        # The unit passes the secret so, since only root can read its file. No child may inherit it.
        self._passed_secret = os.environ.pop(paths.HUB_SECRET_VARIABLE, None)
        self._turn = randrange(1000)

    async def ask(
        self, settings: HubSettings, request: Request, pool: ThreadPool, seconds: float
    ) -> Response:
        """Raises `SourceError`, also if the hub refuses the secret or has failed."""
        deadline, errors = time.monotonic() + seconds, list[str]()
        for turn in range(self._turn, self._turn + len(settings.url)):
            url = settings.url[turn % len(settings.url)]
            if errors and time.monotonic() >= deadline:
                break
            call = pool.call(partial(self._exchange, settings, url, request, deadline))
            try:
                return await asyncio.wait_for(call, deadline - time.monotonic())
            except (asyncio.TimeoutError, TimeoutError):
                errors.append(f"the hub at {url} gave no answer in time")
            except OSError as error:
                errors.append(f"cannot reach the hub at {url}: {cause(error)}")
            except (h11.ProtocolError, ValueError) as error:
                errors.append(f"the hub at {url}: {error}")
            self._turn = turn + 1
        raise SourceError("; ".join(errors))

    def _exchange(
        self, settings: HubSettings, url: str, request: Request, deadline: float
    ) -> Response:
        place = urlsplit(url)
        headers = {
            "host": place.netloc,
            "authorization": f"Bearer {self._secret(settings.secret_file)}",
            "connection": "close",
            **request.headers,
        }
        connect_seconds = max(1.0, CONNECT_SHARE * (deadline - time.monotonic()))
        address = place.hostname or "", place.port or 443
        with _connect(address, settings.certificate, connect_seconds) as connection:
            status, body = _talk(connection, request._replace(headers=headers), deadline)
        response = Response(url, status, body)
        if status in (401, 403):
            raise ValueError(f"{response.error}; {_JOIN_AGAIN}")
        if status >= 500:
            raise ValueError(response.error)
        return response

    def _secret(self, file: str) -> str:
        if self._passed_secret and not os.access(file, os.R_OK):
            return self._passed_secret
        if not (found := re.search(rf"{paths.HUB_SECRET_VARIABLE}=([\w-]+)", _read(file), re.A)):
            raise SourceError(f"{file}: there is no secret in it; {_JOIN_AGAIN}")
        return found[1]


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read(_MAX_FILE_BYTES)
    except OSError as error:
        raise SourceError(f"{path}: {cause(error)}; {_JOIN_AGAIN}") from None


def _connect(address: tuple[str, int], certificate: str | None, seconds: float) -> socket.socket:
    """With a `certificate`, the hub must show that very one, whatever its name and the date."""
    import ssl  # imported lazily, to keep it out of the memory of an agent that has no hub

    if certificate:
        pinned = list(map(ssl.PEM_cert_to_DER_cert, re.findall(_CERTIFICATE, _read(certificate))))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    else:
        context = ssl.create_default_context()
    with socket.create_connection(address, seconds) as plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        connection = context.wrap_socket(plain, server_hostname=address[0])
    if certificate and connection.getpeercert(binary_form=True) not in pinned:
        connection.close()
        raise ValueError(f"its certificate is not the one in {certificate}; {_JOIN_AGAIN}")
    return connection


def _talk(connection: socket.socket, request: Request, deadline: float) -> tuple[int, bytes]:
    """The body waits for the hub's consent, or a refusal could be lost in a reset connection."""
    http, (target, headers, body) = h11.Connection(h11.CLIENT), request

    def in_time() -> socket.socket:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        connection.settimeout(left)
        return connection

    if body:
        headers = {**headers, "content-length": str(len(body)), "expect": "100-continue"}
    head = h11.Request(method="POST" if body else "GET", target=target, headers=[*headers.items()])
    in_time().sendall(http.send(head))
    status, reply = 0, bytearray()
    while not isinstance(event := http.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            if not (data := in_time().recv(64 * KIB)) and not status:
                raise ValueError("it hung up")
            http.receive_data(data)
        elif isinstance(event, h11.InformationalResponse):
            in_time().sendall(http.send(h11.Data(body or b"")))
        elif isinstance(event, h11.Response):
            status = event.status_code
        elif isinstance(event, h11.Data) and len(reply) <= MAX_REPLY_BYTES:
            reply += event.data
        else:
            raise ValueError(f"its answer is over the limit of {MAX_REPLY_BYTES // MIB} MiB")
    return status, bytes(reply)
