"""Users' names, from a directory service that may hang."""

import asyncio
import pwd
import time
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from agent.errors import SourceError, printable
from agent.node.root import Root
from agent.runtime.threads import ThreadPool

K = TypeVar("K")
V = TypeVar("V")

_KEEP_ANSWER = 3600.0
_KEEP_NO_ANSWER = 60.0
_QUICK = 1.0  # a directory that takes longer than this is not waited for


class Lookup(Generic[K, V]):
    """A cache that fills itself in the background. A late answer is None for now."""

    def __init__(self, fetch: Callable[[K], V | None]) -> None:
        self._fetch = fetch
        self._pool = ThreadPool(threads=2)
        self._answers: dict[K, V] = {}
        self._expiry: dict[K, float] = {}
        self._asking: dict[K, tuple[float, asyncio.Task[None]]] = {}

    def get(self, key: K) -> V | None:
        now = time.monotonic()
        if key not in self._asking and self._expiry.get(key, now) <= now:
            self._asking[key] = (now, asyncio.create_task(self._ask(key)))
        return self._answers.get(key)

    def expects(self, key: K) -> bool:
        """Whether a first answer is on its way, and worth a moment's wait."""
        return (
            self.get(key) is None
            and key not in self._expiry
            and time.monotonic() - self._asking[key][0] < _QUICK
        )

    async def _ask(self, key: K) -> None:
        try:
            answer = await self._pool.call(partial(self._fetch, key))
        finally:
            del self._asking[key]
        if answer is not None:  # an outage does not take away a name that was known
            self._answers[key] = answer
        self._expiry[key] = time.monotonic() + (_KEEP_NO_ANSWER if answer is None else _KEEP_ANSWER)


def user_name(root: Root, uid: int) -> str | None:
    """The name of a user of the node. Any root but ``/`` has only its own `etc/passwd`."""
    try:
        if root.is_real:
            return printable(pwd.getpwuid(uid).pw_name)
        return root.read("etc/passwd", _parse_passwd)[str(uid)]
    except (KeyError, OSError, SourceError):
        return None


def _parse_passwd(text: str) -> dict[str, str]:
    rows = (line.strip().split(":") for line in reversed(text.split("\n")))
    return {row[2]: printable(row[0][:255]) for row in rows if len(row) > 2}
