"""What the history holds back for a hub, and what it says that the hub will never get."""

from contextlib import closing
from functools import partial

import pytest

from agent.history.life import Clocks
from agent.history.outgoing import acknowledge, next_batch
from agent.history.store import Entry, Search, Store
from agent.records import Position, Receipt
from agent.runs.document import unpack
from tests.support.nodes import MIB
from tests.support.records import HOUR, START, record


@pytest.fixture
def store():
    with closing(Store(None)) as store:
        yield store


def add(store, *records):
    store.write(map(Entry, records), None, START)


def send(store):
    """The documents of the next batch, which the hub confirms."""
    batch = next_batch(store)
    acknowledge(store, batch.up_to, Receipt(position=batch.up_to))
    return [unpack(parcel.packed) for parcel in batch.parcels.values()]


def kept(store):
    return [int(entry.record.job) for entry in store.ended_jobs(Search(), 10_000)[0]]


def prune(store, uptime, max_bytes=100 * MIB):
    store.prune(Clocks(START + uptime, uptime), HOUR, max_bytes, has_hub=True)


def test_a_job_is_sent_again_for_a_better_end_and_for_a_step_that_ends_after_it(store):
    add(store, record(complete=False))
    assert (len(send(store)), send(store)) == (1, [])
    add(store, record())
    assert [document.job.complete for document in send(store)] == [True]
    add(store, record("step_ended"))
    assert [len(document.steps) for document in send(store)] == [1]
    add(store, record(job=8))
    assert kept(store) == [7, 8]


def test_an_unsent_job_outlives_keep_with_the_steps_that_the_cursor_has_passed(store):
    add(store, record(job=6), record("step_ended"))
    send(store)
    add(store, record())
    prune(store, 0), prune(store, 2 * HOUR)
    assert kept(store) == [7]
    assert [len(document.steps) for document in send(store)] == [1]
    prune(store, 3 * HOUR)
    assert (kept(store), next_batch(store).gaps) == ([], [])


def test_for_room_what_was_sent_goes_first_and_the_loss_of_the_rest_is_one_gap(store):
    large = partial(record, name="n" * 1100)  # so that two fill a page
    add(store, *(large(job=job, uid="1002") for job in range(90)))
    send(store)
    add(store, *(large(job=job, start=START + job) for job in range(100, 250)))
    prune(store, 0, 2 * MIB // 3)
    assert (set(kept(store)) >= set(range(100, 250)), len(kept(store)) < 240) == (True, True)
    assert next_batch(store).gaps == []
    add(store, *(large(job=job, start=START + job) for job in range(250, 900)))
    prune(store, 0, MIB + MIB // 2)
    (gap,) = next_batch(store).gaps
    assert (gap.cause, gap.since, gap.until) == (
        "unsent",
        START + 100,
        START + kept(store)[0] - 1 + HOUR,
    )


@pytest.mark.parametrize(
    ("hubs", "resumes_at"),
    [
        (Position(1, f"n1-1-{START}"), 1),
        (Position(1, "of a file that was set back"), 0),
        (Position(99, "never here"), 0),
        (Position(), 0),
    ],
)
def test_the_cursor_goes_back_to_what_the_hub_surely_has(store, hubs, resumes_at):
    add(store, *(record(job=job) for job in (1, 2, 3)))
    send(store)
    assert (
        acknowledge(store, next_batch(store).up_to, Receipt(position=hubs)).after.number
        == resumes_at
    )
