"""Writes the history's records and reads them back. Each call blocks, and raises `SourceError`."""

import sqlite3
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple

from agent.formats.json_text import json_line
from agent.formats.units import MIB
from agent.history import life, retention, uploads
from agent.history.database import Database, pragma
from agent.history.gaps import add_gap, gaps_of, merge_older
from agent.history.life import Clocks
from agent.history.outage import OutageMark
from agent.records import Gap, JobRecord, Point, StepEnded, StepRecord
from agent.runs.document import MAX_ENDED_STEPS
from agent.runs.ids import aliases_of, job_names
from agent.runs.run import is_end, key_of, preferred, record_of
from agent.runs.timeline import Timeline

MAX_UNLOGGED = 10_000
MAX_SAMPLE_AGE_SECONDS = 300.0  # of the stored sample of a job or a step that is running

_UNSEEN_ENDS = 1000
_IS_UNSEEN_END = """
    number > (SELECT max(number) FROM ends) - 5000 AND instr(record, '"end_time":null')
"""
_LARGEST_WAL_BYTES = 2 * MIB

_SET_RUNNING = """
    INSERT INTO running SELECT ?, ?, ? WHERE NOT EXISTS (SELECT 1 FROM ends WHERE key = ?)
    ON CONFLICT (key) DO UPDATE SET record = excluded.record, timeline = excluded.timeline
"""
_END = "SELECT key, record, timeline FROM ends WHERE key = ?"
_END_AGAIN = """
    UPDATE ends SET number = (SELECT seq FROM sqlite_sequence WHERE name = 'ends'),
    record = ?, timeline = ? WHERE key = ?
"""
_LATEST = "SELECT key, record, timeline FROM ends WHERE {} ORDER BY number DESC LIMIT ?"
_TIMELINE = msgspec.json.Decoder(list[list[float | int | None]])
_FIELDS = msgspec.json.Decoder(dict[str, Any])


class Entry(NamedTuple):
    record: JobRecord | StepRecord
    timeline: tuple[Point, ...] = ()


class SavedState(NamedTuple):
    """What an earlier run of the agent left, oldest first."""

    running: list[Entry]
    unlogged: list[JobRecord | StepRecord]  # ends whose lines may not have been written
    unseen_ends: list[JobRecord | StepRecord]
    has_lost_ends: bool  # it stopped while they waited for the history


class Search(NamedTuple):
    """Which ended jobs are wanted. None is any."""

    jobs: Collection[str] | None = None
    user: str | None = None  # a name or a uid
    owner: str | None = None  # the uid of a viewer who sees only their own
    since: float | None = None
    after: int = 0  # where the last page ended


class Steps(NamedTuple):
    ended: list[StepEnded]
    left_out: int


