"""Takes in runs: an agent's batch, and the lines of log files."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from agent.errors import message_of
from agent.hub.store import nodes
from agent.hub.store.database import Database, in_lists
from agent.hub.store.ingest import Arrival, arrival, store_runs
from agent.records import Batch, Gap, Receipt
from agent.runs.document import Document, pack, unpack
from agent.runs.figures import MAX_SILENCE_SECONDS

_RUNS_AT_ONCE = 500


class Imported(NamedTuple):
    runs: int
    with_news: int
    rejected: list[str]


def receive(database: Database, batch: Batch, secret_digest: str) -> Receipt:
    """Returns after the commit. A run that cannot be read becomes a gap, and blocks no other."""
    now, arrivals, rejected = time.time(), [], []
    for parcel in batch.parcels:
        try:
            arrivals.append(arrival(batch.node.host, unpack(parcel.packed), parcel.packed, now))
        except ValueError as error:
            detail = message_of(f"job {parcel.job}: {error}")
            rejected.append(Gap("rejected", parcel.since or None, parcel.until, detail=detail))
    with database.writing() as db:
        nodes.follow_rename(db, batch, (each.row["job_key"] for each in arrivals))
        store_runs(db, arrivals, batch.history)
        return nodes.take_batch(db, batch, rejected, now, secret_digest)


def import_runs(database: Database, found: Iterable[tuple[str | None, Document]]) -> Imported:
    count, with_news, rejected = 0, 0, list[str]()
    spans: dict[str, tuple[float, float]] = {}  # of each host's runs

    def arrivals() -> Iterator[Arrival]:
        for host, document in found:
            try:
                yield (new := _from_log(host, pack(document)))
                since, until = spans.get(new.row["host"], (math.inf, 0))
                spans[new.row["host"]] = min(since, new.row["began"]), max(until, new.row["ended"])
            except ValueError as error:
                rejected.append(f"left out job {document.job.job} on {host or 'a node'}: {error}")

    for some in in_lists(arrivals(), _RUNS_AT_ONCE):
        with database.writing() as db:
            count, with_news = count + len(some), with_news + store_runs(db, some)
    with database.writing() as db:
        nodes.note_import(db, spans)
    return Imported(count, with_news, rejected)


def _from_log(host: str | None, packed: bytes) -> Arrival:
    """A run with no end goes on only if its last line is recent. Raises `ValueError`."""
    if not host:
        raise ValueError("its lines name no host")
    document, now = unpack(packed), time.time()
    read_at = min(document.job.read_time or 0, now)
    return arrival(host, document, packed, read_at if read_at > now - MAX_SILENCE_SECONDS else None)
