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
    "topology": "count sockets, cores and GPUs",
    "scale": "work out the percentages of a step that is not running",
    "declare": "tell the agent of a job or a step, from a prolog or a launcher",
    "config": "check a config file, or show the settings in force",
    "reload": "have the daemon read its config again, and wait for the result",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else list(argv)
    try:
        args = _parser(arguments[0] if arguments else None).parse_args(arguments)
        status: int = args.run(args)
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


def _parser(wanted: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="node-agent",
        description="What each job step holds of this node, what it uses, and the hardware.",
        epilog="example:\n  node-agent steps --root /",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"node-agent {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, formatter_class=parser.formatter_class)
        if name == wanted:
            module = import_module(f"agent.cli.{name.replace('-', '_')}")
            command.description = module.__doc__
            command.epilog = f"example:\n  {module.EXAMPLE}"
            command.set_defaults(run=module.run)
            module.add_arguments(command)
    return parser
