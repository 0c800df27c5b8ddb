"""Sorts and groups any number of items in a temporary file, so that memory does not grow."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from typing import TypeVar

import msgspec

from agent.errors import AgentError

T = TypeVar("T")


def grouped(items: Iterable[T], kind: type[T], key: Callable[[T], str]) -> Iterator[Iterator[T]]:
    """The items of each key. Every item is taken before the first group is given."""
    in_order = sorted_on_disk(((key(item), item) for item in items), kind)
    return (group for _, group in groupby(in_order, key))


def sorted_on_disk(keyed: Iterable[tuple[str | float, T]], kind: type[T]) -> Iterator[T]:
    """The items in the order of their keys; those with equal keys stay in their order."""
    encode, decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(kind).decode
    try:
        with closing(sqlite3.connect("")) as db:
            db.execute("CREATE TABLE items (key, item)")
            rows = ((key, encode(item)) for key, item in keyed)
            db.executemany("INSERT INTO items VALUES (?, ?)", rows)
            for (item,) in db.execute("SELECT item FROM items ORDER BY key, rowid"):
                yield decode(item)
    except sqlite3.OperationalError as error:
        raise AgentError(f"cannot use a temporary file: {error}; set TMPDIR") from None
