"""Take the records that agents send, and answer login nodes and DIR/hub.sock.

The first start makes the database, the certificate and the secrets in DIR. --listen and --database
are remembered there. SIGTERM exits with 0.
"""

import argparse
import asyncio
import shutil
from functools import partial

from agent.cli import complain, options
from agent.cli.commands.hub import flags
from agent.hub.settings import DEFAULT_LISTEN, checked_listen
from agent.runtime.threads import ThreadPool
from agent.schedulers.slurm.sacct import everyones_jobs

EXAMPLE = "node-agent hub run --state ~/hub --listen 127.0.0.1:9818"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_database(parser)
    parser.add_argument(
        "--listen",
        metavar="HOST:PORT",
        type=options.checked(checked_listen),
        help=f"for TLS (default: as at the last start, or {DEFAULT_LISTEN})",
    )


def run(args: argparse.Namespace) -> int:
    flags.require_libraries()
    from agent.hub import service

    settings = flags.settings(args)
    sacct = {"auto": shutil.which("sacct"), "false": None}.get(settings.sacct, settings.sacct)
    ask = partial(everyones_jobs, sacct, ThreadPool()) if sacct else None
    asyncio.run(service.run(args.state, settings, ask, complain))
    return 0
