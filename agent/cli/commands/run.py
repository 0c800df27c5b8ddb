"""Sample the node on a schedule, write JSON lines, and answer on the socket.

SIGHUP reads the config again. SIGTERM writes what is left and exits with 0.
"""

import argparse
import signal
import sys

from agent.cli import options
from agent.formats.units import parse_duration

EXAMPLE = "node-agent run --interval 10s --socket /tmp/agent.sock"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_root(parser, "where sys/ and proc/ are (default /)")
    options.add_socket(parser)
    parser.add_argument(
        "--interval",
        metavar="D",
        type=options.checked(parse_duration),
        help="between samples, such as 10s (default 30s)",
    )
    parser.add_argument(
        "--once", action="store_true", help="print the topology and one tick; open no socket"
    )


def run(args: argparse.Namespace) -> int:
    if not args.once:
        # Held until the daemon can handle them: a reload or a stop may come while it still loads.
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGHUP, signal.SIGTERM))
    # structlog imports rich, and asyncio ssl, whenever they can: 6 MiB that the daemon seldom uses.
    for unused in ("rich", "ssl"):
        sys.modules.setdefault(unused, None)  # type: ignore[arg-type]

    import asyncio

    from agent.daemon import service

    if sys.modules["ssl"] is None:  # a connection to a hub will import it
        del sys.modules["ssl"]
    asyncio.run((service.run_once if args.once else service.run)(options.origin(args)))
    return 0
