"""An Open OnDemand app that shows the hub's pages. It needs only the system's Python, from 3.6.

It runs as the user who has signed in, and the agent on this machine learns from the kernel who
that is. So it has no secret, and can see nothing that the user cannot.
"""

import json
import os
import socket
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any, Callable, Iterable, Mapping, Tuple
from urllib.parse import quote, urlencode

SOCKET = os.environ.get("NODE_AGENT_SOCKET", "/run/node-agent/agent.sock")
TIMEOUT_SECONDS = 10
PLAIN = {"Content-Type": "text/plain; charset=utf-8", "X-Content-Type-Options": "nosniff"}

Fields = Mapping[str, Any]
Answer = Tuple[int, Mapping[str, str], str]  # a status, headers and a body


def application(environ: Fields, start_response: Callable[..., object]) -> Iterable[bytes]:
    status, headers, text = answer(environ)
    body = text.encode()
    start_response(
        f"{int(status)} {HTTPStatus(status).phrase}",
        [*headers.items(), ("Content-Length", str(len(body)))],
    )
    return [b"" if environ["REQUEST_METHOD"] == "HEAD" else body]


def answer(environ: Fields) -> Answer:
    if environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
        return refusal(HTTPStatus.METHOD_NOT_ALLOWED, "they can only be read")
    if not environ.get("PATH_INFO"):  # the pages' links are relative, and so need the slash
        location = quote(environ.get("SCRIPT_NAME", "")) + "/"
        return HTTPStatus.SEE_OTHER, {**PLAIN, "Location": location}, ""
    target = f"{environ['PATH_INFO'][1:]}?{environ.get('QUERY_STRING', '')}"
    try:
        status, fields = ask("/v1/page?" + urlencode({"target": target}))
    except (OSError, HTTPException, ValueError) as error:
        return refusal(HTTPStatus.BAD_GATEWAY, f"no answer from node-agent at {SOCKET}: {error}")
    if status != HTTPStatus.OK:
        return refusal(status, fields["error"])
    return fields["status"], fields["headers"], fields["body"]


def ask(question: str) -> Tuple[int, Fields]:
    with closing(HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(TIMEOUT_SECONDS)
        connection.sock.connect(SOCKET)
        connection.request("GET", question)
        with connection.getresponse() as reply:
            return reply.status, json.load(reply)


def refusal(status: int, reason: str) -> Answer:
    return status, PLAIN, f"The job reports cannot be shown: {reason}.\n"
