"""Who sees what, and how runs are found."""

import grp
import pwd
import time
from contextlib import closing
from urllib.parse import quote

import pytest
from msgspec.structs import replace
from sqlalchemy import Engine, event

from agent.formats.words import whose_jobs
from agent.hub.questions import jobs
from agent.hub.state import State
from agent.hub.store.accounting import store_entries
from agent.hub.store.database import Database
from agent.hub.store.nodes import take_batch
from agent.records import Gap
from agent.schedulers.slurm.sacct import parse_everyones
from tests.support.hub_store import Store
from tests.support.hubs import batch_of
from tests.support.records import BOB, HOUR, START, run

NOW = round(time.time())
NOBODY = pwd.getpwnam("nobody")
ROUTES = (
    *("runs?job=7", "runs?job=4", "runs?job=4_1", "runs?job=9", "runs?job=10", "latest", "jobs"),
    *("jobs?job=9", "history", "history?user=alice", "history?job=4", "history?account=physics"),
    *("usage", "usage?by=account", "usage?user=1001", "recent?uid=1001&name=md"),
)


def account(store, job, *, uid=1001, start=START, end=START + HOUR, alias=None, hosts="n1", **more):
    said = {"state": "COMPLETED" if end else "RUNNING", "nodes": 1, "name": "md"} | more
    row = (
        *("lab", "physics", "main", hosts, job, alias or job, uid, more.get("submit", START - 5)),
        *(
            start or "Unknown",
            end or "Unknown",
            said["state"],
            "0:0",
            said["nodes"],
            600,
            said["name"],
        ),
    )
    with store.database.writing() as db:
        store_entries(db, parse_everyones("<>".join(map(str, row)), "<>"))


def alices_jobs(store):
    told = {"account": "physics", "name": "md", "start": NOW - 2 * HOUR}
    store.send(
        run(7, array_id="4_1", **told),
        run(7, host="n2", start=told["start"]),
        run(9, event="job_sample", **told),
    )
    account(store, 10, start=NOW - 500, end=NOW - 400)
    store.keep_up()


def test_anothers_jobs_look_like_no_jobs_in_every_answer(store):
    store.send(run(8, **BOB))
    before = [store.get(route, uid=1002) for route in ROUTES]
    alices_jobs(store)
    assert [store.get(route, uid=1002) for route in ROUTES] == before
    assert all(store.get(route, uid=1001) != old for route, old in zip(ROUTES, before, strict=True))


def test_a_job_whose_owner_is_unknown_is_only_for_those_who_see_all(store):
    store.send(run(uid=None, user=None))
    assert (store.get("runs?job=7", uid=1001)["runs"], len(store.get("runs?job=7")["runs"])) == (
        [],
        1,
    )


@pytest.mark.parametrize("person", ["nobody", str(NOBODY.pw_uid)])
def test_a_named_person_sees_all_the_nodes_of_an_accounts_jobs_and_no_others(store, person):
    alices_jobs(store)
    store.send(run(8, **BOB))
    store.settings = replace(store.settings, account_viewers={"physics": ("carol", person)})
    assert len(store.get("runs?job=7", uid=NOBODY.pw_uid)["runs"]) == 2
    assert store.get("runs?job=8", uid=NOBODY.pw_uid)["runs"] == []
    (group,) = store.get("usage?by=account", uid=NOBODY.pw_uid)["groups"]
    assert (group["name"], group["runs"]) == ("physics", 3)
    assert "and those of physics, are" in whose_jobs(store.get("jobs", uid=NOBODY.pw_uid))
    assert store.get("usage", uid=1003)["groups"] == []


def test_the_support_group_sees_all(store):
    store.send(run(7), run(8, **BOB))
    store.settings = replace(store.settings, support_group=grp.getgrgid(NOBODY.pw_gid).gr_name)
    answer = store.get("usage", uid=NOBODY.pw_uid)
    assert (len(answer["groups"]), answer["filtered"]) == (2, False)
    assert store.get("usage", uid=4242)["filtered"]


@pytest.mark.parametrize(
    ("ids", "typed"),
    [
        ({"job": 7, "array_id": "4_1"}, ("7", "4", "4_1")),
        ({"job": 7, "het_id": "6+1"}, ("7", "6%2B1")),
        ({"job": "7[3].head", "array_id": "7[3]"}, ("7[3].head", "7[3]", "7", "7[]")),
        ({"job": "7[3]"}, ("7[3]", "7")),
        ({"job": "12.0"}, ("12", "12.0")),
        ({"job": "a-b", "pod": "ml/train"}, ("ml/train",)),
    ],
)
def test_a_job_answers_to_each_id_that_it_does_on_a_node(store, ids, typed):
    store.send(run(**ids), run(70), run(40, array_id="41_1"))
    for each in typed:
        assert [r["job"]["job"] for r in store.get(f"runs?job={each}")["runs"]] == [str(ids["job"])]


