"""Asks the daemon as another user. This needs root."""

import json
import subprocess
import sys

AS_ANOTHER_USER = """
import json, os, socket, sys
path, uid, gid, groups, targets = json.loads(sys.argv[1])
os.setgroups(groups), os.setgid(gid), os.setuid(uid)
for target in targets:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)
    connection.sendall(f"GET /{target} HTTP/1.0\\r\\n\\r\\n".encode())
    while data := connection.recv(65536):
        os.write(1, data)
"""


def as_user(daemon, uid, *targets, gid=65534, groups=()):
    """A process that prints the daemon's replies to this user."""
    question = json.dumps([str(daemon.socket), uid, gid, groups, targets])
    argv = [sys.executable, "-c", AS_ANOTHER_USER, question]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, text=True)


def ask_as(daemon, uid, routes, **membership):
    targets = [f"v1/{route}" for route in routes]
    output, _ = as_user(daemon, uid, *targets, **membership).communicate()
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]
