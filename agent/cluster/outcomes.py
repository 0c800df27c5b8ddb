"""How nodes are reached, and what became of asking one."""

import re
from typing import Any, Literal

import msgspec
from msgspec import Struct

from agent.errors import printable, quoted

# Printed before the answer, to set it apart from whatever a login script says.
MARK = "node-agent-answer"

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
    is_slow: bool = False
    note: str | None = None  # what it said beside its records


def check_host(host: str) -> str:
    """A name that neither a shell, nor ssh, nor ClusterShell could take for anything else."""
    if not _HOST.fullmatch(host):
        raise ValueError(f"{quoted(host)} is not a host's name")
    return host


def outcome_of(host: str, status: int, out: list[bytes], err: list[bytes]) -> Outcome:
    """From the exit status, and the lines of standard output and error."""
    lines = [line.strip() for line in out]
    if (mark := MARK.encode()) in lines:
        lines = lines[lines.index(mark) + 1 :]
    said = next((line for line in map(bytes.strip, reversed(err)) if line), b"")
    words = printable(said[:300].decode(errors="replace")).removeprefix("node-agent: ")
    records = []
    for line in filter(None, lines):
        try:
            records.append(msgspec.json.decode(line, type=dict[str, Any]))
        except (msgspec.DecodeError, ValueError, RecursionError):
            return Outcome(
                host, error=f"garbled answer: {quoted(line[:50].decode(errors='replace'))}"
            )
    is_verdict = status == 1 and bool(records) and "healthy" in records[-1]
    if status and not is_verdict:
        return Outcome(host, error=words or f"ended with status {status}")
    return Outcome(host, records, note=words or None)
