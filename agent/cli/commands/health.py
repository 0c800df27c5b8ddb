"""Check the node's GPUs and the config's `expect:` block, and print a line for each failed check.

Exits with 0 if the node is healthy, and 1 if it is not. It drains nothing.
Drain only for a line that starts with "expected": one that starts with "cannot" is no verdict.
"""

import argparse
import json
import os
from contextlib import suppress

from agent import client
from agent.cli import complain, options
from agent.cli.query import ask, print_json
from agent.client import of_an_agent
from agent.errors import AgentError, UsageError, printable
from agent.formats.words import HARDWARE_ERROR

EXAMPLE = "node-agent health --learn --root /"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--learn", action="store_true", help="print the expect: block of the node as it is"
    )
    parser.add_argument(
        "--hosts",
        metavar="HOSTLIST",
        type=options.checked(_hostlist),
        help="with --learn, print a drop-in for these hosts",
    )
    options.add_query(parser)


def _hostlist(text: str) -> str:
    from agent.formats import hostlist

    if not hostlist.count(text):
        raise ValueError("cannot be empty")
    return text


def run(args: argparse.Namespace) -> int:
    if args.learn:
        return _learn(args)
    if args.hosts:
        raise UsageError("--hosts needs --learn")
    health = ask(args, "health")
    if args.root and (args.socket or os.path.realpath(args.root) == "/"):
        health["problems"] += _unsaved_gpu_errors(args, health["problems"])
        health["healthy"] = not health["problems"]
    if args.json:
        print_json([health])
    else:
        print("\n".join(map(printable, health["problems"])) or "healthy")
        if args.config and not args.root:
            complain("the daemon answered by the config it has loaded; --root / tries this file")
        elif not health["has_expectations"]:
            complain("the config expects nothing of the hardware; see health --learn")
    return 0 if health["healthy"] else 1


def _unsaved_gpu_errors(args: argparse.Namespace, known: list[str]) -> list[str]:
    """The daemon's, if this command could not take them from the daemon's file.

    The file is better, since the command's own reading may have shown a reset since.
    """
    from agent.collectors.gpus import fault_file

    with suppress(AgentError):
        socket, file = options.socket_path(args), fault_file.path_of(options.origin(args).load())
        is_readable = file and os.access(file, os.R_OK)
        if (
            is_readable
            and fault_file.SOURCE not in client.ask(socket, "/v1/status")["failed_sources"]
        ):
            return []
        problems = client.ask(socket, "/v1/gpus")["health_problems"]
        checks = {problem.partition(",")[0] for problem in known}
        errors = (problem for problem in problems if problem.startswith(HARDWARE_ERROR))
        return [error for error in errors if error.partition(",")[0] not in checks]
    return []


def _learn(args: argparse.Namespace) -> int:
    import msgspec

    from agent.collectors.topology.learning import learn
    from agent.config.settings import Expectations
    from agent.node.root import Root
    from agent.records import Topology

    status = of_an_agent(ask(args, "status"))
    if status["topology"] is None or "topology" in status["failed_sources"]:
        raise AgentError(
            f"no topology: {status['failed_sources'].get('topology', 'not yet taken')}"
        )
    expect, warnings = learn(
        msgspec.convert(status["topology"], Topology),
        status["node"]["mem_total_bytes"],
        Root(args.root or status["root"]),
    )
    if error := status["failed_sources"].get("pci"):
        complain(f"no gpus: {error}")
    for warning in warnings:
        complain(warning)
    hosts = {"hosts": args.hosts} if args.hosts else {}
    if hosts:  # a key that the drop-in left out would keep its value from an earlier file
        expect = dict.fromkeys(Expectations.__struct_fields__) | expect
    if args.json:
        print_json([hosts | {"expect": expect}])
    else:
        if hosts:
            print(f"hosts: {json.dumps(args.hosts)}")
        print("expect:", *(f"  {key}: {json.dumps(expect[key])}" for key in expect), sep="\n")
    return 0
