import os
import sqlite3
import stat
from contextlib import closing

import pytest
from msgspec.structs import astuple

from agent.errors import SourceError
from agent.history import store as store_module
from agent.history.life import Clocks
from agent.history.store import Entry, Search, Store
from agent.records import Point
from tests.support.nodes import GIB, MIB
from tests.support.records import HOUR, START, record

CLOCKS = Clocks(START, uptime=0)
DAY = 24 * HOUR


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history.db"


@pytest.fixture
def store(path):
    with closing(Store(str(path))) as store:
        yield store


def write(store, *records, logged=None):
    return store.write(map(Entry, records), logged, START)


def jobs_in(store, limit=1000, **search):
    return [entry.record.job for entry in store.ended_jobs(Search(**search), limit)[0]]


def gaps_in(store, **search):
    return [astuple(gap)[:3] for gap in store.gaps(Search(**search)) if gap.cause != "new"]


def sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


def test_it_gives_back_what_ran_what_ended_and_what_was_not_logged(store):
    running = Entry(record("job_sample", 1), (Point(START, 1.5, None),))
    store.write([running], None, START)
    logged = write(store, record("step_started", 2), record("step_ended", 2))
    write(store, record("job_ended", 2), logged=logged)
    store.close()
    assert store.recall(CLOCKS)[:2] == ([running], [record("job_ended", 2)])
    assert store.latest_steps(10) == [record("step_ended", 2)]


def test_the_first_end_stands_when_a_cgroup_is_found_again(store):
    write(store, record(), record("job_started"), record(cpu_seconds=0))
    assert [entry.record for entry in store.ended_jobs(Search(), 9)[0]] == [record()]
    assert store.recall(CLOCKS).running == []


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        ({"jobs": {"4"}}, ["5", "4"]),
        ({"jobs": {"4_1", "9"}}, ["5", "9"]),
        ({"jobs": {"4_%", "' OR 1 --"}}, []),
        ({"jobs": {"9", ""}}, ["9"]),
        ({"jobs": {""}}, []),
        ({"user": "bob"}, ["9"]),
        ({"user": "1001"}, ["5", "4"]),
        ({"owner": "1002", "user": "alice"}, []),
        ({"since": START + 2 * HOUR}, ["9"]),
    ],
)
def test_jobs_are_found_by_id_array_user_and_time(store, search, expected):
    bobs = record(job=9, uid="1002", user="bob", seconds=3 * HOUR)
    write(store, record(job=5, array_id="4_1"), record(job=4, array_id="4_2"), bobs)
    write(store, record("step_ended", 9))
    assert jobs_in(store, **search) == expected


def test_pages_hold_each_job_once(store):
    write(store, *(record(job=job) for job in range(6)))
    first, after = store.ended_jobs(Search(), 3)
    second, no_more = store.ended_jobs(Search(after=after), 3)
    assert ([int(entry.record.job) for entry in first + second], no_more) == (list(range(6)), None)


