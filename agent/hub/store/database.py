"""Opens the database, brings it to this release's format, and gives transactions on it."""

import fcntl
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, Unpack, cast

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import (
    Connection,
    Engine,
    Executable,
    Row,
    Select,
    Table,
    create_engine,
    event,
    exc,
    func,
    inspect,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite

from agent.errors import SourceError, UsageError, cause
from agent.hub.store.tables import store

AnyRow = Row[Unpack[tuple[Any, ...]]]
AnySelect = Select[Unpack[tuple[Any, ...]]]

WAIT_SECONDS = 30  # for a lock, and for a hub that has stopped in the middle of a write

_IN_LIST = 500
# For each connection to SQLite. Every length of an IN list makes a new statement, of up to 130 KiB.
_CACHED_STATEMENTS = 16
_TAKE_TURN = store.update().values(writes=store.c.writes + 1)
_MIGRATION_LOCK = int.from_bytes(b"NAGT", "big")


class Database:
    """Any thread may use it. Whatever fails raises `SourceError`."""

    def __init__(self, url: str, *, may_be_new: bool = False) -> None:
        self._may_be_new = may_be_new
        try:
            address = make_url(url)
        except (exc.ArgumentError, ValueError):
            raise UsageError("the database's URL cannot be read") from None
        self._file = address.database if address.drivername == "sqlite" else None
        self.name = self._file or address.set(query={}).render_as_string(hide_password=True)
        if self._file:
            if may_be_new:
                with self._errors():  # SQLite gives its other files this one's mode
                    Path(self._file).touch(0o600)
            elif not os.path.exists(self._file):
                raise UsageError(f"{self._file}: there is no such file")
            # Before 3.51.3, two connections that write and checkpoint can corrupt the file.
            self._writer = _sqlite(self._file, "PRAGMA journal_mode = WAL", pool_size=1)
            self._reader = _sqlite(self._file, "PRAGMA query_only = ON", pool_size=8)
        else:
            self._writer = _postgresql(address.set(drivername="postgresql+psycopg"))
            self._reader = self._writer.execution_options(isolation_level="REPEATABLE READ")

    def close(self) -> None:
        self._reader.dispose()
        self._writer.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """All that is read in it is of one moment."""
        with self._errors(), self._reader.connect() as db:
            yield db

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """It is the only writer, and on the disk when the block has ended."""
        with self._errors(), self._file_lock(), self._writer.begin() as db:
            db.execute(_TAKE_TURN)
            yield db

    def migrate(self) -> None:
        """Makes the tables, or brings them to this release's format, in one transaction."""
        config = Config()
        config.set_main_option("script_location", f"{__package__}:migrations")
        known = [each.revision for each in ScriptDirectory.from_config(config).walk_revisions()]
        with self._errors(), self._file_lock(), self._writer.begin() as db:
            if not self._file:
                db.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            version = format_version(db)
            if version is None and inspect(db).get_table_names():
                raise UsageError(f"{self.name}: it has another program's tables; give a new one")
            if version is None and not self._may_be_new:
                raise UsageError(f"{self.name}: no hub has used it")
            if version not in (None, *known):
                raise UsageError(
                    f"{self.name}: it has format {version}, from a newer node-agent, "
                    f"and this one reads format {known[0]}"
                )
            config.attributes["connection"] = db
            command.upgrade(config, "head")

    @contextmanager
    def _file_lock(self) -> Iterator[None]:
        """SQLite's own lock neither keeps a queue nor covers a checkpoint."""
        with _open_private(f"{self._file}.lock") if self._file else nullcontext() as lock:
            if lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except exc.DBAPIError as error:  # its own text has the statement, with users' records
            raise SourceError(f"{self.name}: {str(error.orig).splitlines()[0]}") from None
        except exc.TimeoutError:
            raise SourceError(f"{self.name}: all its connections are busy") from None
        except OSError as error:
            raise SourceError(f"{error.filename or self.name}: {cause(error)}") from None


def format_version(db: Connection) -> str | None:
    options = {"version_table": "format_version"}
    return MigrationContext.configure(db, opts=options).get_current_revision()


def upsert(db: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Adds whole rows. Each replaces any that has its primary key."""
    if rows:
        db.execute(_upsert_into(table, db.dialect.name), rows)


@cache
def _upsert_into(table: Table, dialect: str) -> Executable:
    insert = (sqlite if dialect == "sqlite" else postgresql).insert(table)
    new = {
        column.name: insert.excluded[column.name] for column in table.c if not column.primary_key
    }
    if not new:
        return cast(Executable, insert.on_conflict_do_nothing())
    return cast(
        Executable, insert.on_conflict_do_update(index_elements=table.primary_key, set_=new)
    )


def in_lists(values: Iterable[Any], size: int = _IN_LIST) -> Iterator[list[Any]]:
    """The values, in lists that are short enough for ``IN``."""
    remaining = iter(values)
    while some := list(islice(remaining, size)):
        yield some


def _open_private(path: str) -> Any:
    return open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600))


def _sqlite(file: str, pragma: str, pool_size: int) -> Engine:
    engine = create_engine(
        make_url("sqlite://").set(database=file),
        connect_args={
            "timeout": WAIT_SECONDS,
            "isolation_level": None,
            "cached_statements": _CACHED_STATEMENTS,
        },
        pool_size=pool_size,
        max_overflow=0,
    )

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        for each in (pragma, "PRAGMA synchronous = FULL", "PRAGMA journal_size_limit = 67108864"):
            connection.execute(each)

    @event.listens_for(engine, "begin")
    def begin(db: Connection) -> None:  # Python's sqlite3 would begin only at the first write
        db.exec_driver_sql("BEGIN")

    return engine


def _postgresql(url: Any) -> Engine:
    timeouts = {"connect_timeout": 10, "tcp_user_timeout": 1000 * WAIT_SECONDS}
    try:
        engine = create_engine(
            url, connect_args=timeouts | {"client_encoding": "utf8"}, pool_pre_ping=True
        )
    except ImportError:
        raise UsageError("PostgreSQL needs libpq and psycopg: see docs/hub.md") from None

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        for name in ("lock_timeout", "idle_in_transaction_session_timeout"):
            connection.execute(f"SET {name} = '{WAIT_SECONDS}s'")
        connection.execute("SET jit = off")  # it takes longer than the sums that it would speed up
        connection.commit()

    return engine
