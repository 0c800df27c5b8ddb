"""The hub's sums are those that the same runs give in a log."""

import math
import random
import time
from urllib.parse import urlencode

import msgspec
import pytest
from msgspec.structs import replace
from sqlalchemy import func, select

from agent.hub.store.tables import block_sums, day_sums, documents
from agent.runs.counting import jobs_in
from agent.runs.job_line import line_of, sample_at
from agent.runs.periods import Period
from agent.runs.usage import Selection, usage_of
from tests.support.hubs import document_of
from tests.support.records import BOB, HOUR, START, run

DAY = 86400
GROUPINGS = ("user", "account", "partition", "cluster", "program")
METERED = {"energy_joules": 9e6, "energy_basis": "measured", "energy_seen_seconds": DAY}
APPORTIONED = METERED | {"energy_basis": "apportioned"}


def generated(seed, count=150):
    """Jobs of 100 days, with all that makes a sum hard."""
    pick, runs = random.Random(seed), []
    for _ in range(count):
        user = pick.randrange(3)
        job = {
            "job": pick.randrange(120),  # so ids come again
            "start": START - START % DAY + pick.randrange(100) * DAY + pick.choice([0, 7.5, 80000]),
            "seconds": pick.choice([0, 60, HOUR, DAY, 9 * DAY, 40 * DAY]),
            "uid": str(1001 + user),
            "user": pick.choice([f"user{user}", None]),
            "cluster": pick.choice(["a", "a", "b"]),
            "event": pick.choice(["job_ended"] * 9 + ["job_sample"]),
            "mem_allocated_bytes": pick.choice([2**34, None]),
            **pick.choice([{}, {"gpus": 2, "gpu_seconds": 50, "gpu_seen_seconds": 40}]),
        }
        told = {"account": pick.choice(["x", "y", None]), "partition": pick.choice("pq")}
        for node in range(pick.choice([1, 1, 3])):
            busy = [pick.uniform(0, 8) for _ in range(6)] if job["seconds"] else None
            own = {"program": pick.choice(["md", "md", "cfd", None]), **(told if node == 0 else {})}
            own |= pick.choice([{}, METERED, METERED | {"carbon_grams": 900}, APPORTIONED])
            runs.append(run(host=f"n{node}", busy=busy, **job | own))
    return list({(each.host, each.job.job_key): each for each in runs}.values())


def by_a_log(runs, by, period, selection, *, only_ended=False):
    lines = []
    for each in runs:
        line = replace(line_of(document_of(each).job), host=each.host)
        lines += [line, *(sample_at(point, line) for point in each.timeline[:-1])]
    chosen = (
        [r for r in job if selection.has(r.line) and (r.is_over or not only_ended)]
        for job in jobs_in(lines, period)
    )
    return msgspec.to_builtins(usage_of(chosen, by))


def by_the_hub(store, by, period=Period(), selection=Selection(), uid=None, **more):  # noqa: B008
    asked = {"by": by, **period._asdict(), **selection._asdict(), **more}
    given = {
        name: value for name, value in asked.items() if value not in (None, math.inf, -math.inf)
    }
    return store.get(f"usage?{urlencode(given)}", uid)["groups"]


def assert_same(found, expected):
    of_name = {group["name"]: group for group in found}
    assert of_name.keys() == {group["name"] for group in expected}
    for group in expected:
        assert of_name[group["name"]] == pytest.approx(group, abs=1e-4)


def periods(pick):
    midnight = START - START % DAY
    yield Period()
    for _ in range(8):
        times = {
            midnight + pick.randrange(140) * DAY + pick.choice([0, 0, 7.5, 3600]) for _ in "ab"
        }
        yield Period(*sorted(times))
        yield Period(until=max(times))


def count(store, table):
    with store.database.reading() as db:
        return db.scalar(select(func.count()).select_from(table))


@pytest.mark.parametrize("seed", range(3))
def test_any_period_grouping_and_selection_has_the_figures_of_a_log(store, seed):
    runs, pick = generated(seed), random.Random(seed)
    store.send(*runs)
    store.keep_up(ahead=200 * DAY)
    assert count(store, day_sums) > 50
    assert count(store, block_sums) > 20
    selections = [
        Selection(user="user1"),
        Selection(account="-"),
        Selection(partition="p", cluster="a"),
    ]
    for period in periods(pick):
        for by in GROUPINGS:
            selection, ended = pick.choice([Selection()] * 3 + selections), pick.random() < 0.3
            found = by_the_hub(store, by, period, selection, ended="yes" if ended else None)
            assert_same(found, by_a_log(runs, by, period, selection, only_ended=ended))


