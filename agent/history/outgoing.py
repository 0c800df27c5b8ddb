"""Packs the runs that are next to go to the hub."""

import sqlite3
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from agent.formats.units import KIB
from agent.history import uploads
from agent.history.store import Store
from agent.records import Gap, JobRecord, Parcel, Position, Receipt
from agent.runs.document import Document, pack
from agent.runs.job_line import line_of

# A batch ends with the run that reaches one of these.
MAX_RUNS = 100
MAX_STEPS = 2000
MAX_BYTES = 256 * KIB


@dataclass
class Outgoing:
    history: str
    after: Position
    up_to: Position
    parcels: dict[str, Parcel] = field(default_factory=dict)  # by `job_key`
    gaps: list[Gap] = field(default_factory=list)
    complete_from: float | None = None
    unsent: int = 0  # the ends of jobs and steps that the hub lacks, with these
    has_more_ends: bool = False
    _steps: int = 0

    @property
    def is_full(self) -> bool:
        size = sum(len(parcel.packed) for parcel in self.parcels.values())
        return len(self.parcels) >= MAX_RUNS or self._steps >= MAX_STEPS or size >= MAX_BYTES

    def add(self, document: Document) -> None:
        job, (since, until) = document.job, line_of(document.job).span
        self.parcels[job.job_key] = Parcel(job.job, max(0.0, since), until, pack(document))
        self._steps += len(document.steps)


def next_batch(store: Store, running: Iterable[Document] = ()) -> Outgoing:
    """The ends that the hub lacks, and then as many of these as fit."""
    with store.transaction() as db:
        batch, unsent = _state(db), list(uploads.unsent_ends(db))
    for position, job_key in unsent:
        if batch.is_full:
            break
        if job_key:
            _add_end(store, batch, job_key)
        batch.up_to = position
    with store.transaction() as db:
        batch.has_more_ends = uploads.count_unsent(db, batch.up_to.number) > 0
        batch.gaps = uploads.gaps(db)
    for document in running:
        if not (batch.is_full or document.job.job_key in batch.parcels):
            batch.add(_with_ended_steps(store, document))
    return batch


def acknowledge(store: Store, up_to: Position, receipt: Receipt) -> Outgoing:
    """Takes the hub's receipt for a batch. What it returns has no runs."""
    with store.transaction() as db:
        uploads.move_cursor(db, up_to, receipt, time.time())
        return _state(db)


def _state(db: sqlite3.Connection) -> Outgoing:
    history, sent, _ = uploads.progress(db)
    return Outgoing(
        history,
        after=sent,
        up_to=sent,
        gaps=uploads.gaps(db),
        complete_from=uploads.complete_from(db),
        unsent=uploads.count_unsent(db, sent.number),
    )


def _add_end(store: Store, batch: Outgoing, job_key: str) -> None:
    if (end := store.end_of(job_key)) and isinstance(end.record, JobRecord):
        batch.add(_with_ended_steps(store, Document(job=end.record, timeline=end.timeline)))
    else:
        with store.transaction() as db:
            uploads.note_damage(db, job_key)


def _with_ended_steps(store: Store, run: Document) -> Document:
    ended, left_out = store.steps_of(run.job.job_key)
    steps = {step.step_key: step for step in (*run.steps, *ended)}
    return replace(run, steps=tuple(steps.values()), steps_left_out=left_out)
