"""Who is at the other end of a Unix socket, by the kernel's word."""

import socket
import struct
from array import array

_CREDENTIALS = struct.Struct("iII")
_SO_PEERGROUPS = 59  # Linux 4.13; Python does not name it
_MAX_GROUPS = 256  # as many as Python's getsockopt has room for


def uid_and_gid(connection: socket.socket) -> tuple[int, int]:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    _, uid, gid = _CREDENTIALS.unpack(credentials)
    return uid, gid


def supplementary_groups(connection: socket.socket) -> "array[int]":
    try:
        groups = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, _MAX_GROUPS * 4)
    except OSError:
        groups = b""
    return array("I", groups)