@pytest.mark.parametrize(
    ("route", "key", "kind"),
    [
        ("runs?job=7&", "runs", "job_ended"),
        ("history?", "jobs", "job_ended"),
        ("jobs?", "jobs", "job_sample"),
    ],
)
def test_pages_give_each_run_once_even_of_one_moment(store, monkeypatch, route, key, kind):
    monkeypatch.setattr(jobs, "RUNS_A_PAGE", 3)
    monkeypatch.setattr(jobs, "JOBS_A_PAGE", 3)
    store.send(*(run(host=f"n{node}", event=kind, start=START + 0.1) for node in range(9)))
    pages = [store.get(route)]
    while pages[-1]["next"]:
        pages.append(store.get(f"{route}after={pages[-1]['next']}"))
    assert [[each["host"] for each in page[key]] for page in pages] == [
        [f"n{node}" for node in range(first, first + 3)] for first in (0, 3, 6)
    ]


def test_the_latest_job_is_the_last_to_have_started_or_ended(store):
    assert store.get("latest", uid=1001)["job"] is None
    store.send(
        run(5, event="job_sample", seconds=9 * HOUR), run(6), run(8, start=START + 99, **BOB)
    )
    assert store.get("latest", uid=1001)["job"] == "6"
    store.send(run(7, event="job_sample", start=START + 2 * HOUR))
    assert store.get("latest", uid=1001)["job"] == "7"


def test_sacct_completes_a_short_job_and_its_sums_whichever_comes_first(store):
    account(store, 7, alias="4_1", state="TIMEOUT")
    store.send(run(7), run(8))
    store.keep_up()
    account(store, 8)
    account(store, 8, uid=1002, submit=1, name="bob's, with the same id")
    assert [(g["name"], g["jobs"]) for g in store.get("usage?by=account")["groups"]] == [
        ("physics", 2)
    ]
    (found,) = store.get("runs?job=4")["runs"]
    told = ("name", "state", "nodes", "time_limit_seconds", "array_id", "partition")
    assert [found["job"][name] for name in told] == ["md", "TIMEOUT", 1, 36000, "4_1", "main"]
    assert [job["name"] for job in store.get("history")["jobs"]] == ["md", "md"]


def test_the_nodes_that_sent_nothing_of_a_job_are_named(store):
    store.send(run(7, host="n2.example.org"))
    account(store, 7, hosts="n[1-4]", nodes=4)
    account(store, 8, hosts="n[5-6]", nodes=2, start=NOW - 9, end=None)
    account(store, 9, start=None, end=None, hosts="None assigned")
    assert store.get("runs?job=7")["nodes_missing"] == "n[1,3-4]"
    assert (
        store.get("runs?job=8")["absence"] == "was given n[5-6], which sent the hub nothing of it"
    )
    assert store.get("runs?job=9")["absence"] == "has not started yet"
    unheard = [node["host"] for node in store.get("hub")["nodes"] if node["state"] == "unheard"]
    assert unheard == ["n1", "n3", "n4"]
    gaps = [(gap["cause"], gap["host"]) for gap in store.get("usage")["gaps"] if "host" in gap]
    assert sorted(gaps) == [("unheard", host) for host in unheard]


def test_an_array_has_a_size_only_once_sacct_has_its_last_task(store):
    store.send(run(5))
    account(store, 5, alias="4_0")
    store.keep_up()
    assert store.get("runs?job=4")["array_tasks"] is None
    account(store, 4, alias="4_[1-9%2]", start=None, end=None)
    assert store.get("runs?job=4")["array_tasks"] == 10


def test_a_job_is_ending_while_some_of_its_nodes_have_just_sent_their_end(store):
    start = time.time() - HOUR
    store.send(run(start=start, nodes=2))
    assert store.get("runs?job=7")["ending"]
    store.send(run(start=start, host="n2"))
    assert not store.get("runs?job=7")["ending"]


def test_a_job_of_unknown_width_may_lack_a_node_that_has_a_gap_then(store):
    store.send(run(7), run(8, nodes=1), run(9, start=START + 9 * HOUR))
    store.post("n2", gaps=[Gap("down", START, START + HOUR)])
    lacks = [store.get(f"runs?job={job}")["may_lack_nodes"] for job in (7, 8, 9)]
    assert lacks == [True, False, False]


