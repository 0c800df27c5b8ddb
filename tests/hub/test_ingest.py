"""What the hub makes of each batch."""

import json
import random
import zlib

import pytest
from msgspec.structs import replace

from agent.hub.receiving import import_runs
from agent.hub.store.tables import documents
from agent.records import Gap, Parcel, Position
from tests.support.hubs import document_of, parcel_of
from tests.support.records import HOUR, START, fields, record, run


def runs_of(store, job=7):
    return store.get(f"runs?job={job}")["runs"]


def raw(document, job="7"):
    packed = (
        document if isinstance(document, bytes) else zlib.compress(json.dumps(document).encode())
    )
    return Parcel(job, START, START + HOUR, packed)


@pytest.mark.parametrize("seed", range(4))
def test_the_order_and_the_repeats_of_a_runs_documents_change_nothing(store, seed):
    first, second = (record("step_ended", step=step) for step in "01")
    versions = [
        run(event="job_sample", seconds=60, steps=[first]),
        run(event="job_sample", seconds=600),
        run(complete=False, seconds=900),
        run(steps=[second], busy=[1, 2, 3]),
    ] * 2
    random.Random(seed).shuffle(versions)
    for version in versions:
        store.send(version)
    (found,) = runs_of(store)
    assert (found["running"], found["job"]["wall_seconds"]) == (False, HOUR)
    assert ([step["step"] for step in found["steps"]], len(found["timeline"])) == (["0", "1"], 3)


def test_an_end_with_older_figures_ends_the_run_and_keeps_the_newer_ones(store):
    store.send(run(event="job_sample", seconds=600))
    unseen = {"end_time": None, "wall_seconds": None, "complete": False}
    store.send(run(seconds=300, state="TIMEOUT", **unseen))
    (found,) = runs_of(store)
    assert (found["running"], found["job"]["state"]) == (False, "TIMEOUT")
    assert found["job"]["cpu_seconds"] == 8 * 600


def test_two_clusters_may_share_a_host_and_a_key_and_an_early_record_may_name_neither(store):
    store.send(run(event="job_sample", seconds=1))
    store.send(run(cluster="a"))
    store.send(run(cluster="b"))
    assert [each["job"]["cluster"] for each in runs_of(store)] == ["a", "b"]


