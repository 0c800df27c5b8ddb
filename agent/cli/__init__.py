"""The `node-agent` command. Each subcommand is a module, imported only when it is run.

A module has `add_arguments(parser)`, `run(args)` and an `EXAMPLE`; its docstring is its help.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from agent import __version__
from agent.errors import AgentError, cause

COMMANDS = {
    "run": "sample the node, write JSON lines and answer on the socket",
    "status": "show the agent and its node",
    "node": "show the node's CPUs and memory, allocated and free",
    "steps": "list job steps, each with its share and its use",
    "top": "watch the CPUs, who holds them, and each step's use",
    "events": "follow the daemon's lines as they are made",
    "topology": "count sockets, cores and GPUs",
    "health": "check the hardware against what the config expects",
    "pbs-topologyinfo": "stand in for PBS's pbs_topologyinfo, and count right",
    "scale": "work out the percentages of a step that is not running",
    "declare": "tell the agent of a job or a step, from a prolog or a launcher",
    "lsf": "read LSF's accounting files into JSON lines or APEL records",
    "doctor": "say what the agent sees of this node, and what to change",
    "snapshot": "save the files that the agent reads, for a bug report",
    "schema": "print the JSON Schema of the lines",
    "config": "check a config file, or show the settings in force",
    "reload": "have the daemon read its config again, and wait for the result",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else list(argv)
    try:
        try:
            args = _parse(arguments)
            status: int = args.run(args)
        finally:
            sys.stdout.flush()
    except AgentError as error:
        complain(error)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        # Python would fail to flush once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 0
        complain(f"{error.filename or 'cannot write the output'}: {cause(error)}")
        return 1
    return status


def complain(message: object) -> None:
    print(f"node-agent: {message}", file=sys.stderr)


def _parse(arguments: list[str]) -> argparse.Namespace:
    if not arguments or arguments[0] not in COMMANDS:
        _overview().parse_args(arguments)  # which prints help or an error, and exits
    module = import_module(f"agent.cli.{arguments[0].replace('-', '_')}")
    parser = _parser(f"node-agent {arguments[0]}", module.__doc__, module.EXAMPLE)
    parser.set_defaults(run=module.run)
    module.add_arguments(parser)
    return parser.parse_intermixed_args(arguments[1:])


def _overview() -> argparse.ArgumentParser:
    purpose = "What each job step holds of this node, what it uses, and the hardware."
    parser = _parser("node-agent", purpose, "node-agent steps --root /")
    parser.add_argument("--version", action="version", version=f"node-agent {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _parser(name: str, description: str | None, example: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=name,
        description=description,
        epilog=f"example:\n  {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
