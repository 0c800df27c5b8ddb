"""Check a config file, or show every setting with its effective value."""

import argparse
import os
import shutil
import sys
from collections.abc import Iterator

from agent import paths
from agent.cli import complain, options
from agent.config import Config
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
        print(dump(config, ascii_only=sys.stdout.encoding != "utf-8"), end="")
    elif (file := origin.current_file()) is None:
        print(f"There is no {paths.CONFIG}; the defaults are in force.")
    else:
        for key, missing in _missing_here(config):
            complain(f"{file}: {key}: this machine has no {missing}")
        print(f"{printable(file)}: ok")
    return 0


def _missing_here(config: Config) -> Iterator[tuple[str, str]]:
    """Configured paths, programs and groups that this machine lacks.

    These are only warnings, since the config may be meant for another node.
    """
    output, topology, controller = config.output, config.topology, config.controller
    if not os.path.isdir(config.root):
        yield "root", f"directory {config.root}"
    if output.file and not os.path.isdir(os.path.dirname(output.file) or "."):
        yield "output.file", f"directory {os.path.dirname(output.file)}"
    if topology.file and not os.path.exists(topology.file):
        yield "topology.file", f"file {topology.file}"
    if topology.switches and not os.path.exists(topology.switches):
        yield "topology.switches", f"file {topology.switches}"
    if topology.lstopo and not shutil.which(topology.lstopo):
        yield "topology.lstopo", f"program {topology.lstopo}"
    if controller.enabled and not shutil.which(controller.scontrol):
        yield "controller.scontrol", f"program {controller.scontrol}"
    if config.lsf.file and not os.path.exists(config.lsf.file):
        yield "lsf.file", f"file {config.lsf.file}"
    if config.socket.group and group_id(config.socket.group) is None:
        yield "socket.group", f"group {config.socket.group}"
