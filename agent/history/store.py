"""Writes the history's records and reads them back. Each call blocks, and raises `SourceError`."""

import sqlite3
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple

from agent.formats.json_text import json_line
from agent.formats.units import MIB
from agent.history.database import Database, pragma
from agent.records import JobRecord, Point, StepEnded, StepRecord
from agent.runs.ids import aliases_of, job_names
from agent.runs.run import is_end, key_of, preferred, record_of
from agent.runs.timeline import Timeline

MOST_STEPS = 1000  # of one job, so that it cannot push everyone else's jobs out
MOST_UNLOGGED = 10_000

_PRUNED_AT_ONCE = 64
_LARGEST_WAL_BYTES = 4 * MIB

_SET_RUNNING = """
    INSERT INTO running SELECT ?, ?, ? WHERE NOT EXISTS (SELECT 1 FROM ends WHERE key = ?)
    ON CONFLICT (key) DO UPDATE SET record = excluded.record, timeline = excluded.timeline
"""
_END = "SELECT key, record, timeline FROM ends WHERE key = ?"
_TIMELINE = msgspec.json.Decoder(list[list[float | int | None]])
_FIELDS = msgspec.json.Decoder(dict[str, Any])


class Entry(NamedTuple):
    record: JobRecord | StepRecord
    timeline: tuple[Point, ...] = ()


class Past(NamedTuple):
    """What an earlier run of the agent left, oldest first."""

    running: list[Entry]
    ended_steps: list[StepEnded]
    unlogged: list[JobRecord | StepRecord]  # ends whose lines may not have been written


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
    def __init__(self, path: str | None) -> None:
        self._database = Database(path)
        self.name = self._database.name
        self.unreadable: str | None = None  # about the last record that had to be skipped

    def close(self) -> None:
        self._database.close()

    def write(self, entries: Iterable[Entry], logged: int | None, now: float) -> int:
        """Also notes that the ends up to number `logged` are in the log. Returns the last one's."""
        with self._database.transaction() as db:
            if logged is not None:
                db.execute("UPDATE logged SET number = ?", [logged])
            for entry in entries:
                key = key_of(entry.record)
                if not is_end(entry.record):
                    db.execute(_SET_RUNNING, (key, *_texts(entry), key))
                elif stored := db.execute(_END, [key]).fetchall():
                    self._end_again(db, stored, entry)
                else:
                    db.execute("DELETE FROM running WHERE key = ?", [key])
                    _add_end(db, entry, now)
            return int(db.execute("SELECT max(number) FROM ends").fetchall()[0][0] or 0)

    def prune(self, before: float, max_bytes: int) -> None:
        """Remove the oldest ends, until the file and SQLite's log of it fit in `max_bytes`."""
        wal_bytes = min(_LARGEST_WAL_BYTES, max_bytes // 8)
        oldest = f"number IN (SELECT number FROM ends ORDER BY number LIMIT {_PRUNED_AT_ONCE})"
        removed = True
        while removed:
            with self._database.transaction() as db:
                page_bytes = pragma(db, "page_size")
                pragma(db, f"wal_autocheckpoint = {wal_bytes // page_bytes}")
                pragma(db, f"journal_size_limit = {wal_bytes}")
                is_full = pragma(db, "page_count") * page_bytes > max_bytes - 3 * wal_bytes
                deletion = f"DELETE FROM ends WHERE {oldest} AND (? OR time < ?)"
                removed = db.execute(deletion, (is_full, before)).rowcount > 0

    def recall(self, ended_steps: int) -> Past:
        latest = "SELECT key, record, timeline FROM ends WHERE {} ORDER BY number DESC LIMIT ?"
        with self._database.transaction() as db:
            running = self._entries(db.execute("SELECT key, record, timeline FROM running"))
            steps = self._entries(db.execute(latest.format("nth_step > 0"), [ended_steps]))
            is_unlogged = "number > (SELECT number FROM logged)"
            unlogged = self._entries(db.execute(latest.format(is_unlogged), [MOST_UNLOGGED]))
        return Past(running, _steps(steps[::-1]), [entry.record for entry in unlogged[::-1]])

    def ended_jobs(self, search: Search, most: int) -> tuple[list[Entry], int | None]:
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
                    AND (:user IS NULL OR :user IN (uid, user))
                    AND (:any OR (
                        CAST(job AS INTEGER) IN ({numbers})
                        OR CAST(array_id AS INTEGER) IN ({numbers})
                        OR CAST(array AS INTEGER) IN ({numbers})
                    ) AND is_named(job, array_id, array))
                ORDER BY number LIMIT {most + 1}
            ) ORDER BY number
        """
        with self._database.transaction() as db:
            db.create_function("is_named", 3, lambda *row: not ids.isdisjoint(job_names(*row)))
            values = search._asdict() | names | {"any": search.jobs is None}
            rows = db.execute(query, values).fetchall()
        after = rows[most - 1][0] if len(rows) > most else None
        return self._entries(row[1:] for row in rows[:most]), after

    def steps_of(self, job_key: str) -> Steps:
        query = """
            SELECT nth_step, key, record, timeline FROM ends
            WHERE job_key = ? AND nth_step > 0 ORDER BY nth_step DESC LIMIT ?
        """
        with self._database.transaction() as db:
            rows = db.execute(query, (job_key, MOST_STEPS)).fetchall()
        steps = _steps(self._entries(row[1:] for row in rows))
        return Steps(steps, left_out=rows[0][0] - len(steps) if rows else 0)

    def _end_again(self, db: sqlite3.Connection, stored: list[Any], entry: Entry) -> None:
        """A cgroup can outlast its end, and be found again."""
        for earlier in self._entries(stored):
            if (better := better_of(earlier, entry)) is not earlier:
                update = "UPDATE ends SET record = ?, timeline = ? WHERE key = ?"
                db.execute(update, (*_texts(better), key_of(entry.record)))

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
    timeline.add((*earlier.timeline, *later.timeline))
    return Entry(later.record, timeline.points)


def _add_end(db: sqlite3.Connection, entry: Entry, now: float) -> None:
    record, nth_step = entry.record, 0
    if isinstance(record, StepRecord):
        of_job = "FROM ends WHERE job_key = ? AND nth_step > 0"
        [(last,)] = db.execute(f"SELECT max(nth_step) {of_job}", [record.job_key]).fetchall()
        nth_step = (last or 0) + 1
        db.execute(
            f"DELETE {of_job} AND nth_step <= ? AND number <= (SELECT number FROM logged)",
            (record.job_key, nth_step - MOST_STEPS),
        )
    time = getattr(record, "end_time", None) or now
    ids = (record.job, *aliases_of(record), record.uid, record.user)
    db.execute(
        "INSERT INTO ends VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (key_of(record), record.job_key, nth_step, time, *ids, *_texts(entry)),
    )


def _point(figures: list[float | int | None]) -> Point:
    return msgspec.convert(dict(zip(Point.__struct_fields__, figures, strict=False)), Point)


def _texts(entry: Entry) -> tuple[str, str]:
    """The record and the timeline as JSON. A point without GPU time has only three figures."""
    points = [astuple(p)[: 3 if p.gpu_seconds is None else None] for p in entry.timeline]
    return json_line(entry.record).decode().rstrip(), json_line(points).decode().rstrip()


def _steps(entries: Iterable[Entry]) -> list[StepEnded]:
    return [entry.record for entry in entries if isinstance(entry.record, StepEnded)]