def test_one_job_keeps_only_its_last_steps_and_counts_the_rest(store, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_ENDED_STEPS", 3)
    logged = None
    for step in range(10):
        logged = write(store, record("step_ended", step=str(step)), logged=logged)
    steps = store.steps_of(record().job_key)
    assert ([step.step for step in steps.ended], steps.left_out) == (["9", "8", "7"], 7)
    assert len(store.latest_steps(100)) == 3


def test_old_ends_go_and_what_is_running_stays(store):
    write(store, record("job_sample", "long"))
    for day in range(40):
        write(store, record(job=day, start=START + day * DAY))
        store.prune(Clocks(START + day * DAY, day * DAY), 30 * DAY, GIB)
    assert jobs_in(store) == list(map(str, range(10, 40)))
    assert gaps_in(store) == [("age", None, START + 9 * DAY + HOUR)]
    assert len(store.recall(CLOCKS).running) == 1


def test_all_its_files_keep_within_the_size_and_the_newest_jobs_stay(store, path):
    for first in range(0, 3000, 10):
        write(store, *(record(job=job) for job in range(first, first + 10)))
        store.prune(CLOCKS, DAY, MIB)
        assert sum(file.stat().st_size for file in path.parent.iterdir()) <= MIB
    kept = jobs_in(store)
    assert len(kept) > 200
    assert kept == list(map(str, range(3000 - len(kept), 3000)))


def test_no_other_user_can_read_its_files(store, path):
    write(store, record())
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()}
    assert (len(modes), set(modes.values())) == (4, {0o600})


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(b"junk" * 2000), "not a database"),
        (lambda path: os.truncate(path, 5000), "malformed"),
        (lambda path: sql(path, "PRAGMA user_version = 2"), "format 2, from a newer node-agent"),
        (lambda path: sql(path, "PRAGMA application_id = 0"), "another program's"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_and_left_as_it_is(store, path, spoil, cause):
    write(store, record())
    store.close()
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(SourceError, match=f"^{path}: .*{cause}.*move it away"):
        write(store, record(job=8))
    assert path.read_bytes() == before


def test_a_file_that_is_removed_is_begun_again(store, path):
    write(store, record(job=1))
    path.unlink()
    write(store, record(job=2))
    store.close()
    assert jobs_in(store) == ["2"]
    assert [gap[0] for gap in gaps_in(store)] == ["replaced"]


def test_a_second_agent_cannot_use_the_same_file(store, path):
    write(store, record())
    with pytest.raises(SourceError, match="another agent is using it"):
        Store(str(path)).recall(CLOCKS)


@pytest.mark.parametrize("garbled", ["'{'", "cast(x'ff80' AS text)"])
def test_a_garbled_record_costs_only_itself_and_fields_may_come_and_go(store, path, garbled):
    write(store, *(record(job=job) for job in range(3)))
    sql(path, f"UPDATE ends SET record = {garbled} WHERE job = '0'")
    sql(path, """UPDATE ends SET record = replace(record, '"state"', '"new"') WHERE job = '1'""")
    assert jobs_in(store) == ["1", "2"]
    assert f"key n1-0-{START} is unreadable" in store.unreadable


def test_a_step_of_the_clock_removes_nothing_even_across_a_restart(path):
    for years in range(3):
        with closing(Store(str(path))) as store:
            write(store, record(job=years))
            store.prune(Clocks(START + years * 365 * DAY, HOUR), 30 * DAY, GIB)
            store.prune(Clocks(START + (years + 1) * 365 * DAY, 2 * HOUR), 30 * DAY, GIB)
            assert jobs_in(store) == list(map(str, range(years + 1)))


def flood(store, make):
    for first in range(0, 1500, 50):
        logged = write(store, *map(make, range(first, first + 50)))
        write(store, logged=logged)
        store.prune(CLOCKS, DAY, MIB)


def test_a_flood_of_steps_pushes_out_no_job_and_none_of_another_users_steps(store):
    bob = {"uid": "1002", "user": "bob"}
    write(store, *(record(job=job) for job in range(100)), record("step_ended", 0))
    write(store, *(record("job_sample", f"b{n}", **bob) for n in range(3)))
    flood(store, lambda n: record("step_ended", f"b{n // 500}", step=str(n), **bob))
    assert (len(jobs_in(store)), gaps_in(store)) == (100, [])
    assert len(store.steps_of(record(job=0).job_key).ended) == 1
    assert store.steps_of(record(job="b0").job_key) == ([], 500)


def test_a_flood_of_jobs_costs_only_its_owner_who_is_told(store):
    write(store, *(record(job=job) for job in range(100)))
    flood(store, lambda n: record(job=f"b{n}", uid="1002", user="bob"))
    assert len(jobs_in(store, user="alice")) == 100
    assert gaps_in(store, user="alice") == gaps_in(store, owner="1001") == []
    assert gaps_in(store, user="bob") == gaps_in(store) == [("size", None, START + HOUR)]


@pytest.mark.parametrize(
    ("boot", "uptime", "down"),
    [("same", 9 * HOUR, HOUR), ("same", 8 * HOUR + 5, 0), ("next", HOUR, HOUR), ("next", 60, 0)],
)
def test_the_time_in_which_the_node_ran_with_no_agent_is_a_gap(store, boot, uptime, down):
    store.prune(Clocks(START, 8 * HOUR, "same"), 30 * DAY, GIB)
    store.recall(Clocks(START + DAY, uptime, boot))
    assert gaps_in(store) == [("down", START + DAY - down, START + DAY)] * bool(down)


def test_a_users_name_also_finds_the_jobs_whose_records_lack_it(store):
    write(store, record(), record(job=8, user=None), record(job=9, uid="1002", user=None))
    assert jobs_in(store, user="alice") == ["7", "8"]
