"""The history's SQLite file: opening it, its format, and what can be wrong with it.

Users keep these files, so a later release must go on reading every version of this format.
"""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from agent.errors import SourceError, cause
from agent.history.gaps import add_gap

VERSION = 1

_APPLICATION_ID = int.from_bytes(b"NAGT", "big")
_LOCK_SECONDS = 1.0  # how long a write waits for another program that has locked the file
_CACHE_KIB = 256
_WAY_OUT = "it is left as it is; move it away, and the agent begins a new one"

# A record and a timeline are JSON, so that a new field needs no new version.
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    BEGIN;
    CREATE TABLE running (key TEXT PRIMARY KEY, record TEXT NOT NULL, timeline TEXT NOT NULL);
    CREATE TABLE ends (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        key TEXT NOT NULL UNIQUE,
        job_key TEXT NOT NULL,
        nth_step INTEGER NOT NULL,  -- among its job's, in order of their ends; 0 for the job
        time REAL NOT NULL,
        job TEXT NOT NULL,
        array_id TEXT,  -- this and the next are the job's aliases
        array TEXT,
        uid TEXT,
        user TEXT,
        record TEXT NOT NULL,
        timeline TEXT NOT NULL
    );
    CREATE INDEX steps ON ends (job_key, nth_step) WHERE nth_step > 0;
    CREATE INDEX jobs ON ends (number, time, uid, user, job, array_id, array) WHERE nth_step = 0;
    CREATE TABLE logged (number INTEGER NOT NULL);  -- the ends up to this one are in the log
    INSERT INTO logged VALUES (0);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
# A file of an older release gets these when it is opened. They mean nothing to that release.
_ADDITIONS = """
    CREATE INDEX IF NOT EXISTS owners ON ends (nth_step > 0, uid);
    -- How many ended steps a job has had, once any of them were removed for room.
    CREATE TABLE IF NOT EXISTS step_counts (job_key TEXT PRIMARY KEY, count INTEGER NOT NULL);
    -- The times of which jobs are missing. An empty uid is anyone's.
    CREATE TABLE IF NOT EXISTS gaps (
        cause TEXT, uid TEXT, user TEXT, since REAL, until REAL, PRIMARY KEY (cause, uid, since)
    );
    -- `age` is the history's own clock: the seconds for which agents have run on it. The columns
    -- after it say when one last did.
    CREATE TABLE IF NOT EXISTS life (began REAL, age REAL, alive REAL, boot TEXT, uptime REAL);
    CREATE TABLE IF NOT EXISTS ages (age REAL NOT NULL, last_number INTEGER NOT NULL);
    -- The hub has the ends up to `number`. `id` tells it this file from the node's earlier ones.
    -- The last two columns are the highest of any job's end that was removed.
    CREATE TABLE IF NOT EXISTS sent (
        id TEXT, number INTEGER, key TEXT, time REAL, removed_number INTEGER, removed_time REAL
    );
    INSERT INTO sent SELECT hex(randomblob(16)), 0, '', 0, 0, 0
    WHERE NOT EXISTS (SELECT 1 FROM sent);
    CREATE TABLE IF NOT EXISTS hub_gaps (
        cause TEXT, since REAL, until REAL, found REAL, PRIMARY KEY (cause, since)
    );
"""
_EARLIER_REMOVALS = """
    INSERT INTO gaps SELECT 'age', '', NULL, 0, time FROM ends
    WHERE number > 1 AND number = (SELECT min(number) FROM ends)
"""


class Database:
    """It is opened when it is first used, and again if the file is replaced or was ruined.

    Any one thread at a time may use it. With no `path`, it is in memory, and then
    `follows_another` says that an earlier agent's is gone.
    """

    def __init__(self, path: str | None, *, follows_another: bool = False) -> None:
        self._follows_another = follows_another
        self.name = path or "the history in memory"
        self.is_anothers = False  # another agent has locked it
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._resources = ExitStack()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Raises `SourceError`."""
        try:
            if self._path and self._inode != _inode_of(self._path):
                self.close()
            self._connection = self._connection or self._open()
            with self._connection:
                yield self._connection
        except BlockingIOError:
            self.is_anothers = True
            raise SourceError(f"{self.name}: another agent is using it") from None
        except OSError as error:
            name = None if isinstance(error, FileNotFoundError) else error.filename
            raise SourceError(f"{name or self.name}: {cause(error)}") from None
        except sqlite3.OperationalError as error:  # such as a full disk: reading still works
            raise SourceError(f"{self.name}: {error}") from None
        except sqlite3.DatabaseError as error:
            self.close()
            raise SourceError(f"{self.name}: {error}; {_WAY_OUT}") from None

    def close(self) -> None:
        self._connection = None
        with suppress(sqlite3.Error):
            self._resources.close()

    def _open(self) -> sqlite3.Connection:
        with ExitStack() as resources:
            self.is_anothers = False
            has_existed = bool(self._path) and os.path.exists(f"{self._path}.lock")
            if self._path:
                resources.callback(os.close, _lock(self._path))
                os.close(_open_private(self._path))  # SQLite gives its own files this one's mode
                self._inode = _inode_of(self._path)
            name = os.path.abspath(self._path) if self._path else ":memory:"
            connection = sqlite3.connect(name, timeout=_LOCK_SECONDS, check_same_thread=False)
            resources.enter_context(closing(connection))
            # One garbled record would otherwise fail the whole query that finds it.
            connection.text_factory = lambda text: text.decode(errors="replace")
            self._check_format(connection, has_existed)
            # A commit then survives the agent's death without waiting for the disk. A power cut
            # can undo the last commits, but does not ruin the file.
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
            self._resources = resources.pop_all()
        return connection

    def _check_format(self, connection: sqlite3.Connection, has_existed: bool) -> None:
        if is_new := not connection.execute("SELECT 1 FROM sqlite_master").fetchall():
            connection.executescript(_SCHEMA)
        if pragma(connection, "application_id") != _APPLICATION_ID:
            raise SourceError(f"{self.name}: it is another program's database; {_WAY_OUT}")
        if (version := pragma(connection, "user_version")) != VERSION:
            raise SourceError(
                f"{self.name}: it has format {version}, from a newer node-agent, "
                f"and this one reads format {VERSION}; {_WAY_OUT}"
            )
        connection.executescript(_ADDITIONS)
        if not connection.execute("SELECT 1 FROM life").fetchall():
            with connection:
                began = time.time() if is_new else None
                connection.execute("INSERT INTO life VALUES (?, 0, ?, NULL, NULL)", [began, began])
                connection.execute(_EARLIER_REMOVALS)
                if is_new and (has_existed or self._follows_another):
                    add_gap(connection, "replaced", 0, time.time())


def pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchall()[0][0])


def _lock(path: str) -> int:
    """Two agents with one file would each take the other's jobs for ended."""
    descriptor = _open_private(f"{path}.lock")
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _open_private(path: str) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def _inode_of(path: str) -> int | None:
    with suppress(FileNotFoundError):
        return os.stat(path).st_ino
    return None
