"""Groups any number of items by a key, in a temporary file, so that memory does not grow."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import TypeVar

import msgspec

from agent.errors import AgentError

T = TypeVar("T")


def grouped(items: Iterable[T], kind: type[T], key: Callable[[T], str]) -> Iterator[Iterator[T]]:
    """Every item is taken before the first group is given."""
    encode, decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(kind).decode
    try:
        with closing(sqlite3.connect("")) as db:
            db.execute("CREATE TABLE items (key, item)")
            rows = ((key(item), encode(item)) for item in items)
            db.executemany("INSERT INTO items VALUES (?, ?)", rows)
            for _, group in groupby(db.execute("SELECT * FROM items ORDER BY key"), itemgetter(0)):
                yield (decode(item) for _, item in group)
    except sqlite3.OperationalError as error:
        raise AgentError(f"cannot use a temporary file: {error}; set TMPDIR") from None
