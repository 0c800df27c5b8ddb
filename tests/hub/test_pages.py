"""What each page shows, and to whom."""

import random
import time
from urllib.parse import urlencode

import msgspec
import pytest
from msgspec.structs import replace

from agent.advice.rules import AdviceSettings
from agent.formats.words import hours
from agent.hub.questions import listing
from agent.hub.receiving import receive
from agent.hub.web import job as job_page
from agent.records import NodeLoad
from tests.support.advice import gpu, job, run_on, serial
from tests.support.hubs import batch_of
from tests.support.pages import AS_SHOWN, HOSTILE, Read
from tests.support.records import BOB, HOUR, START, run

ALWAYS = "since=2020-01-01"


def fetch(store, target, uid=None):
    return store.get(f"page?{urlencode({'target': target})}", uid)


def read(store, target, uid=None, status=200):
    page = fetch(store, target, uid)
    assert page["status"] == status, Read(page["body"]).text
    return Read(page["body"])


def ids(page):
    return [row["Job"].split()[0] for row in page.tables.get("Jobs", ())]


@pytest.mark.parametrize(
    ("target", "help"),
    [("jobs", "No jobs yet"), ("usage", "hub import"), ("nodes", "hub join")],
)
def test_an_empty_hub_says_what_to_do(store, target, help):
    assert help in read(store, target).text


def test_anothers_job_is_on_no_page_and_looks_like_no_job(store):
    store.send(job(7), job(8, name="secret", program="hidden", event="job_sample", **BOB))
    theirs, absent = (read(store, f"job?id={id_}", 1001, 404).text for id_ in (8, 9))
    assert theirs.partition("Drawn")[0] == absent.replace("job 9", "job 8").partition("Drawn")[0]
    for query in ("", "sort=unused", "q=secret", "q=hidden", "q=8", "user=bob", "node=n1"):
        assert "8" in ids(read(store, f"jobs?{query}"))
        assert "8" not in ids(read(store, f"jobs?{query}", 1001))
    assert "bob" in fetch(store, f"usage.csv?{ALWAYS}")["body"]
    assert "bob" not in fetch(store, f"usage.csv?{ALWAYS}", 1001)["body"]
    assert "Only your own jobs are shown" in read(store, "usage", 1001).text
    store.settings = replace(store.settings, account_viewers={BOB["account"]: ("1001",)})
    assert ids(read(store, "jobs", 1001)) == ["8", "7"]


def test_a_jobs_row_has_what_it_was_given_beside_what_it_used(store):
    told = {"name": "md", "nodes": 2, "state": "FAILED", "exit_code": 3}
    store.send(serial(host="n1", **told), job(host="n2", state=None), run_on(gpu(0, 50), job=8))
    rows = {row["Job"].split()[0]: row for row in read(store, "jobs").tables["Jobs"]}
    assert rows["7"].pop("Job").endswith(" 2 nodes")
    assert list(rows["7"].values()) == [
        *("alice", "failed (exit 3)", "1h00m of 2h00m", "9 of 16", "12G of 16G", "", "7.0", "")
    ]
    assert rows["8"]["GPUs busy"] == "50% of 1"


def test_a_search_finds_a_part_of_a_name_in_any_case_and_takes_no_wildcard(store):
    store.send(
        job(1, name="Fold_100%"),
        job(2, name="foldx100", program="gmx_mpi"),
        job(3, array_id="30_1", **BOB),
        job(1, host="n2"),
    )
    found = {"FOLD": "2 1", "d_1": "1", "%": "1", "gmx": "2", "30": "30_1", "Bob": "30_1", "z": ""}
    for text, jobs in found.items():
        assert ids(read(store, f"jobs?{urlencode({'q': text})}")) == jobs.split()


