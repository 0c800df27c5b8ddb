"""Asks the daemon a question. Uses little of the standard library, and nothing else."""

import json
import socket
import struct
from typing import Any

from agent.errors import AgentError, NoAgentError, UsageError, cause

TIMEOUT_SECONDS = 10.0
MAX_REPLY_BYTES = 256 * 1024 * 1024

Fields = dict[str, Any]


def ask(path: str, target: str) -> Fields:
    """The daemon's answer to a path and query, such as ``/v1/steps?job=12``."""
    with _connect(path) as connection:
        try:
            connection.sendall(f"GET {target} HTTP/1.0\r\n\r\n".encode())
            with connection.makefile("rb") as stream:
                head, _, body = stream.read(MAX_REPLY_BYTES).partition(b"\r\n\r\n")
        except TimeoutError:
            raise NoAgentError(
                f"the agent at {path} gave no answer in {TIMEOUT_SECONDS:g} s"
            ) from None
        except OSError as error:
            raise NoAgentError(f"the agent at {path} hung up: {cause(error)}") from None
    try:
        status, fields = int(head[9:12]), json.loads(body)
        fields["host" if status == 200 else "error"]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise NoAgentError(f"what answers at {path} is not an agent, or was cut off") from None
    return checked(status, fields)


def checked(status: int, fields: Fields) -> Fields:
    """The fields of a good answer. Raises the error that any other stands for."""
    if status != 200:
        raise (UsageError if status == 400 else AgentError)(str(fields["error"]))
    return fields


def daemon_pid(path: str) -> int:
    """The process that listens at `path`, by the kernel's word; 0 if it is in another namespace."""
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
