"""Act as a forwarder: query this node and its subtree. The request comes on standard input."""

import argparse
import os
import subprocess
import sys
import threading

import msgspec

from agent.cli import options
from agent.cluster.fanout import MAX_ANSWER_BYTES, Relay, fan_out
from agent.cluster.outcomes import Outcome, check_host, outcome_of, timed_out
from agent.cluster.routing import MAX_DEPTH, depth_of, hosts_in
from agent.errors import UsageError
from agent.formats.json_text import json_line
from agent.formats.units import MIB
from agent.paths import LOCAL_VARIABLE

EXAMPLE = "node-agent cluster relay < request.json"

add_arguments = options.add_config


def run(args: argparse.Namespace) -> int:
    if len(request := sys.stdin.buffer.read(MAX_ANSWER_BYTES + 1)) > MAX_ANSWER_BYTES:
        raise UsageError(f"standard input is over the limit of {MAX_ANSWER_BYTES // MIB} MiB")
    try:
        relay = msgspec.json.decode(request, type=Relay)
        if depth_of(relay.tree) > MAX_DEPTH:
            raise ValueError(f"the tree is deeper than the limit of {MAX_DEPTH}")
        for host in hosts_in(relay.tree):
            check_host(host)
    except (ValueError, AttributeError, RecursionError) as error:
        raise UsageError(f"standard input: not a request to relay: {error}") from None
    # Query the local agent in a thread, so that a hang there does not delay the other nodes.
    own = threading.Thread(target=lambda: _print_outcome(_ask_local_agent(relay)))
    own.start()
    fan_out(relay.tree, relay.queries, relay.transport, _print_outcome)
    own.join()
    return 0


def _ask_local_agent(relay: Relay) -> Outcome:
    socket, timeout = relay.transport.socket, relay.transport.timeout
    if socket and relay.transport.worker == "exec":
        socket = socket.replace("%h", relay.host)
    status, out, err = 0, b"", b""
    flags = [f"--socket={socket}"] if socket else []
    env = os.environ | {LOCAL_VARIABLE: "1"}
    for query in relay.queries:
        argv = [sys.executable, "-I", "-m", "agent", *query, *flags]
        try:
            done = subprocess.run(
                argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, env=env
            )
        except subprocess.TimeoutExpired:
            return timed_out(relay.host, timeout)
        status, out, err = done.returncode, out + done.stdout, err + done.stderr
    return outcome_of(relay.host, status, out, err)


def _print_outcome(outcome: Outcome) -> None:
    sys.stdout.buffer.write(json_line(outcome))
    sys.stdout.buffer.flush()
