"""The `node-agent` command. Each subcommand is a module, imported only when it is run.

A module has `add_arguments(parser)`, `run(args)` and an `EXAMPLE`; its docstring is its help.
A package has `ACTIONS` instead of the functions, mapping each action to a module and a summary.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from agent import __version__
from agent.cli.encoding import tolerate_any_character
from agent.cli.parser import Parser
from agent.errors import AgentError, cause, printable, quoted

COMMANDS = {
    "run": "sample the node, write JSON lines and answer on the socket",
    "status": "show the agent and its node",
    "node": "show the node's CPUs and memory, allocated and free",
    "jobs": "list jobs, each with its share and its use",
    "steps": "list job steps, each with its share and its use",
    "gpus": "list the GPUs, each with its use, its jobs and its health",
    "report": "say how a job did, and what to ask for next time",
    "web": "print a link that signs you in to the hub's pages",
    "mail": "send Slurm's mail with the job's report; it is a MailProg",
    "usage": "sum what jobs held and used, by user, account or another group",
    "top": "watch the CPUs, who holds them, and each step's use",
    "events": "follow the daemon's lines as they are made",
    "topology": "count sockets, cores and GPUs",
    "health": "check the hardware against what the config expects",
    "pbs-topologyinfo": "replace PBS's pbs_topologyinfo, with corrected counts",
    "scale": "work out the percentages of a step that is not running",
    "declare": "declare a job or a step to the agent, from a prolog or a launcher",
    "cluster": "ask many nodes at once, route to them, or see where a job fits",
    "hub": "keep every node's jobs in one place, for the login nodes",
    "hostlist": "expand or fold Slurm's hostlists",
    "lsf": "read LSF's accounting files into JSON lines or APEL records",
    "doctor": "say what the agent sees of this node, and what to change",
    "snapshot": "save the files that the agent reads, for a bug report",
    "schema": "print the JSON Schema of the lines",
    "config": "check a config file, or show the settings in force",
    "reload": "have the daemon read its config again, and wait for the result",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else list(argv)
    tolerate_any_character()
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
    except UnicodeEncodeError as error:  # a path or a program's name, from a config in UTF-8
        complain(f"{quoted(error.object)}: not a name in this locale's encoding, {error.encoding}")
        return 2
    except OSError as error:
        # Point stdout at /dev/null, or Python's flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 0
        complain(f"{error.filename or 'cannot write the output'}: {cause(error)}")
        return 1
    return status


def complain(message: object) -> None:
    print(f"node-agent: {printable(str(message))}", file=sys.stderr)


def _parse(arguments: list[str]) -> argparse.Namespace:
    purpose = "What each job and step holds of this node, what it uses, and the hardware."
    name, *rest = _choose(
        Parser("node-agent", purpose, "node-agent steps --root /"), COMMANDS, arguments
    )
    module = import_module(f"agent.cli.commands.{name.replace('-', '_')}")
    parser = Parser(f"node-agent {name}", module.__doc__, module.EXAMPLE)
    if actions := getattr(module, "ACTIONS", None):
        action, *rest = _choose(parser, {each: actions[each][1] for each in actions}, rest)
        module = import_module(f"{module.__name__}.{actions[action][0]}")
        parser = Parser(
            f"{parser.prog} {action}", module.__doc__, module.EXAMPLE.format(action=action)
        )
        parser.set_defaults(action=action)
    parser.set_defaults(run=module.run)
    module.add_arguments(parser)
    return parser.parse_intermixed_args(rest)


def _choose(
    parser: argparse.ArgumentParser, choices: dict[str, str], arguments: list[str]
) -> list[str]:
    """Return `arguments` if the first is in `choices`; else print help or an error, and exit."""
    if not arguments or arguments[0] not in choices:
        parser.add_argument("--version", action="version", version=f"node-agent {__version__}")
        listing = parser.add_subparsers(
            title="commands", metavar="COMMAND", required=True, parser_class=argparse.ArgumentParser
        )
        for name, summary in choices.items():
            listing.add_parser(name, help=summary)
        parser.parse_args(arguments[:1])
    return arguments
