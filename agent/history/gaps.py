"""The times of which the history may lack jobs, so that no sum over them passes for whole."""

import sqlite3

from agent.records import Gap, HistoryGapCause

_ADD = """
    INSERT INTO gaps VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (cause, uid, since) DO UPDATE
    SET until = max(until, excluded.until), user = coalesce(excluded.user, user)
"""
_FIND = """
    SELECT cause, since, max(until) FROM gaps
    WHERE uid = '' OR ((:owner IS NULL OR uid = :owner) AND (:user IS NULL OR :user IN (uid, user)))
    GROUP BY cause, since ORDER BY since
"""


def add_gap(
    db: sqlite3.Connection,
    cause: HistoryGapCause,
    since: float,
    until: float,
    uid: str | None = None,
    user: str | None = None,
) -> None:
    db.execute(_ADD, (cause, uid or "", user, since, until))


def gaps_of(db: sqlite3.Connection, owner: str | None, user: str | None) -> list[Gap]:
    """Those that may have had jobs of this uid and this user. None is any."""
    found = db.execute(_FIND, {"owner": owner, "user": user})
    gaps = [Gap(cause, since or None, until) for cause, since, until in found]
    [(began,)] = db.execute("SELECT began FROM life").fetchall()
    return [Gap("new", None, began), *gaps] if began else gaps


def merge_older(db: sqlite3.Connection, before: float) -> None:
    """Those that lie wholly in the time that is no longer kept become a part of that."""
    older = "FROM gaps WHERE until < ? AND cause != 'age'"
    [(until,)] = db.execute(f"SELECT max(until) {older}", [before]).fetchall()
    if until is not None:
        add_gap(db, "age", 0, until)
        db.execute(f"DELETE {older}", [before])