BAD = {
    "not compressed": b"{}",
    "cut short": zlib.compress(b'{"job": {}}')[:-6],
    "a bomb": zlib.compress(b" " * 2**25),
    "nested": zlib.compress(b'{"x":' + b"[" * 100_000),
    "no job": {},
    "a step for a job": {"job": fields("step_ended")},
    "a wild figure": {"job": fields(cpu_seconds=1e30)},
    "a huge count": {"job": fields(cpus=10**400)},
    "a null character": {"job": fields(account="a\0b")},
    "a long id": {"job": fields(job="7" * 5000)},
    "of centuries": {"job": fields() | {"end_time": 9e10, "wall_seconds": 8e10}},
    "a wild point": {
        "job": fields(),
        "timeline": [{"time": 1e308, "cpu_seconds": -1e308, "mem_needed_bytes": 0}],
    },
    "a wild step": {"job": fields(), "steps": [fields("step_ended", cpu_seconds=-1)]},
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_record_is_named_and_blocks_nothing(store, kind):
    parcels = [parcel_of(run(6)), raw(BAD[kind]), parcel_of(run(8))]
    for _ in range(2):
        receipt = store.post("n1", parcels, up_to=Position(3, "k"))
    assert receipt.position == Position(3, "k")
    assert [(gap.cause, gap.detail[:7]) for gap in receipt.gaps] == [("rejected", "job 7: ")]
    answer = store.get("history")
    assert [job["job"] for job in answer["jobs"]] == ["6", "8"]
    (gap,) = store.get("hub")["gaps"]
    assert (gap["host"], gap["since"], gap["detail"]) == ("n1", START, receipt.gaps[0].detail)
    assert "detail" not in store.get("hub", uid=1001)["gaps"][0]


def test_a_node_of_an_older_release_lacks_fields_and_a_newer_ones_are_kept(store):
    newer = {"job": fields(job=8, watts=3, cpus_source="oracle"), "energy": [1]}
    parcels = [raw({"job": fields(), "steps": [fields("step_ended")]}), raw(newer)]
    assert store.post("n1", parcels, gaps=[Gap("eclipse", 1, 2)]).gaps == []
    assert runs_of(store)[0]["job"]["program"] is None
    assert runs_of(store, 8)[0]["job"]["cpus_source"] == "oracle"
    with store.database.reading() as db:
        stored = db.exec_driver_sql("SELECT packed FROM documents ORDER BY run").scalars().all()
    assert json.loads(zlib.decompress(stored[1])) == newer


def test_the_position_moves_only_if_nothing_is_missing_before_the_batch(store):
    first, second, third = (Position(number, f"k{number}") for number in (1, 2, 3))
    assert store.send(run(1), up_to=first).position == first
    assert store.send(run(3), after=second, up_to=third).position == first
    assert store.send(run(2), after=replace(first, key="other"), up_to=second).position == first
    assert store.send(run(2), after=first, up_to=second).position == second
    assert store.send(run(2), after=first, up_to=second, history="new").position == Position()


def test_a_run_that_its_node_no_longer_has_is_over_until_the_node_has_it_again(store):
    running = run(event="job_sample", seconds=60)
    store.send(running, run(8, event="job_sample", host="n2"))
    store.post("n1", running=None)
    assert runs_of(store)[0]["running"]
    store.post("n1", running=[])
    assert (runs_of(store)[0]["running"], runs_of(store, 8)[0]["running"]) == (False, True)
    assert store.get("usage?ended=yes")["groups"][0]["runs_end_missed"] == 1
    store.send(running)
    assert runs_of(store)[0]["running"]


def test_a_run_of_a_node_that_has_been_silent_for_an_hour_is_over(store):
    store.send(run(event="job_sample", seconds=60))
    store.keep_up(ahead=HOUR - 60, closes_runs=True)
    store.keep_up(ahead=HOUR + 60)
    assert len(store.get("jobs")["jobs"]) == 1
    store.keep_up(ahead=HOUR + 60, closes_runs=True)
    assert store.get("jobs")["jobs"] == []


@pytest.mark.parametrize(
    ("last", "is_lost"),
    [({"is_last": True, "running": []}, False), ({"is_last": True}, True), ({"running": []}, True)],
)
def test_a_new_history_is_a_gap_unless_the_old_one_was_sent_to_its_end(store, last, is_lost):
    store.post("n1", **last)
    gaps = store.post("n1", history="new").gaps
    assert [gap.cause for gap in gaps] == ["replaced"] * is_lost
    assert store.post("n1", history="new").gaps == []
    assert len(store.get("hub")["gaps"]) == is_lost


def test_a_node_that_learns_its_cluster_is_still_one_node(store):
    store.post("n1")
    store.post("n1", node={"cluster": "a"})
    store.post("n1", node={"cluster": "b"}, history="another node's")
    status = store.get("hub")
    assert (sorted(node["cluster"] for node in status["nodes"]), status["gaps"]) == (["a", "b"], [])


def test_a_stored_record_that_is_damaged_costs_only_itself_until_it_comes_again(store):
    store.send(run(6), run(7, busy=[1, 2]), run(8))
    with store.database.writing() as db:
        db.execute(documents.update().filter_by(run=2).values(packed=b"damaged"))
    listed = store.get("history")
    assert [job["job"] for job in listed["jobs"]] == ["6", "8"]
    assert listed["problem"].startswith("the stored record of job 7 on n1 is unreadable")
    assert store.get(f"usage?since={START + 60}")["groups"][0]["runs"] == 3
    store.send(run(7))
    assert store.get("runs?job=7")["problem"] is None


def test_what_a_node_lacked_when_it_joined_is_a_gap_until_its_logs_are_imported(store):
    store.post("n1", complete_from=START + 5 * HOUR)
    store.post("n2")
    store.post("n2", complete_from=START + 5 * HOUR, is_last=True, running=[])
    import_runs(store.database, [("n1", document_of(run(7)))])
    assert [(gap["host"], gap["cause"]) for gap in store.get("hub")["gaps"]] == [("n1", "earlier")]
    import_runs(
        store.database, [("n1", document_of(run(n, start=START + n * HOUR))) for n in (1, 9)]
    )
    assert store.get("hub")["gaps"] == []


def test_nodes_of_one_image_may_have_one_history_and_are_not_taken_for_each_other(store):
    for host in ("n1", "n2"):
        store.send(
            run(event="job_sample", host=host), history="image", running=[f"{host}-7-{START}"]
        )
    assert [job["host"] for job in store.get("jobs")["jobs"]] == ["n1", "n2"]
    assert len(store.get("hub")["nodes"]) == 2


def test_a_renamed_node_that_sends_its_history_again_doubles_nothing(store):
    """The hub is a step ahead of it, as after a lost reply, and so cannot follow its position."""
    ended, running = run(6), run(7, event="job_sample")
    store.post("n1", map(parcel_of, (ended, running)), history="h", up_to=Position(1, "a"))
    store.post("gpu1", map(parcel_of, (ended, running)), history="h", running=[running.job.job_key])
    store.post("gpu1", [parcel_of(run(7))], history="h", running=[])
    assert [[each["host"] for each in runs_of(store, job)] for job in (6, 7)] == [["n1"], ["gpu1"]]
    assert store.get("usage")["groups"][0]["runs"] == 2


def test_a_run_stays_one_after_its_node_has_been_followed_to_a_new_name(store):
    position = Position(1, "a")
    store.post("n1", [parcel_of(run())], history="h", up_to=position)
    assert store.post("gpu1", history="h", after=position, up_to=position).position == position
    store.post("gpu1", [parcel_of(run())], history="h", up_to=position)
    assert len(runs_of(store)) == 1


def test_a_log_with_the_nodes_domain_doubles_nothing_and_another_node_keeps_its_run(store):
    store.send(run())
    import_runs(store.database, [("N1.example.org", document_of(run()))])
    store.post("n2", [parcel_of(run())])
    assert [each["host"] for each in runs_of(store)] == ["n1", "n2"]
