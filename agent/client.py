"""The client for the daemon's socket. It needs only a few modules of the standard library."""

import json
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import Any

from agent.errors import AgentError, NoAgentError, UsageError, cause

TIMEOUT_SECONDS = 10.0
MAX_REPLY_BYTES = 256 * 1024 * 1024

_MAX_HEADERS = 100

Fields = dict[str, Any]


def ask(path: str, target: str) -> Fields:
    """The daemon's answer to a path and query, such as ``/v1/steps?job=12``."""
    with _request(path, target) as (_, status, stream):
        return checked(status, _json_object(stream.read(MAX_REPLY_BYTES), status, path))


def follow(path: str, target: str) -> Iterator[Fields]:
    """Each JSON line of a streaming reply, until the connection closes."""
    with _request(path, target) as (connection, status, stream):
        if status != 200:
            checked(status, _json_object(stream.read(MAX_REPLY_BYTES), status, path))
        connection.settimeout(None)
        while (line := stream.readline(MAX_REPLY_BYTES)).endswith(b"\n"):
            yield _json_object(line, status, path)


@contextmanager
def _request(path: str, target: str) -> Iterator[tuple[socket.socket, int, BufferedReader]]:
    """Send a GET; yield the connection, status and body. HTTP/1.0 avoids chunked encoding."""
    with _connect(path) as connection, connection.makefile("rb") as stream:
        try:
            connection.sendall(f"GET {target} HTTP/1.0\r\n\r\n".encode())
            status = stream.readline(1024)[9:12]
            for _ in range(_MAX_HEADERS):
                if not stream.readline(1024).strip():
                    break
            yield connection, int(status) if status.isdigit() else 0, stream
        except TimeoutError:
            raise NoAgentError(
                f"the agent at {path} gave no answer in {TIMEOUT_SECONDS:g} s"
            ) from None
        except OSError as error:
            raise NoAgentError(f"the agent at {path} hung up: {cause(error)}") from None


def _json_object(body: bytes, status: int, path: str) -> Fields:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or ("host" if status == 200 else "error") not in fields:
        raise NoAgentError(f"what answers at {path} is not an agent, or was cut off")
    return fields


def checked(status: int, fields: Fields) -> Fields:
    """The fields of a 200 reply. Raises `UsageError` for 400, and `AgentError` for any other."""
    if status != 200:
        raise (UsageError if status == 400 else AgentError)(str(fields["error"]))
    return fields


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
            raise NoAgentError(
                f"no agent at {path}; start it, or read this node directly with --root /"
            ) from None
        raise NoAgentError(f"cannot reach the agent at {path}: {cause(error)}") from None
    return connection
