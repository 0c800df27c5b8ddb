"""The flags that several commands share."""

import argparse
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from agent import paths
from agent.cli import complain
from agent.errors import UsageError, quoted
from agent.formats.units import parse_count, parse_size

if TYPE_CHECKING:
    from agent.config import Origin
    from agent.node.root import Root

T = TypeVar("T")


def checked(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Wrap `parse` as an argparse `type` that keeps the message of its `ValueError`."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def _non_empty(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("cannot be empty")
    return text


def parse_filter(text: str) -> str:
    """Refuses an empty filter: an unset variable in a script must not select everything."""
    if not text.replace(",", "").strip():
        raise argparse.ArgumentTypeError("cannot be empty")
    return text.strip()


def parse_job(text: str) -> str:
    if not re.fullmatch(r"[^,-][^,]{0,255}", text.strip()) or not text.isprintable():
        raise argparse.ArgumentTypeError(f"expected the id of one job, found {quoted(text)}")
    return text.strip()


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        metavar="FILE",
        type=_non_empty,
        help=f"the settings (default {paths.CONFIG}, if it is there)",
    )


def add_root(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument("--root", metavar="DIR", type=_non_empty, help=purpose)


def add_socket(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--socket",
        metavar="PATH",
        type=_non_empty,
        default=os.environ.get(paths.SOCKET_VARIABLE) or None,
        help=f"the daemon's socket (default ${paths.SOCKET_VARIABLE}, or {paths.SOCKET})",
    )


def add_query(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON record a line")
    add_root(parser, "read this root (/ is this node) and not ask the daemon")
    add_socket(parser)
    add_config(parser)


def add_step_size(parser: argparse.ArgumentParser) -> None:
    """The inputs of the scaling rule."""
    count = checked(parse_count)
    parser.add_argument("--cpus", metavar="N", type=count, help="CPUs on this node")
    parser.add_argument(
        "--tasks", metavar="N", type=count, help="tasks on this node, used without --cpus"
    )
    parser.add_argument(
        "--cpus-per-task", metavar="N", type=count, help="CPUs of each task (default 1)"
    )
    parser.add_argument(
        "--mem",
        metavar="SIZE",
        type=checked(parse_size),
        help="memory on this node: 512 (MiB), 8G, or 0 for no limit",
    )


def check_step_size(args: argparse.Namespace) -> None:
    if args.cpus_per_task and not (args.tasks or args.cpus):
        raise UsageError("--cpus-per-task needs --tasks")


def origin(args: argparse.Namespace) -> "Origin":
    from agent.config import Origin

    given = vars(args)
    flags = given.get("root"), given.get("socket"), given.get("interval")
    return Origin(args.config, *flags, warn=complain)


def root_to_write(args: argparse.Namespace) -> "Root":
    """The system's config is not read, so that an error in it cannot make a prolog fail."""
    from agent.node.root import Root

    root = Root(args.root or (origin(args).load().root if args.config else "/"))
    root.require_node()
    return root


def hub_socket(args: argparse.Namespace) -> str:
    """The hub's own if it runs on this machine, and otherwise that of a login node's agent."""
    own = os.path.join(paths.HUB_STATE, "hub.sock")
    return own if not (args.socket or args.config) and os.path.exists(own) else socket_path(args)


def socket_path(args: argparse.Namespace) -> str:
    """The daemon's socket. One at the default path is found even if the config is invalid."""
    use_default = os.path.exists(paths.SOCKET) or not os.path.lexists(os.path.dirname(paths.CONFIG))
    if args.config is None and (args.socket or use_default):
        return str(args.socket or paths.SOCKET)
    return origin(args).load().socket.path
