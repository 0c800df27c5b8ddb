"""When agents have run on the history: its age by that, and the times in which none did."""

import sqlite3
from typing import NamedTuple

from agent.history.gaps import add_gap

MAX_UNTOLD_DOWNTIME_SECONDS = 900.0  # an idle agent notes only every ten minutes that it runs

_ALIVE_SECONDS = 60.0  # the least between two such notes


class Clocks(NamedTuple):
    time_of_day: float
    uptime: float
    boot_id: str | None = None


class Age:
    """The seconds for which agents have run on the history."""

    def __init__(self) -> None:
        self._at_boot: float | None = None

    def read(self, db: sqlite3.Connection, clocks: Clocks) -> float:
        """Now and then it also stores that, and so notes that an agent is running."""
        [(stored, uptime)] = db.execute("SELECT age, uptime FROM life").fetchall()
        if self._at_boot is None:
            [(noted,)] = db.execute("SELECT max(age) FROM ages").fetchall()
            self._at_boot = max(stored, noted or 0) - clocks.uptime
        age: float = self._at_boot + clocks.uptime
        if uptime is None or abs(clocks.uptime - uptime) >= _ALIVE_SECONDS:
            db.execute("UPDATE life SET alive = ?, uptime = ?, boot = ?, age = ?", (*clocks, age))
        return age


def last_alive(db: sqlite3.Connection) -> float:
    """The time of day at which an agent last noted that it was running; 0 if none has."""
    return float(db.execute("SELECT alive FROM life").fetchall()[0][0] or 0)


def note_downtime(db: sqlite3.Connection, clocks: Clocks) -> None:
    """For an agent that starts. Only this boot counts, since a node that is off runs no job."""
    [(boot_id, uptime)] = db.execute("SELECT boot, uptime FROM life").fetchall()
    if uptime is not None:
        seconds = clocks.uptime - (uptime if boot_id == clocks.boot_id else 0)
        if seconds > MAX_UNTOLD_DOWNTIME_SECONDS:
            add_gap(db, "down", clocks.time_of_day - seconds, clocks.time_of_day)
