"""How far the hub has got in the history, and what it will never get."""

import re
import sqlite3
import time
from collections.abc import Iterator
from typing import NamedTuple

from agent.records import Gap, Position, Receipt

MAX_GAPS = 100
KEEP_GAPS_SECONDS = 30 * 86400

_ROWS_AT_ONCE = 5000
# A step that ended after its job has to be sent with the job once more.
_UNSENT = f"""
    SELECT own.number, own.key, job.key FROM ends own
    LEFT JOIN ends job ON job.key = own.job_key AND job.number <= own.number
    WHERE own.number > ? ORDER BY own.number LIMIT {_ROWS_AT_ONCE}
"""
_ADD_GAP = """
    INSERT INTO hub_gaps VALUES (?, ?, ?, ?)
    ON CONFLICT (cause, since) DO UPDATE
    SET until = max(until, excluded.until), found = excluded.found
"""
_GAPS = f"""
    SELECT cause, since, until FROM hub_gaps
    UNION ALL SELECT cause, since, until FROM gaps WHERE cause IN ('outage', 'down')
    ORDER BY until DESC LIMIT {MAX_GAPS}
"""


class Progress(NamedTuple):
    history: str
    sent: Position
    sent_at: float  # 0 if no hub has answered yet


def progress(db: sqlite3.Connection) -> Progress:
    [(history, number, key, at)] = db.execute("SELECT id, number, key, time FROM sent").fetchall()
    return Progress(history, Position(number, key), at)


def unsent_ends(db: sqlite3.Connection) -> Iterator[tuple[Position, str | None]]:
    """The next ends, each with the key of the job that is to be sent for it, if any."""
    for number, key, job_key in db.execute(_UNSENT, [progress(db).sent.number]).fetchall():
        yield Position(number, key), job_key


def count_unsent(db: sqlite3.Connection, after: int) -> int:
    """The ends of jobs and steps."""
    return int(db.execute("SELECT count(*) FROM ends WHERE number > ?", [after]).fetchall()[0][0])


def move_cursor(db: sqlite3.Connection, up_to: Position, receipt: Receipt, now: float) -> None:
    """It moves back if the hub has less than it had, as after a restore."""
    # The batch had the gaps, so the hub has those that go.
    db.execute("DELETE FROM hub_gaps WHERE found < ?", [now - KEEP_GAPS_SECONDS])
    hubs = position = receipt.position
    if hubs != up_to:
        keys = db.execute("SELECT key FROM ends WHERE number = ?", [hubs.number]).fetchall()
        is_ours = keys == [(hubs.key,)] if keys else hubs.number < progress(db).sent.number
        position = Position() if not is_ours else up_to if up_to.number < hubs.number else hubs
        [(number, until)] = db.execute("SELECT removed_number, removed_time FROM sent").fetchall()
        if number > hubs.number:
            add_gap(db, Gap("unsent", receipt.moved_at and min(receipt.moved_at, until), until))
    db.execute(
        "UPDATE sent SET number = ?, key = ?, time = ?", (position.number, position.key, now)
    )
    for gap in receipt.gaps:
        add_gap(db, gap)


def note_removal(db: sqlite3.Connection, number: int, record: str, until: float) -> None:
    """A job's end is removed, and a hub may yet want it. One gap covers all of an outage."""
    db.execute(
        "UPDATE sent SET removed_number = max(removed_number, ?), "
        "removed_time = max(removed_time, ?)",
        (number, until),
    )
    if number > (now := progress(db)).sent.number:
        since = _start_of(record, until)
        recent = "FROM hub_gaps WHERE cause = 'unsent' AND since > 0 AND until >= ?"
        at = [min(since, now.sent_at)]
        [(first, last)] = db.execute(f"SELECT min(since), max(until) {recent}", at).fetchall()
        db.execute(f"DELETE {recent}", at)
        add_gap(db, Gap("unsent", min(since, first or since), max(until, last or until)))


def note_damage(db: sqlite3.Connection, key: str) -> None:
    """A job's end cannot be read."""
    for record, end in db.execute("SELECT record, time FROM ends WHERE key = ?", [key]).fetchall():
        add_gap(db, Gap("unsent", _start_of(record, end), end))


def _start_of(record: str, end: float) -> float:
    """When the job of a stored record began, even if the record is damaged."""
    found = re.search(r'"start_time":([0-9]{1,11})', str(record))
    return min(end, float(found[1])) if found else end


def add_gap(db: sqlite3.Connection, gap: Gap) -> None:
    db.execute(_ADD_GAP, (gap.cause, gap.since or 0, gap.until, time.time()))


def gaps(db: sqlite3.Connection) -> list[Gap]:
    """The latest times of which the hub lacks this node's jobs."""
    rows = db.execute(_GAPS)  # by a clock that was never set, one can begin before 1970
    return [Gap(cause, since if since > 0 else None, until) for cause, since, until in rows]


def complete_from(db: sqlite3.Connection) -> float | None:
    """Up to when jobs are gone from the history. It matters to a hub that the node is new to."""
    query = "SELECT max(until) FROM gaps WHERE cause IN ('age', 'size', 'replaced')"
    until: float | None = db.execute(query).fetchall()[0][0]
    return until
