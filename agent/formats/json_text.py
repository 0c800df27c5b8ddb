"""JSON in printable ASCII, so that no terminal or splitter of lines acts on a user's text."""

import json
import re

import msgspec

_BEYOND_ASCII = re.compile(r"[^\x00-~]+")  # and DEL; JSON itself escapes the other controls


def json_line(value: object) -> bytes:
    """`value` on one line, with the escapes that `json.dumps` gives by default."""
    line = msgspec.json.encode(value) + b"\n"
    if line.isascii() and 0x7F not in line:
        return line
    return _BEYOND_ASCII.sub(lambda run: json.dumps(run[0])[1:-1], line.decode()).encode()
