"""The one filter: a `View` has only the jobs that its person may see."""

from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    and_,
    func,
    or_,
    select,
    true,
)

from agent.formats.words import UNKNOWN
from agent.hub.rights import Rights
from agent.hub.store.database import AnySelect
from agent.hub.store.tables import runs, users
from agent.runs.usage import Selection

_BEHIND = "the hub is still adding up jobs that have just come"


def unindexed(uid: ColumnElement[str]) -> ColumnElement[str]:
    """SQLite would otherwise look for one job among all the runs of its owner."""
    return uid.concat("")


class View:
    def __init__(
        self, db: Connection, rights: Rights, now: float, *, is_behind: bool = False
    ) -> None:
        self.db, self.rights, self.now, self._is_behind = db, rights, now, is_behind
        self.unreadable: str | None = None  # names a record that had to be left out

    @property
    def problem(self) -> str | None:
        """Why the answer may lack something."""
        return _BEHIND if self._is_behind else self.unreadable

    def select(self, table: FromClause, *columns: Any) -> AnySelect:
        """From a table of runs, of sums or of sacct's entries; with no `columns`, all of them."""
        found: AnySelect = select(*columns or [table]).select_from(table)
        if self.rights.sees_all:
            return found
        is_own = unindexed(table.c.uid) == self.rights.uid
        if accounts := self.rights.accounts:
            return found.where(is_own | func.lower(table.c.account).in_(accounts))
        return found.where(is_own)

    def by_owner(self, table: FromClause = runs) -> ColumnElement[bool]:
        """Adds nothing to the filter, but lets a search of all runs use the index of owners."""
        is_only_own = not (self.rights.sees_all or self.rights.accounts)
        return table.c.uid == self.rights.uid if is_only_own else true()

    def is_selected(self, table: FromClause, selection: Selection) -> ColumnElement[bool]:
        """As `Selection.has`. A user's name is known even for a run whose own record lacks it."""
        conditions: list[ColumnElement[bool]] = []
        for group, wanted in selection._asdict().items():
            if wanted == UNKNOWN:
                lacking = (table.c.user, table.c.uid) if group == "user" else [table.c[group]]
                conditions += [column.is_(None) for column in lacking]
            elif wanted is not None and group == "user":
                conditions.append(self._is_of_user(table, wanted))
            elif wanted is not None:
                conditions.append(table.c[group] == wanted)
        return and_(true(), *conditions)

    def _is_of_user(self, table: FromClause, user: str) -> ColumnElement[bool]:
        known = self.db.execute(select(users).where(users.c.name == user))
        nameless = (
            and_(
                table.c.user.is_(None),
                table.c.uid == each.uid,
                func.coalesce(table.c.cluster, "") == each.cluster,
            )
            for each in known
        )
        return or_(table.c.user == user, table.c.uid == user, *nameless)
