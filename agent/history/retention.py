"""Chooses the ends that the history removes, for their age and for room.

Each function removes one batch, and returns whether there was any to remove.
"""

import sqlite3
from collections.abc import Sequence

from agent.history import uploads
from agent.history.gaps import add_gap
from agent.records import HistoryGapCause

MIN_SHARE_OF_STEPS = 0.1  # of the ends; with more than that, no job is removed for room

_BATCH = 64
_ALL = 2**62
_AGES_KEPT = 1000  # so an end is removed within a thousandth of `keep` of when it is due

_OWNERS = """
    SELECT nth_step > 0, uid, count(*) FROM ends INDEXED BY owners WHERE number <= ?
    GROUP BY nth_step > 0, uid ORDER BY count(*) DESC
"""
_OLDEST_OF_OWNER = f"""
    SELECT number FROM ends INDEXED BY owners WHERE (nth_step > 0) = ? AND uid IS ? AND number <= ?
    ORDER BY number LIMIT {_BATCH}
"""
_OLDER = f"""
    SELECT number FROM ends
    WHERE number <= min(:sent, (SELECT max(last_number) FROM ages WHERE age <= :age))
        AND job_key NOT IN (SELECT job_key FROM ends WHERE number > :sent)
    LIMIT {_BATCH}
"""
_COUNT_STEPS = """
    INSERT INTO step_counts VALUES (?, ?)
    ON CONFLICT (job_key) DO UPDATE SET count = max(count, excluded.count)
"""


def note_age(db: sqlite3.Connection, age: float, keep: float) -> None:
    """An end's age goes by the history's own clock, which no step of the time of day can move."""
    [(last,)] = db.execute("SELECT max(age) FROM ages").fetchall()
    if last is None or age - last >= keep / _AGES_KEPT:
        db.execute("INSERT INTO ages SELECT ?, coalesce(max(number), 0) FROM ends", [age])
        db.execute(
            "DELETE FROM ages WHERE age < (SELECT max(age) FROM ages WHERE age <= ?)", [age - keep]
        )


def remove_older(db: sqlite3.Connection, age: float, *, has_hub: bool) -> bool:
    """Those that were stored by the time that the history was `age` seconds old, and are sent."""
    rows = db.execute(_OLDER, {"age": age, "sent": _last_sent(db, has_hub)}).fetchall()
    return _remove(db, rows, "age", has_hub)


def make_room(db: sqlite3.Connection, *, has_hub: bool) -> bool:
    """What the hub has goes first, and steps before jobs: the oldest of the user with the most."""
    for last in (_last_sent(db, has_hub), _ALL):
        owners = db.execute(_OWNERS, [last]).fetchall()
        steps, ends = (sum(n for is_step, _, n in owners if is_step >= least) for least in (1, 0))
        for is_step, uid, _ in owners:
            if is_step == (steps > MIN_SHARE_OF_STEPS * ends):
                rows = db.execute(_OLDEST_OF_OWNER, (is_step, uid, last)).fetchall()
                return _remove(db, rows, "size", has_hub)
    return False


def _last_sent(db: sqlite3.Connection, has_hub: bool) -> int:
    return uploads.progress(db).sent.number if has_hub else _ALL


def _remove(
    db: sqlite3.Connection, rows: Sequence[tuple[int]], cause: HistoryGapCause, has_hub: bool
) -> bool:
    for row in rows:
        columns = "SELECT job_key, nth_step, time, record, uid, user FROM ends WHERE number = ?"
        for job_key, nth_step, time, record, *owner in db.execute(columns, row).fetchall():
            db.execute("DELETE FROM ends WHERE number = ?", row)
            if not nth_step:
                add_gap(db, cause, 0, time, *(owner if cause == "size" else ()))
                if has_hub:
                    uploads.note_removal(db, *row, record, time)
                db.execute("DELETE FROM ends WHERE job_key = ? AND nth_step > 0", [job_key])
                db.execute("DELETE FROM step_counts WHERE job_key = ?", [job_key])
            elif _has_job(db, job_key):
                db.execute(_COUNT_STEPS, (job_key, nth_step))
    return bool(rows)


def _has_job(db: sqlite3.Connection, key: str) -> bool:
    query = "SELECT 1 FROM ends WHERE key = :key UNION ALL SELECT 1 FROM running WHERE key = :key"
    return bool(db.execute(query, {"key": key}).fetchall())
