"""Check a config file and its drop-ins, or show every setting, with the file that gave each."""

import argparse
import os
import shutil
import stat
import sys
import textwrap
from collections.abc import Iterator

from agent import paths
from agent.cli import complain, options
from agent.config import Config, Origin, layers
from agent.config.layers import Merged
from agent.config.loader import ANY_HOST, dump
from agent.errors import UsageError, printable
from agent.runtime.groups import group_id

EXAMPLE = "node-agent config check /etc/node-agent/agent.yaml"

_FLAGS = {"root": "--root", "socket.path": "--socket"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("check", "show"))
    parser.add_argument("file", metavar="FILE", nargs="?", help="the same as --config")
    parser.add_argument("--host", metavar="NAME", help="with the drop-ins of another host")
    options.add_config(parser)
    options.add_root(parser, "as for `run`")
    options.add_socket(parser)


def run(args: argparse.Namespace) -> int:
    if args.file is not None and args.config is not None:
        raise UsageError("give either FILE or --config, not both")
    origin = options.origin(args)._replace(file=args.config or args.file)
    merged = origin.merged(args.host)
    if args.action == "show":
        if merged.warning:
            complain(merged.warning)
        flags = {key: flag for key, flag in _FLAGS.items() if getattr(args, flag.lstrip("-"))}
        notes = {key: printable(file) for key, file in merged.file_by_key.items()} | flags
        print(dump(merged.config, notes, ascii_only=sys.stdout.encoding != "utf-8"), end="")
    else:
        _check(origin, merged)
    return 0


def _check(origin: Origin, merged: Merged) -> None:
    """The drop-ins for other hosts are checked too, each as if it were the last."""
    for file in merged.skipped:
        for_all = [layer for layer in merged.applied if not layer.has_hosts]
        layers.merge(for_all, [file], ANY_HOST)
    for path in layers.entries_beside(origin.file or paths.CONFIG):
        if not layers.is_drop_in(path):
            complain(layers.why_unread(path))
        elif not os.stat(path).st_mode & os.stat(os.path.dirname(path)).st_mode & stat.S_IROTH:
            complain(f"{path}: the service may be unable to read this file or its directory")
    file_by_key = merged.file_by_key
    for key, missing in _missing_here(merged.config):
        giver = file_by_key.get(key) or _FLAGS.get(key, "the default")
        complain(f"{giver}: {key}: this machine has no {missing}")
    for layer in merged.applied:
        print(f"{printable(layer.file)}: ok")
        if len(merged.applied) > 1:
            keys = [key for key in layer.values if file_by_key[key] == layer.file]
            given = f"gives {', '.join(keys) or 'no key'}"
            print(textwrap.fill(given, 79, initial_indent="  ", subsequent_indent="  "))
    for file in merged.skipped:
        print(f"{printable(file)}: ok, but for other hosts")
    if not merged.applied:
        print(f"There is no {paths.CONFIG}; the defaults are in force.")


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
    if controller.enabled is True and not shutil.which(controller.scontrol):
        yield "controller.scontrol", f"program {controller.scontrol}"
    if config.lsf.file and not os.path.exists(config.lsf.file):
        yield "lsf.file", f"file {config.lsf.file}"
    if config.socket.group and group_id(config.socket.group) is None:
        yield "socket.group", f"group {config.socket.group}"