@pytest.mark.parametrize("order", ["end", "unused", "unused-memory", "unused-gpu"])
def test_the_pages_of_a_list_have_each_job_once(store, order, monkeypatch):
    monkeypatch.setattr(listing, "RUNS_A_LIST", 45)
    store.send(*(job(n, start=START + n // 3, cpu_seconds=n % 7) for n in range(120)))
    store.send(job(500, event="job_sample"))
    seen, target = [], f"jobs?sort={order}"
    while target:
        seen += ids(page := read(store, target))
        target = next((link.address for link in page.links if link.text == "Next"), None)
    assert sorted(map(int, seen)) == [*range(120), 500]
    assert order != "end" or seen[:2] == ["500", "119"]


@pytest.mark.parametrize("by", ["user", "account", "program"])
def test_each_figure_of_usage_leads_to_the_jobs_that_add_up_to_it(store, by):
    chance = random.Random(1)
    for number in range(40):
        shared = {
            "start": START + chance.randrange(20 * HOUR),
            "seconds": chance.randint(1, 9) * HOUR,
        }
        shared |= chance.choice([BOB, {}]) | {
            "event": chance.choice(["job_ended"] * 5 + ["job_sample"])
        }
        for host in chance.sample(["n1", "n2"], chance.randint(1, 2)):
            own = {"busy": [chance.randint(0, 8) for _ in range(4)], "host": host}
            store.send(job(number, program=chance.choice(["a", "b", None]), **shared, **own))
    period = f"since={START + 6 * HOUR}&until={START + 18 * HOUR}&by={by}"
    page, groups = read(store, f"usage?{period}"), store.get(f"usage?{period}")["groups"]
    assert [row[by.title()] for row in page.tables["CPUs and memory"]] == [
        group["name"] or "unknown" for group in groups
    ]
    for group in groups:
        rows = read(store, page.link(group["name"] or "unknown")).tables["Jobs"]
        unused = [float(row["Unused CPU-h"]) for row in rows]
        assert hours(group["cpu_hours_unused"]) in [link.text for link in page.links]
        assert unused == sorted(unused, reverse=True)
        assert len(unused) == group["jobs"]
        assert sum(unused) == pytest.approx(group["cpu_hours_unused"], abs=0.05 * len(rows))


def test_a_deeper_path_leads_back_to_the_pages(store):
    assert read(store, "job/11", status=404).link("Jobs") == "../jobs"


def test_a_page_of_a_period_tells_of_a_gap(store):
    store.send(job(), complete_from=START + HOUR)
    for target in (f"usage?{ALWAYS}", f"jobs?{ALWAYS}"):
        assert "Jobs may be missing: n1: when it joined the hub" in read(store, target).text


def test_names_stay_text_on_every_page(store):
    named = dict.fromkeys(("name", "account", "partition", "user", "cluster", "program"), HOSTILE)
    node = {"cluster": HOSTILE, "problems": (HOSTILE,)}
    store.send(job(host=HOSTILE, **named), job(host="n2", **named), node=node)
    asked = [urlencode({name: HOSTILE}) for name in ("q", "user", "since", "id", "node")]
    targets = ["jobs", "job?id=7", "nodes", f"usage?{ALWAYS}&by=account", f"job?id=7&{asked[4]}"]
    targets += [f"{page}?{each}" for page in ("jobs", "job", "usage", "nodes") for each in asked]
    for target in targets:
        if (page := fetch(store, target))["status"] != 303:
            tags = Read(page["body"]).tags
            assert (tags.count("script"), tags.count("img"), "\u202e" in page["body"]) == (1, 0, 0)
    assert AS_SHOWN in read(store, "job?id=7").text
    assert ids(read(store, read(store, "job?id=7").link(f"Jobs of {AS_SHOWN}"))) == ["7"]
    assert "\n\"'<script>" in fetch(store, f"usage.csv?{ALWAYS}")["body"]


def test_a_page_judges_by_the_settings_of_a_login_node_and_of_no_other(store):
    store.send(serial())
    off = replace(usual := AdviceSettings(), less_memory=replace(usual.less_memory, enabled=False))
    node = {"advice": msgspec.json.encode(off)}
    for role, has_finding in (("node", True), ("login", False)):
        (digest,) = store.state.digests_accepted(role)
        receive(store.database, batch_of(role, node=node), digest)
        assert ("less_memory" in read(store, "job?id=7").text) == has_finding


def test_a_job_leads_to_each_node_and_an_array_to_each_task(store):
    store.send(*(job(host=f"n{n}", nodes=2, busy=[8 * n] * 4) for n in (0, 1)))
    store.send(*(job(20 + n, array_id=f"21_{n}") for n in (0, 1)))
    node = read(store, read(store, "job?id=7").link("n0"))
    assert "on n0 (1 of its 2 nodes)" in node.text
    assert "CPUs 0%" in node.text
    assert node.link("All its nodes") == "job?id=7"
    task = read(store, read(store, "job?id=21").link("21_1"))
    assert "Job 21_1 of alice" in task.text
    assert task.link("All of array 21") == "job?id=21"


def test_an_id_of_two_clusters_gives_a_choice_and_too_wide_a_job_the_command(store, monkeypatch):
    store.send(job(cluster="a"), job(cluster="b", host="n2"), job(cluster="b", host="n3"))
    assert "on n1" in read(store, read(store, "job?id=7").link("a")).text
    monkeypatch.setattr(job_page, "MAX_RUNS", 1)
    assert "node-agent report 7" in read(store, "job?id=7&cluster=b", status=422).text


def test_jobs_with_one_id_are_each_found_by_their_own_name_and_lead_to_their_own_page(store):
    store.send(
        job(name="old", cluster="a", start=START - 5 * HOUR, **BOB),
        job(name="new", cluster="a", event="job_sample"),
        job(name="far", cluster="b", host="n2"),
    )
    for name in ("old", "new", "far"):
        assert len(ids(page := read(store, f"jobs?q={name}"))) == 1
        assert f"Job 7 ({name})" in read(store, page.link(f"7 {name}")).text
    assert [row["State"] for row in read(store, "jobs?node=n1").tables["Jobs"]] == ["running"]


def test_a_row_has_the_state_of_the_last_attempt_and_says_if_it_lacks_nodes(store):
    store.send(
        job(1, name="md", state="NODE_FAIL", start=START - 5 * HOUR),
        job(1, host="n2"),
        job(2, state=None, nodes=4, name="md"),
        job(2, state=None, host="n2", oom_kills=1),
    )
    second, first = read(store, "jobs").tables["Jobs"]
    assert (first["State"], second["State"]) == ("completed", "out of memory")
    assert second["Job"].endswith("only 2 of 4 nodes")
    node = read(store, "job?id=2&node=n1").text
    assert ("out_of_memory" in node, "Job 2 (md)" in node) == (True, True)


def test_nodes_that_need_a_look_come_first_and_a_silent_one_has_no_load(store, monkeypatch):
    busy = NodeLoad(jobs=2, cpus_online=16, cpus_allocated=8, cpu_used_percent=40, gpus=0)
    for host, node in {
        "a": {"load": NodeLoad(jobs=0)},
        "b": {"load": busy},
        "c": {"problems": ("expected 4 GPUs, found 3",)},
        "d": {"load": busy, "interval_seconds": 1},
    }.items():
        store.post(host, node=node)
    monkeypatch.setattr(time, "time", lambda now=time.time(): now + 60)  # noqa: B008
    page = read(store, "nodes", 1001)
    rows = page.tables["Nodes"]
    assert [(row["Node"], row["State"].split()[1], row["CPUs given out"]) for row in rows] == [
        ("c", "unhealthy", "unknown"),
        ("d", "silent", "unknown"),
        ("b", "busy", "8 of 16"),
        ("a", "idle", "unknown"),
    ]
    assert "found 3" in rows[0]["State"]
    assert [row["Node"] for row in read(store, page.link("1 silent")).tables["Nodes"]] == ["d"]


@pytest.mark.parametrize(
    ("target", "status", "cause"),
    [
        ("jobs?since=soon", 400, "Since: expected a duration"),
        ("jobs?sort=size", 400, "Sort: expected one of end"),
        ("usage?month=2026-12&since=7d", 400, "Month cannot go with since"),
        ("nodes?skip=999999999", 400, "over the limit of 100,000"),
        ("../v1/hub", 404, "no such page"),
    ],
)
def test_a_wrong_address_gets_a_page_that_names_the_cause(store, target, status, cause):
    assert cause in read(store, target, status=status).text


def test_usage_has_energy_and_carbon_only_where_they_are_known(store):
    store.send(run(7))
    assert "kWh" not in read(store, f"usage?{ALWAYS}").text
    store.send(run(8, energy_joules=9e6, energy_basis="apportioned", carbon_grams=750))
    text = read(store, f"usage?{ALWAYS}").text
    assert "Energy 2.5 kWh 0.750 kg of CO2e" in text
    assert "With energy apportioned, since they shared a node: 1 of 2 runs." in text
