"""Takes in runs: an agent's batch, and the lines of log files."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from agent.errors import message_of
from agent.hub.store import nodes
from agent.hub.store.database import Database, in_lists
from agent.hub.store.ingest import Arrival, arrival, store_runs
from agent.records import Batch, Gap, Receipt
from agent.runs.document import Document, pack, unpack

_RUNS_AT_ONCE = 500


class Imported(NamedTuple):
    runs: int
    with_news: int
    rejected: list[str]


def receive(database: Database, batch: Batch, *, has_old_secret: bool = False) -> Receipt:
    """Returns after the commit. A run that cannot be read becomes a gap, and blocks no other."""
    now, arrivals, rejected = time.time(), [], []
    for parcel in batch.parcels:
        try:
            arrivals.append(arrival(batch.node.host, unpack(parcel.packed), parcel.packed, now))
        except ValueError as error:
            detail = message_of(f"job {parcel.job}: {error}")
            rejected.append(Gap("rejected", parcel.since or None, parcel.until, detail=detail))
    with database.writing() as db:
        store_runs(db, arrivals)
        return nodes.take_batch(db, batch, rejected, now, has_old_secret=has_old_secret)


def import_runs(database: Database, found: Iterable[tuple[str | None, Document]]) -> Imported:
    count, with_news, rejected = 0, 0, list[str]()

    def arrivals() -> Iterator[Arrival]:
        for host, document in found:
            try:
                if not host:
                    raise ValueError("its lines name no host")
                read_at = min(document.job.read_time or 1, time.time())
                yield arrival(host, document, pack(document), read_at)
            except ValueError as error:
                rejected.append(f"left out job {document.job.job} on {host or 'a node'}: {error}")

    for some in in_lists(arrivals(), _RUNS_AT_ONCE):
        with database.writing() as db:
            count, with_news = count + len(some), with_news + store_runs(db, some)
    return Imported(count, with_news, rejected)
