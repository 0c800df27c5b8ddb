"""Copy the database, of either kind, into a new SQLite file. The hub may be running."""

import argparse
import os
import tempfile

from agent.cli.commands.hub import flags
from agent.errors import AgentError, UsageError, cause, printable
from agent.formats.words import counted

EXAMPLE = "node-agent hub backup /backup/hub-$(date +%F).db"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    flags.add_database(parser)


def run(args: argparse.Namespace) -> int:
    file, settings = os.path.abspath(args.file), flags.settings(args)
    if os.path.lexists(file):
        raise UsageError(f"{file}: it exists already")
    try:
        # The file gets its name only when it is whole.
        with tempfile.TemporaryDirectory(prefix=".", dir=os.path.dirname(file)) as directory:
            with flags.opened(f"sqlite:///{directory}/hub.db", may_be_new=True) as target:
                from agent.hub.store.copying import copy

                target.migrate()
                with target.writing() as new, flags.database_of(args, settings) as source:
                    runs = copy(source, new)
            os.rename(f"{directory}/hub.db", file)
    except OSError as error:
        raise AgentError(f"cannot write {file}: {cause(error)}") from None
    print(f"Copied {counted(runs, 'run')} to {printable(file)}.")
    return 0
