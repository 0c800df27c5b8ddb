"""How nodes are reached, and the result of querying one."""

import re
from typing import Any, Literal

import msgspec
from msgspec import Struct

from agent.errors import printable, quoted

# Printed before the answer, to separate it from any output of login scripts.
ANSWER_MARKER = "node-agent-answer"

_HOST = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")


class Transport(Struct, frozen=True):
    worker: Literal["ssh", "exec"] = "ssh"
    program: str = "node-agent"
    socket: str | None = None
    ssh_options: str | None = None
    fanout: int | None = None
    timeout: float = 15.0


class Outcome(Struct, frozen=True):
    """A node's records, or why there are none."""

    host: str
    records: list[dict[str, Any]] = []
    error: str | None = None
    is_slow: bool = False  # the error is a timeout
    note: str | None = None  # the last line of standard error, if the query succeeded


def check_host(host: str) -> str:
    """`host`, if it has no character special to a shell or ssh; else `ValueError`."""
    if not _HOST.fullmatch(host):
        raise ValueError(f"{quoted(host)} is not a host's name")
    return host


def timed_out(host: str, seconds: float) -> Outcome:
    return Outcome(host, error=f"no answer in {seconds:g} s", is_slow=True)


def outcome_of(host: str, status: int, out: bytes, err: bytes) -> Outcome:
    """A node's outcome, from its exit status and its standard output and error."""
    lines = [line.strip() for line in out.split(b"\n")]
    if (marker := ANSWER_MARKER.encode()) in lines:
        lines = lines[lines.index(marker) + 1 :]
    last_stderr = err.rstrip().rpartition(b"\n")[2].strip()
    message = printable(last_stderr[:300].decode(errors="replace")).removeprefix("node-agent: ")
    records = []
    for line in filter(None, lines):
        try:
            records.append(msgspec.json.decode(line, type=dict[str, Any]))
        except (ValueError, RecursionError):
            return Outcome(
                host, error=f"garbled answer: {quoted(line[:50].decode(errors='replace'))}"
            )
    is_unhealthy = status == 1 and bool(records) and "healthy" in records[-1]
    if status and not is_unhealthy:
        return Outcome(host, error=message or f"ended with status {status}")
    return Outcome(host, records, note=message or None)
