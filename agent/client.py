"""The client for the daemon's socket. It needs only a few modules of the standard library."""

import json
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import Any, NamedTuple

from agent.errors import AgentError, NoAgentError, NoRouteError, RateError, UsageError, cause

TIMEOUT_SECONDS = 10.0
MAX_REPLY_BYTES = 256 * 1024 * 1024

_MAX_HEADERS = 100

Fields = dict[str, Any]


class _Reply(NamedTuple):
    connection: socket.socket
    status: int
    length: int  # as the headers give it, or 0
    body: BufferedReader


def ask(path: str, target: str) -> Fields:
    """The daemon's answer to a path and query, such as ``/v1/steps?job=12``."""
    with _request(path, target) as reply:
        return _answer(reply, path)


def follow(path: str, target: str) -> Iterator[Fields]:
    """Each JSON line of a streaming reply, until the connection closes."""
    with _request(path, target) as reply:
        if reply.status != 200:
            _answer(reply, path)
        reply.connection.settimeout(None)
        while (line := reply.body.readline(MAX_REPLY_BYTES + 1)).endswith(b"\n"):
            yield _json_object(line, reply.status, path)
        _check_size(len(line), path)


def _answer(reply: _Reply, path: str) -> Fields:
    _check_size(reply.length, path)
    body = bytearray()
    while piece := reply.body.read1():  # `read(limit)` would allocate the whole limit at once
        body += piece
        _check_size(len(body), path)
    return checked(reply.status, _json_object(body, reply.status, path))


def _check_size(size: int, path: str) -> None:
    if size > MAX_REPLY_BYTES:
        raise AgentError(f"the answer from {path} is over the limit of {MAX_REPLY_BYTES >> 20} MiB")


@contextmanager
def _request(path: str, target: str) -> Iterator[_Reply]:
    """Send a GET, and read up to the body. HTTP/1.0 avoids chunked encoding."""
    with _connect(path) as connection, connection.makefile("rb") as stream:
        try:
            connection.sendall(f"GET {target} HTTP/1.0\r\n\r\n".encode())
            status, length = stream.readline(1024)[9:12], 0
            for _ in range(_MAX_HEADERS):
                if not (header := stream.readline(1024).strip()):
                    break
                if (value := header.removeprefix(b"Content-Length: ")).isdigit():
                    length = int(value)
            yield _Reply(connection, int(status) if status.isdigit() else 0, length, stream)
        except TimeoutError:
            raise NoAgentError(
                f"the agent at {path} gave no answer in {TIMEOUT_SECONDS:g} s"
            ) from None
        except OSError as error:
            raise NoAgentError(f"the agent at {path} hung up: {cause(error)}") from None


def _json_object(body: bytes | bytearray, status: int, path: str) -> Fields:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or ("host" if status == 200 else "error") not in fields:
        raise NoAgentError(f"what answers at {path} is not an agent, or was cut off")
    return fields


def checked(status: int, fields: Fields) -> Fields:
    """The fields of a 200 reply. Any other raises an `AgentError`."""
    if status != 200:
        kinds = {400: UsageError, 404: NoRouteError, 429: RateError}
        raise kinds.get(status, AgentError)(str(fields["error"]))
    return fields


def of_an_agent(status: Fields) -> Fields:
    """A hub answers `/v1/status` too, but with none of a node's fields."""
    if status.get("hub") and "daemon" not in status:
        raise UsageError("that socket is the hub's; give an agent's")
    return status


def daemon_pid(path: str) -> int:
    """The pid listening at `path`, from SO_PEERCRED; 0 if it is in another PID namespace."""
    with _connect(path) as connection:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack("iII", credentials)[0])


def _connect(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(TIMEOUT_SECONDS)
    try:
        connection.connect(path)
    except OSError as error:
        connection.close()
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            if path.endswith("/hub.sock"):
                raise NoAgentError(f"no hub at {path}; start it") from None
            raise NoAgentError(
                f"no agent at {path}; start it, or read this node directly with --root /; "
                "a login node needs an agent with a hub (`node-agent hub join --login`), "
                "or else `node-agent cluster`"
            ) from None
        raise NoAgentError(f"cannot reach the agent at {path}: {cause(error)}") from None
    return connection
