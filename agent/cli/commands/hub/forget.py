"""Remove nodes from the hub's status, with their gaps. Their jobs stay.

A node comes back, with the gaps that it knows of, when its agent next sends anything.
"""

import argparse

from agent.cli import options
from agent.cli.commands.hub import flags
from agent.errors import AgentError
from agent.formats import hostlist

EXAMPLE = "node-agent hub forget 'old[01-16]'"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("hosts", metavar="HOSTLIST", type=options.checked(hostlist.expand))
    flags.add_database(parser)


def run(args: argparse.Namespace) -> int:
    with flags.database_of(args, flags.settings(args)) as database, database.writing() as db:
        from agent.hub.store.nodes import forget

        known = forget(db, args.hosts)
    if unknown := [host for host in args.hosts if host not in known]:
        raise AgentError(f"the hub knew nothing of {hostlist.fold(unknown)}")
    return 0
