"""Check a config file, or show every setting as it would be in force."""

import argparse

from agent import paths
from agent.cli import complain, options
from agent.config.loader import dump
from agent.errors import UsageError, printable
from agent.node.accounts import group_id

EXAMPLE = "node-agent config check /etc/node-agent/agent.yaml"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("check", "show"))
    parser.add_argument("file", metavar="FILE", nargs="?", help="the same as --config")
    options.add_config(parser)
    options.add_root(parser, "as for `run`")
    options.add_socket(parser)


def run(args: argparse.Namespace) -> int:
    if args.file is not None and args.config is not None:
        raise UsageError("give either FILE or --config, not both")
    origin = options.origin(args)._replace(file=args.config or args.file)
    config = origin.load()
    if args.action == "show":
        print(dump(config), end="")
    elif (file := origin.current_file()) is None:
        print(f"There is no {paths.CONFIG}; the defaults are in force.")
    else:
        if config.socket.group and group_id(config.socket.group) is None:
            complain(
                printable(f"{file}: socket.group: this machine has no group {config.socket.group}")
            )
        print(f"{printable(file)}: ok")
    return 0
