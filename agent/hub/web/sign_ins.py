"""The links that sign a person in, and the sessions that come of them."""

import hmac
import secrets
import time
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, select

from agent.hub.state import State
from agent.hub.store.database import Database
from agent.hub.store.tables import sign_ins

LINK_SECONDS = 120
SESSION_SECONDS = 12 * 3600
MAX_OF_A_PERSON = 20  # of each of the two; the oldest gives way


class Person(NamedTuple):
    uid: str
    sees_all: bool = False  # whatever the hub's settings say


class SignIns:
    """They are in the store, so that they hold across restarts and hubs. Each method can block."""

    def __init__(self, database: Database, state: State) -> None:
        self._database, self._state = database, state

    def new_link(self, person: Person) -> str:
        """Returns its token."""
        with self._database.writing() as db:
            return self._add(db, person, is_link=True)

    def person_of(self, token: str, *, is_link: bool) -> Person | None:
        found = select(sign_ins.c.uid, sign_ins.c.sees_all).where(self._is_valid(token, is_link))
        with self._database.reading() as db:
            return next((Person(*row) for row in db.execute(found).all()), None)

    def use_link(self, token: str) -> str | None:
        """Returns the token of a new session. A stranger's guess does not even start a write."""
        if person := self.person_of(token, is_link=True):
            with self._database.writing() as db:
                if db.execute(sign_ins.delete().where(self._is_valid(token, True))).rowcount:
                    return self._add(db, person, is_link=False)
        return None

    def end_session(self, token: str) -> None:
        if self.person_of(token, is_link=False):
            with self._database.writing() as db:
                db.execute(sign_ins.delete().filter_by(digest=self._digest(token)))

    def _add(self, db: Connection, person: Person, *, is_link: bool) -> str:
        token, now = secrets.token_urlsafe(24), time.time()
        own = select(sign_ins.c.digest).filter_by(uid=person.uid, is_link=is_link)
        excess = own.order_by(sign_ins.c.expires_at.desc()).offset(MAX_OF_A_PERSON - 1)
        db.execute(sign_ins.delete().where(sign_ins.c.digest.in_(excess)))
        db.execute(sign_ins.delete().where(sign_ins.c.expires_at <= now))
        expires_at = now + (LINK_SECONDS if is_link else SESSION_SECONDS)
        row = {"digest": self._digest(token), "is_link": is_link, "expires_at": expires_at}
        db.execute(sign_ins.insert(), row | person._asdict())
        return token

    def _is_valid(self, token: str, is_link: bool) -> ColumnElement[bool]:
        return and_(
            sign_ins.c.digest == self._digest(token),
            sign_ins.c.is_link == is_link,
            sign_ins.c.expires_at > time.time(),
        )

    def _digest(self, token: str) -> str:
        """A login secret can make links, so any change of those secrets signs everyone out."""
        key = " ".join(self._state.secrets("login")).encode()
        return hmac.digest(key, token.encode(errors="replace"), "sha256").hex()