@pytest.mark.parametrize(
    ("route", "status", "words"),
    [
        ("runs", 400, "give the id of a job"),
        ("runs?job=1&after=x", 400, "after:"),
        ("runs?job=1&after=nan_1", 400, "after:"),
        ("runs?job=a%00", 400, "null character"),
        ("runs?job=" + ",".join(map(str, range(501))), 400, "limit of 500 ids"),
        ("usage?by=uid", 400, "expected one of user"),
        ("usage?since=2026-02-01&until=2026-01-01", 400, "later than since"),
        ("recent", 400, "give the name"),
        ("steps", 404, "the hub has no route"),
    ],
)
def test_a_wrong_question_is_refused_with_its_cause(store, route, status, words):
    found, answer = store.ask(route)
    assert (found, words in answer["error"]) == (status, True)


def test_users_text_stays_text(store):
    odd = "x'); DROP TABLE runs; --%_\\"
    store.send(run(account=odd, user="é\u202e", name="a\0b"), run(8, account="x"))

    (group,) = store.get(f"usage?account={quote(odd)}")["groups"]
    assert (group["name"], store.get("runs?job=7")["runs"][0]["job"]["name"]) == ("é\u202e", "a\0b")


def test_the_node_of_a_task_that_sent_nothing_is_named_for_its_array(store):
    store.send(run(5))
    account(store, 5, alias="4_0")
    account(store, 4, alias="4_1", hosts="n9")
    store.keep_up()
    assert [store.get(f"runs?job={job}")["nodes_missing"] for job in ("4", "4_0")] == ["n9", None]


def test_what_is_lacking_of_a_job_is_told_for_the_cluster_that_is_asked_for(store):
    store.send(run(cluster="a"), run(cluster="b", start=START + 9 * HOUR))
    account(store, 7, hosts="n[1-2]", nodes=2)
    assert [store.get(f"runs?job=7&cluster={name}")["nodes_missing"] for name in "ab"] == [
        "n2",
        None,
    ]


def test_recent_jobs_leave_out_an_older_job_and_another_clusters_with_the_same_id(store):
    lately = {"start": NOW - 2 * HOUR, "name": "md"}
    store.send(
        run(7, cluster="a", **lately),
        run(7, cluster="a", name="old"),
        run(7, cluster="b", host="b1", **lately),
    )
    (found,) = store.get("recent?name=md&cluster=a", uid=1001)["jobs"]
    assert [(each["host"], each["job"]["name"]) for each in found["runs"]] == [("n1", "md")]


def test_a_node_that_stopped_and_has_since_had_a_job_is_silent_and_its_new_history_a_gap(store):
    with store.database.writing() as db:
        last = batch_of("c7.cloud", node={"node_name": "n1"}, is_last=True, running=[])
        take_batch(db, last, [], NOW - 3 * HOUR, "")
    assert [node["state"] for node in store.get("hub")["nodes"]] == ["stopped"]
    account(store, 7, start=NOW - 2 * HOUR, end=NOW - HOUR)
    assert [node["state"] for node in store.get("hub")["nodes"]] == ["silent"]
    assert [gap["cause"] for gap in store.get("usage")["gaps"]] == ["unheard"]
    (gap,) = store.post("c7.cloud", node={"node_name": "n1"}, history="new").gaps
    assert (gap.cause, gap.since) == ("replaced", NOW - 2 * HOUR)
    assert [node["state"] for node in store.get("hub")["nodes"]] == ["ok"]


def test_on_sqlite_a_users_question_about_one_job_does_not_go_through_all_their_runs(tmp_path):
    """SQLite has no statistics, and would as soon take the index of owners."""

    def explain(db, _cursor, statement, parameters, *_):
        if statement.startswith("SELECT"):
            rows = db.connection.execute(f"EXPLAIN QUERY PLAN {statement}", parameters)
            plans.extend(row[3] for row in rows)

    plans = []
    with closing(Database(f"sqlite:///{tmp_path}/hub.db", may_be_new=True)) as database:
        alices_jobs(store := Store(database, State(tmp_path)))
        event.listen(Engine, "before_cursor_execute", explain)
        try:
            for route in ("runs?job=7", "recent?name=md", "history?job=4", "jobs"):
                store.get(route, uid=1001)
        finally:
            event.remove(Engine, "before_cursor_execute", explain)
    assert any("runs_job" in plan for plan in plans)
    assert [plan for plan in plans if "runs_owner" in plan or plan == "SCAN runs"] == []
