"""Expand hostlists to one name per line, or fold names into one hostlist, as Slurm does."""

import argparse
import sys

from agent.cli import options
from agent.errors import UsageError, printable
from agent.formats import hostlist
from agent.formats.units import MIB

EXAMPLE = "node-agent hostlist expand 'gpu[01-04],login1'"

_MAX_INPUT_BYTES = 64 * MIB


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("expand", "fold"))
    parser.add_argument(
        "expressions",
        metavar="EXPR",
        nargs="+",
        help="a hostlist or a name; - reads standard input",
    )
    parser.add_argument("--sort", action="store_true", help="sort the names, and drop duplicates")
    options.add_config(parser)


def run(args: argparse.Namespace) -> int:
    try:
        hosts = hostlist.expand(
            "\n".join(_input() if each == "-" else each for each in args.expressions)
        )
    except ValueError as error:
        raise UsageError(str(error)) from None
    if args.sort:
        hosts = hostlist.in_order(hosts)
    if args.action == "expand":
        for host in hosts:
            print(printable(host))
    else:
        # In pieces, since escaping takes several times the memory of its text.
        print(",".join(map(printable, hostlist.fold(hosts).split(","))))
    return 0


def _input() -> str:
    if len(data := sys.stdin.buffer.read(_MAX_INPUT_BYTES + 1)) > _MAX_INPUT_BYTES:
        raise ValueError(f"standard input is over the limit of {_MAX_INPUT_BYTES // MIB} MiB")
    return data.decode("utf-8-sig", errors="replace")
