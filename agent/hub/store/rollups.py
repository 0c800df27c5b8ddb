"""The sums of the jobs that ended on each day, and in each block of 32 days."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Integer,
    Table,
    func,
    literal_column,
    select,
    true,
)

from agent.hub.store.database import AnyRow, AnySelect, upsert
from agent.hub.store.tables import (
    BLOCK,
    COUNTS,
    DAY,
    GROUPS,
    IS_APART,
    block_sums,
    day_sums,
    job_sums,
    stale_sums,
)
from agent.runs.usage import Sums

FIGURES = (*COUNTS, *Sums.HOURS)


class Level(NamedTuple):
    table: Table
    step: int  # in seconds
    is_summed: ColumnElement[bool]  # which of its rows have figures


# Each is made from the one before.
LEVELS = (
    Level(job_sums, 1, ~IS_APART),
    Level(day_sums, DAY, true()),
    Level(block_sums, BLOCK, true()),
)


def mark_stale(db: Connection, ends: Iterable[int]) -> None:
    found = {(level.step, ended - ended % level.step) for ended in ends for level in LEVELS[1:]}
    upsert(db, stale_sums, [{"step": step, "ended": ended} for step, ended in found])


def first_stale(db: Connection) -> dict[int, int]:
    """By each level's step, from when on its sums cannot be used."""
    earliest = select(stale_sums.c.step, func.min(stale_sums.c.ended)).group_by(stale_sums.c.step)
    return dict(db.execute(earliest).all())


def next_stale(now: float) -> AnySelect:
    """Selects the next stale day or block that is over. A block comes after its days."""
    until = stale_sums.c.ended + stale_sums.c.step
    return select(stale_sums).where(until <= now).order_by(until, stale_sums.c.step).limit(1)


def sum_again(db: Connection, stale: Sequence[AnyRow]) -> None:
    step, start = stale[0]
    place = [level.step for level in LEVELS].index(step)
    (source, _, is_summed), target = LEVELS[place - 1], LEVELS[place].table
    size = literal_column(str(step), Integer)  # PostgreSQL cannot group by a parameter
    keys = [source.c[edge] // size * size for edge in ("began", "ended")]
    keys += [source.c[group] for group in GROUPS]
    sums = (
        select(*keys, *(func.sum(source.c[figure]) for figure in FIGURES))
        .where(is_summed, source.c.ended >= start, source.c.ended < start + step)
        .group_by(*keys)
    )
    db.execute(target.delete().filter_by(ended=start))
    db.execute(target.insert().from_select(["began", "ended", *GROUPS, *FIGURES], sums))
    db.execute(stale_sums.delete().filter_by(step=step, ended=start))
