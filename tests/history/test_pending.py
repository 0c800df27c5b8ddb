import pytest

from agent.history import pending
from agent.history.pending import EVERY_SAMPLE_SECONDS, PendingWrites
from agent.history.store import MAX_SAMPLE_AGE_SECONDS
from agent.records import GpuUse
from tests.support.nodes import GIB
from tests.support.records import START, record


@pytest.fixture
def backlog():
    return PendingWrites()


@pytest.fixture
def is_stored(backlog):
    """Adds an idle job's or step's record, as of `now` seconds into its life."""

    def is_stored(event, now, **changes):
        backlog.add(record(event, seconds=now, **{"cpu_seconds": 1} | changes), now)
        backlog.remove(waiting := backlog.oldest(9))
        return bool(waiting)

    return is_stored


def test_an_old_jobs_sample_is_stored_only_now_and_then_or_if_it_has_a_new_peak(is_stored):
    old = EVERY_SAMPLE_SECONDS
    assert [is_stored("job_sample", now) for now in (0, old - 1, old + 30)] == [True, True, False]
    assert is_stored("job_sample", old + 60, mem_needed_peak_bytes=13 * GIB)
    assert not is_stored("job_sample", old + 90, mem_needed_peak_bytes=13 * GIB)
    assert is_stored(
        "job_sample", old + 60 + MAX_SAMPLE_AGE_SECONDS, mem_needed_peak_bytes=13 * GIB
    )


@pytest.mark.parametrize("first", ["step_started", "step_sample"])
def test_an_idle_steps_sample_is_stored_only_now_and_then_from_the_start(is_stored, first):
    assert is_stored(first, 0)
    times = (30, 60, MAX_SAMPLE_AGE_SECONDS, MAX_SAMPLE_AGE_SECONDS + 30)
    assert [is_stored("step_sample", now) for now in times] == [False, False, True, False]
    assert is_stored("step_ended", MAX_SAMPLE_AGE_SECONDS + 31)


@pytest.mark.parametrize(
    "change",
    [
        {"cpu_seconds": 2},
        {"mem_used_bytes": GIB},
        {"gpu_use": [GpuUse(busy_percent=50.0)]},
        {"oom_kills": 1},
        {"user": "bob"},
        {"mem_allocated_bytes": GIB},
        {"array_id": "4_1"},
        {"gpus": 1},
        {"gpu_ids": ["0"]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_young_steps_sample_is_stored_if_its_use_or_what_is_known_of_it_changes(
    is_stored, change
):
    is_stored("step_started", 0)
    assert [is_stored("step_sample", now, **change) for now in (30, 60)] == [True, False]


def test_an_idle_steps_sample_is_stored_once_its_jobs_id_is_learned(is_stored):
    is_stored("step_started", 0, job="sEKNKTV3WPV500", job_key="one")
    assert is_stored("step_sample", 30, job="7", job_key="one")


def test_an_idle_steps_last_sample_is_stored_when_the_agent_stops(backlog, is_stored):
    is_stored("step_started", 0)
    assert not is_stored("step_sample", 30)
    backlog.add_all_running()
    assert [entry.record.read_time for entry in backlog.oldest(9).values()] == [START + 30]


def test_while_nothing_can_be_stored_the_oldest_ends_give_way_and_are_counted(backlog, monkeypatch):
    monkeypatch.setattr(pending, "MAX_WAITING", 2)
    for job in range(5):
        backlog.add(record(job=job), 0)
    assert [entry.record.job for entry in backlog.oldest(9).values()] == ["3", "4"]
    assert backlog.lost == 3
