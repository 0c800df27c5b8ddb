"""What the hub's commands share: their flags, the settings, and the database."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from msgspec.structs import replace

from agent import paths
from agent.cli import options
from agent.errors import UsageError
from agent.hub.settings import Settings, parse_database
from agent.hub.state import State

if TYPE_CHECKING:
    from agent.hub.store.database import Database

_LIBRARIES = ("alembic", "cryptography", "sqlalchemy", "starlette", "uvicorn")


def add_state(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--state",
        metavar="DIR",
        type=State,
        default=paths.HUB_STATE,
        help=f"the hub's directory (default {paths.HUB_STATE})",
    )


def add_settings(parser: argparse.ArgumentParser) -> None:
    add_state(parser)
    parser.add_argument(
        "--config",
        metavar="FILE",
        help=f"the hub's settings (default {paths.HUB_CONFIG}, if it is there)",
    )


def add_database(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)
    parser.add_argument(
        "--database",
        metavar="URL",
        type=options.checked(parse_database),
        help="postgresql://USER@HOST/NAME (default: as at the last start, or SQLite in DIR)",
    )


def settings(args: argparse.Namespace) -> Settings:
    from agent.config.loader import build, read_layer

    file = args.config or (os.path.lexists(paths.HUB_CONFIG) and paths.HUB_CONFIG)
    layer = read_layer(file, section=Settings) if file else None
    flags = {name: getattr(args, name, None) for name in ("listen", "database")}
    given = {name: value for name, value in flags.items() if value}
    return replace(build([layer] if layer else [], Settings), **given)


def require_libraries() -> None:
    if sys.version_info < (3, 11):
        raise UsageError("the hub needs Python 3.11 or later")
    if not all(map(find_spec, _LIBRARIES)):
        raise UsageError(
            "the hub is not installed: add the package node-agent-hub, or the extra hub"
        )


@contextmanager
def opened(url: str, *, may_be_new: bool = False) -> Iterator["Database"]:
    require_libraries()
    from agent.hub.store.database import Database

    with closing(Database(url, may_be_new=may_be_new)) as database:
        yield database


@contextmanager
def database_of(args: argparse.Namespace, chosen: Settings) -> Iterator["Database"]:
    """The hub's own, in this release's format. Root acts as the hub's user meanwhile."""
    state: State = args.state
    with state.as_owner(), opened(state.database(chosen)) as database:
        database.migrate()
        yield database