def test_runs_that_come_late_and_again_count_once_before_and_after_the_days_are_summed(store):
    runs, pick = generated(7), random.Random(7)
    pick.shuffle(runs)
    store.send(*runs[::2])
    store.keep_up(ahead=200 * DAY)
    store.send(*runs[1::2], *runs[:40])
    for _ in range(2):
        for period in periods(pick):
            assert_same(
                by_the_hub(store, "user", period), by_a_log(runs, "user", period, Selection())
            )
        store.keep_up(ahead=200 * DAY)


def test_a_user_has_only_their_own_jobs_in_each_level_of_the_sums(store):
    runs = generated(3)
    store.send(*runs)
    store.keep_up(ahead=200 * DAY)
    for period in periods(random.Random(3)):
        expected = by_a_log(runs, "account", period, Selection(user="1002"))
        assert_same(by_the_hub(store, "account", period, uid=1002), expected)
        assert by_the_hub(store, "user", period, Selection(user="user0"), uid=1002) == []


def test_a_running_job_is_replaced_by_its_end(store):
    store.send(run(event="job_sample", seconds=HOUR / 2))
    assert by_the_hub(store, "user")[0]["cpu_hours_allocated"] == 4
    store.send(run())
    store.send(run(event="job_sample", seconds=HOUR * 0.75))
    (alice,) = by_the_hub(store, "user")
    assert (alice["cpu_hours_allocated"], alice["runs"], alice["runs_unfinished"]) == (8, 1, 0)


def test_a_job_whose_id_is_learned_late_counts_once(store):
    store.send(run("s8FJ2K", event="job_sample", seconds=60, job_key="k"))
    store.keep_up()
    store.send(run(7, job_key="k"))
    assert [(g["jobs"], g["runs"]) for g in by_the_hub(store, "user")] == [(1, 1)]


def test_the_sums_of_past_days_are_the_same_once_the_details_are_gone(store):
    midnight = time.mktime((*time.localtime(START + DAY)[:3], 0, 0, 0, 0, 0, -1))
    old = run(7, start=midnight - 5 * HOUR, seconds=10 * HOUR, busy=[8] * 5 + [0] * 5, name="x")
    store.send(old, run(8, start=START + 50 * DAY, **BOB))
    before = by_the_hub(store, "user", Period(until=midnight))
    assert before[0]["cpu_hours_used"] == 40
    store.settings = replace(store.settings, keep_details=30 * DAY)
    store.keep_up()
    assert count(store, documents) == 1
    store.send(old)
    assert count(store, documents) == 1
    assert by_the_hub(store, "user", Period(until=midnight)) == before
    assert "has only its sums" in store.get("runs?job=7")["absence"]
    assert store.get("runs?job=7", uid=1002)["absence"] is None
    listed = store.get(f"history?since={START}")
    assert [job["job"] for job in listed["jobs"]] == ["8"]
    assert "details" in [gap["cause"] for gap in listed["gaps"]]


def test_the_sums_go_too_after_their_own_time_and_that_is_a_gap(store):
    store.settings = replace(store.settings, keep_details=10 * DAY, keep_sums=30 * DAY)
    for _ in range(2):
        store.send(run(7), run(8, start=START + 50 * DAY, **BOB))
        store.keep_up()
        answer = store.get(f"usage?since={START}")
        assert [group["name"] for group in answer["groups"]] == ["bob"]
        assert [gap["cause"] for gap in answer["gaps"]] == ["sums"]


def test_a_clock_that_leaps_ahead_removes_nothing(store):
    store.settings = replace(store.settings, keep_details=30 * DAY, keep_sums=30 * DAY)
    store.send(run(7), run(8, start=START + 5 * DAY))
    store.send(run(9, start=time.time() + 9000 * DAY - 2 * HOUR))  # as the nodes' clocks have too
    store.keep_up(ahead=9000 * DAY)
    assert count(store, documents) == 3