class Store:
    def __init__(self, path: str | None, *, follows_another: bool = False) -> None:
        self._database = Database(path, follows_another=follows_another)
        self.name = self._database.name
        self.unreadable: str | None = None  # about the last record that had to be skipped
        self._outage = OutageMark(path)
        self._age = life.Age()

    def close(self) -> None:
        self._database.close()

    def write(self, entries: Iterable[Entry], logged: int | None, now: float) -> int:
        """Store these, and that the ends up to `logged` are in the log. Returns the last number."""
        with self._database.transaction() as db:
            if logged is not None:
                db.execute("UPDATE logged SET number = ?", [logged])
            running = []
            for entry in entries:
                key = key_of(entry.record)
                if not is_end(entry.record):
                    running.append((key, *_texts(entry), key))
                elif stored := db.execute(_END, [key]).fetchall():
                    self._end_again(db, stored, entry)
                else:
                    db.execute("DELETE FROM running WHERE key = ?", [key])
                    _add_end(db, entry, now)
            db.executemany(_SET_RUNNING, running)
            return int(db.execute("SELECT max(number) FROM ends").fetchall()[0][0] or 0)

    def note_waiting_ends(self, *, are_waiting: bool) -> None:
        """Whether any are held only in memory, since the history has failed. It raises nothing."""
        if not are_waiting:
            self._outage.clear()
        elif not self._database.is_anothers:
            self._outage.set()

    def note_loss(self, now: float) -> None:
        """Ends are missing since the history last worked."""
        with self._database.transaction() as db:
            add_gap(db, "outage", max(0, life.last_alive(db) - MAX_SAMPLE_AGE_SECONDS), now)

    def prune(self, clocks: Clocks, keep: float, max_bytes: int, *, has_hub: bool = False) -> None:
        """Remove ends, until the file and SQLite's log of it fit in `max_bytes`."""
        wal_bytes = min(_LARGEST_WAL_BYTES, max_bytes // 10)
        with self._database.transaction() as db:
            age = self._age.read(db, clocks)
            retention.note_age(db, age, keep)
            told_until = uploads.progress(db).sent_at if has_hub else clocks.time_of_day
            merge_older(db, min(clocks.time_of_day, told_until) - keep)
        removed = True
        while removed:
            with self._database.transaction() as db:
                page_bytes = pragma(db, "page_size")
                pragma(db, f"wal_autocheckpoint = {wal_bytes // page_bytes}")
                pragma(db, f"journal_size_limit = {wal_bytes}")
                is_full = pragma(db, "page_count") * page_bytes > max_bytes - 3 * wal_bytes
                removed = retention.remove_older(db, age - keep, has_hub=has_hub)
                removed = removed or (is_full and retention.make_room(db, has_hub=has_hub))

    def recall(self, clocks: Clocks) -> SavedState:
        """Read what the last agent left, and note the gap since it ran."""
        if has_lost_ends := self._outage.was_left:
            self.note_loss(clocks.time_of_day)
            self._outage.take_over()
        with self._database.transaction() as db:
            life.note_downtime(db, clocks)
            running = self._entries(db.execute("SELECT key, record, timeline FROM running"))
            is_unlogged = "number > (SELECT number FROM logged)"
            unlogged = self._entries(db.execute(_LATEST.format(is_unlogged), [MAX_UNLOGGED]))
            unseen = self._entries(db.execute(_LATEST.format(_IS_UNSEEN_END), [_UNSEEN_ENDS]))
        return SavedState(running, _records(unlogged), _records(unseen), has_lost_ends)

    def latest_steps(self, count: int) -> list[StepEnded]:
        """The last steps to have ended, oldest first."""
        with self._database.transaction() as db:
            rows = db.execute(_LATEST.format("nth_step > 0"), [count]).fetchall()
        return _steps(self._entries(reversed(rows)))

    def gaps(self, search: Search) -> list[Gap]:
        with self._database.transaction() as db:
            return gaps_of(db, search.owner, search.user)

    def ended_jobs(self, search: Search, limit: int) -> tuple[list[Entry], int | None]:
        """A page, in order of their ends, and the `after` of the next page if there is one."""
        ids = frozenset(search.jobs or ())
        # A name begins with the same number as the id that it is cut from. SQLite compares those,
        # so that the matcher is called for few rows.
        names = {f"job{index}": name for index, name in enumerate(ids)}
        numbers = ", ".join(f"CAST(:{name} AS INTEGER)" for name in names)
        query = f"""
            SELECT number, key, record, timeline FROM ends WHERE number IN (
                SELECT number FROM ends INDEXED BY jobs
                WHERE nth_step = 0 AND number > :after
                    AND (:since IS NULL OR time >= :since)
                    AND (:owner IS NULL OR uid = :owner)
                    AND (:user IS NULL OR :user IN (uid, user) OR (user IS NULL AND uid IN (
                        SELECT uid FROM ends INDEXED BY jobs WHERE nth_step = 0 AND user = :user
                    )))
                    AND (:any OR (
                        CAST(job AS INTEGER) IN ({numbers})
                        OR CAST(array_id AS INTEGER) IN ({numbers})
                        OR CAST(array AS INTEGER) IN ({numbers})
                    ) AND is_named(job, array_id, array))
                ORDER BY number LIMIT {limit + 1}
            ) ORDER BY number
        """
        with self._database.transaction() as db:
            db.create_function("is_named", 3, lambda *row: not ids.isdisjoint(job_names(*row)))
            values = search._asdict() | names | {"any": search.jobs is None}
            rows = db.execute(query, values).fetchall()
        after = rows[limit - 1][0] if len(rows) > limit else None
        return self._entries(row[1:] for row in rows[:limit]), after

    def steps_of(self, job_key: str) -> Steps:
        query = """
            SELECT key, record, timeline FROM ends
            WHERE job_key = ? AND nth_step > 0 ORDER BY nth_step DESC LIMIT ?
        """
        with self._database.transaction() as db:
            rows = db.execute(query, (job_key, MAX_ENDED_STEPS)).fetchall()
            count = _steps_ended(db, job_key)
        steps = _steps(self._entries(rows))
        return Steps(steps, left_out=count - len(steps))

    def last_ended_job(self, uid: str) -> list[JobRecord]:
        with self._database.transaction() as db:
            rows = db.execute(_LATEST.format("(nth_step > 0) = 0 AND uid = ?"), (uid, 1)).fetchall()
        return [job for job, _ in self._entries(rows) if isinstance(job, JobRecord)]

    def end_of(self, key: str) -> Entry | None:
        """None also if it is unreadable."""
        with self._database.transaction() as db:
            return next(iter(self._entries(db.execute(_END, [key]).fetchall())), None)

    def transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        """For the tables of the upload."""
        return self._database.transaction()

    def _end_again(self, db: sqlite3.Connection, stored: list[Any], entry: Entry) -> None:
        """A cgroup can outlast its end, and be found again. A new number has it sent again."""
        for earlier in self._entries(stored):
            if (better := better_of(earlier, entry)) is not earlier:
                db.execute("UPDATE sqlite_sequence SET seq = seq + 1 WHERE name = 'ends'")
                db.execute(_END_AGAIN, (*_texts(better), key_of(entry.record)))

    def _entries(self, rows: Iterable[Sequence[Any]]) -> list[Entry]:
        entries = []
        for key, record, timeline in rows:
            try:
                points = tuple(map(_point, _TIMELINE.decode(timeline)))
                entries.append(Entry(record_of(_FIELDS.decode(record)), points))
            except (ValueError, TypeError) as error:
                self.unreadable = f"{self.name}: the record with key {key} is unreadable: {error}"
        return entries


def better_of(earlier: Entry, later: Entry) -> Entry:
    """The end that counts, of two with one key. If that is the later, it has both timelines."""
    if preferred(earlier.record, later.record) is earlier.record:
        return earlier
    timeline = Timeline()
    for record, points in (earlier, later):
        timeline.follow_clock(record)
        timeline.add(points)
    return Entry(later.record, timeline.points)


def _add_end(db: sqlite3.Connection, entry: Entry, now: float) -> None:
    record, nth_step = entry.record, 0
    if isinstance(record, StepRecord):
        nth_step = _steps_ended(db, record.job_key) + 1
        db.execute(
            "DELETE FROM ends WHERE job_key = ? AND nth_step > 0 AND nth_step <= ? "
            "AND number <= (SELECT number FROM logged)",
            (record.job_key, nth_step - MAX_ENDED_STEPS),
        )
    ended_at = getattr(record, "end_time", None) or now
    ids = (record.job, *aliases_of(record), record.uid, record.user)
    db.execute(
        "INSERT INTO ends VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (key_of(record), record.job_key, nth_step, ended_at, *ids, *_texts(entry)),
    )


def _steps_ended(db: sqlite3.Connection, job_key: str) -> int:
    query = """
        SELECT max(nth_step) FROM ends WHERE job_key = :key AND nth_step > 0
        UNION ALL SELECT count FROM step_counts WHERE job_key = :key
    """
    return int(max(count or 0 for (count,) in db.execute(query, {"key": job_key})))


def _point(figures: list[Any]) -> Point:
    *names, last = Point.__struct_fields__
    fields = dict(zip(names, figures, strict=False)) | {last: figures[len(names) :] or None}
    return msgspec.convert(fields, Point)


def _figures(point: Point) -> list[Any]:
    """A flat list, without the unknown figures at its end."""
    *figures, node_io = astuple(point)
    if node_io:
        return [*figures, *astuple(node_io)]
    while len(figures) > 3 and figures[-1] is None:
        figures.pop()
    return figures


def _texts(entry: Entry) -> tuple[str, str]:
    """The record and the timeline as JSON. An end is kept for long, and so without its nulls."""
    record: object = entry.record
    if is_end(entry.record):
        fields = msgspec.to_builtins(entry.record)
        record = {name: value for name, value in fields.items() if value is not None}
    points = list(map(_figures, entry.timeline))
    return json_line(record).decode().rstrip(), json_line(points).decode().rstrip()


def _records(latest_first: Sequence[Entry]) -> list[JobRecord | StepRecord]:
    return [entry.record for entry in reversed(latest_first)]


def _steps(entries: Iterable[Entry]) -> list[StepEnded]:
    return [entry.record for entry in entries if isinstance(entry.record, StepEnded)]
