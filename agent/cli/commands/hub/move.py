"""Copy the database into an empty one, which the hub then uses from its next start.

The hub may be running: the nodes send again whatever came after the copy. The old database is left
as it is. With --database, this also restores a backup.
"""

import argparse

from msgspec.structs import replace

from agent.cli import options
from agent.cli.commands.hub import flags
from agent.errors import UsageError, printable
from agent.formats.words import counted
from agent.hub.settings import parse_database
from agent.hub.state import State

EXAMPLE = "node-agent hub move --to postgresql:///node_agent"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--to",
        metavar="URL",
        required=True,
        type=options.checked(parse_database),
        help="the new one",
    )
    flags.add_database(parser)


def run(args: argparse.Namespace) -> int:
    state: State = args.state
    with (
        flags.database_of(args, flags.settings(args)) as source,
        flags.opened(args.to, may_be_new=True) as target,
    ):
        from agent.hub.store.copying import copy, is_empty

        target.migrate()
        with target.writing() as new:
            if not is_empty(new):
                raise UsageError(f"{target.name}: it has a hub's records; give an empty database")
            runs = copy(source, new)
        state.remember(replace(state.remembered(), database=args.to))
    print(f"Copied {counted(runs, 'run')} to {printable(target.name)}.")
    print("Restart the hub. If its settings or its flags name a database, change that first.")
    return 0
