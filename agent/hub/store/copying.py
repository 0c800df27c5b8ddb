"""Copies the whole store into an empty database of either kind."""

from sqlalchemy import Connection, func, select

from agent.hub.store.database import Database
from agent.hub.store.tables import accounted, metadata, nodes, runs, sign_ins, store

_ROWS_AT_ONCE = 1000


def is_empty(db: Connection) -> bool:
    return not any(db.execute(select(table).limit(1)).first() for table in (runs, nodes, accounted))


def copy(source: Database, target: Connection) -> int:
    """Returns the number of runs. The copy is of one moment, and signs no one in."""
    target.execute(store.delete())
    with source.reading() as old:
        for table in (each for each in metadata.sorted_tables if each is not sign_ins):
            rows = old.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE))
            for some in rows.mappings().partitions():
                target.execute(table.insert(), [dict(row) for row in some])
    return target.scalar(select(func.count()).select_from(runs)) or 0
