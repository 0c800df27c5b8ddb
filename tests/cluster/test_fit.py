import json
import os
from itertools import count, repeat

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from agent.cluster import fit as fitting
from agent.cluster.evaluation import MAX_EXACT_VISITS, Effort, Node, Request, evaluate
from agent.cluster.fit import NoFitError, fit
from agent.errors import UsageError
from tests.support.running import node_agent, parse_lines


@pytest.fixture
def ask(cli, tmp_path):
    def run(request, cpus, gpus=None, weights=None, more=""):
        columns = zip(count(1), cpus, gpus or repeat(0), weights or repeat(1))
        nodes = (
            {"host": f"n{n}", "free_cpus": c, "free_gpus": g, "weight": w} for n, c, g, w in columns
        )
        (tmp_path / "nodes").write_text("\n".join(map(json.dumps, nodes)) + more)
        return cli("cluster", "fit", "--nodes-file", tmp_path / "nodes", *request.split())

    return run


@pytest.mark.parametrize(
    ("request_", "nodes", "expected"),
    [
        ("--cpus 5", [[16, 4, 8, 6]], {"n4": 5}),
        ("--cpus 8 --min-nodes 2", [[8, 8, 8, 0, 4, 4]], {"n5": 4, "n6": 4}),
        ("--cpus 8 --min-nodes 2", [[8, 8, 8, 0, 4, 4, 0, 16]], {"n5": 1, "n8": 7}),
        ("--cpus 12", [[16, 4, 4], None, [10, 1, 1]], {"n1": 4, "n2": 4, "n3": 4}),
        ("--cpus 12 --required n4", [[4] * 5], {"n3": 4, "n4": 4, "n5": 4}),
        ("--cpus 16 --max-nodes 2", [[2, 2, 8, 8]], {"n3": 8, "n4": 8}),
        ("--cpus 16 --gpus 8 --max-nodes 2", [[8] * 4, [1, 1, 4, 4]], {"n3": 8, "n4": 8}),
        ("--cpus 12 --tasks 2", [[4] * 3], {"n1": 4, "n2": 4, "n3": 4}),
        ("--cpus 12 --whole-node --max-cpus 16", [[32, 8, 8]], {"n2": 8, "n3": 8}),
        ("--cpus 12 --whole-node --max-cpus 16 --required n1", [[32, 8, 8]], {}),
        ("--cpus 10 --max-nodes 2", [[4] * 3], {}),
    ],
)
def test_the_nodes_are_those_of_slurms_worked_cases(ask, request_, nodes, expected):
    outcome = ask(f"{request_} --json", *nodes)
    assert outcome.status == (0 if expected else 1)
    assert parse_lines(outcome.out)[0]["nodes"] == expected


@pytest.mark.parametrize(
    ("request_", "status", "reason"),
    [
        ("--cpus 20", 1, "wanted 20 CPUs, found 17 on the 3 nodes with a free CPU"),
        (
            "--cpus 17 --max-nodes 2",
            1,
            "wanted 17 CPUs, found 16 on the best 2 nodes with a free CPU",
        ),
        (
            "--cpus 3 --gpus 3 --min-nodes 3",
            1,
            "wanted 3 nodes with a free CPU and a free GPU, found 2",
        ),
        (
            "--cpus 8 --gpus 4 --max-nodes 1",
            1,
            "no choice of nodes with 8 CPUs and 4 GPUs, on at most 1 node",
        ),
        ("--cpus 1 --gpus 1 --required n2", 1, "the required node n2 has no free GPU"),
        ("--cpus 1 --required n9", 2, "the required node n9 is not among the nodes"),
        ("--cpus 1 --min-nodes 2", 2, "--min-nodes (2) is above --cpus (1)"),
    ],
)
def test_a_request_that_cannot_be_met_is_told_why(ask, request_, status, reason):
    outcome = ask(request_, [8, 8, 1], [1, 0, 4])
    assert (outcome.status, outcome.out) == (status, "")
    assert outcome.err.endswith(f"{reason}\n")


def test_a_nodes_file_with_a_slurm_conf_is_refused(save):
    nodes = save("nodes", '{"host": "n1", "free_cpus": 8}')
    conf = save("slurm.conf", "NodeName=n1")
    fit = ("cluster", "fit", "--cpus", "1", "--nodes-file", nodes, "--config", os.devnull)
    assert node_agent(*fit).stdout == "n1: 1 CPU\n"
    done = node_agent(*fit, "--slurm-conf", conf)
    assert (done.returncode, done.stdout) == (2, "")
    assert "leave out --slurm-conf" in done.stderr


def test_the_unknown_the_unhealthy_and_bad_lines_are_left_out_and_named(ask):
    more = '\r\n\r\n{"host": "sick", "free_cpus": 9, "healthy": false}\n'
    more += '{"host": "n1", "free_cpus": 9}\n{'
    outcome = ask("--cpus 4 --gpus 1", [None, 8, 8], [1, None, 1], more=more)
    assert outcome[:2] == (1, "n3: 4 CPUs\n")
    for words in (
        "line 6: n1 is listed twice",
        "line 7: ",
        "n1: left out: its free CPUs are unknown",
        "n2: left out: its free GPUs",
        "sick: left out: unhealthy",
    ):
        assert words in outcome.err


def test_a_large_cluster_takes_few_tries_and_still_finds_its_two_large_nodes(monkeypatch):
    tries = []
    monkeypatch.setattr(
        fitting, "evaluate", lambda *arguments: tries.append(1) or evaluate(*arguments)
    )
    nodes = [Node(f"n{number}", 64 if number >= 9998 else 2) for number in range(10_000)]
    assert fit(nodes, Request(128, max_nodes=2)) == {"n9998": 64, "n9999": 64}
    assert len(tries) < 300


@st.composite
def problems(draw):
    cpus_gpus_and_weight = st.tuples(st.integers(0, 16), st.integers(0, 4), st.integers(1, 3))
    rows = draw(st.lists(cpus_gpus_and_weight, min_size=1, max_size=10))
    nodes = [Node(f"n{number}", *row) for number, row in enumerate(rows)]
    least = draw(st.integers(1, 3))
    cpus = draw(st.integers(least, 24))
    return nodes, Request(
        cpus=cpus,
        gpus=draw(st.just(0) | st.integers(least, 6)),
        min_nodes=least,
        max_nodes=draw(st.none() | st.integers(least, 5)),
        tasks=draw(st.none() | st.integers(least, cpus)),
        required=draw(st.frozensets(st.sampled_from([node.host for node in nodes]), max_size=2)),
        whole_node=draw(st.booleans()),
        max_cpus=draw(st.none() | st.integers(cpus, 40)),
    )


@settings(max_examples=500)
@given(problems())
def test_every_answer_satisfies_its_request(problem):
    nodes, request = problem
    try:
        grants = fit(nodes, request)
    except (NoFitError, UsageError):
        assume(False)
    chosen = [node for node in nodes if node.host in grants]
    assert request.cpus <= sum(grants.values()) <= (request.max_cpus or 10**6)
    assert request.min_nodes <= len(chosen) <= (request.max_nodes or len(nodes))
    assert sum(node.gpus for node in chosen) >= request.gpus
    assert request.required <= grants.keys()
    assert all(
        (node.cpus if request.whole_node else 1) <= grants[node.host] <= node.cpus
        for node in chosen
    )


@given(st.lists(st.integers(0, 16), min_size=1, max_size=10), st.integers(1, 100))
def test_plain_cpus_fit_whenever_there_are_enough(free, cpus):
    assume(sum(free) >= cpus)
    nodes = [Node(f"n{number}", each) for number, each in enumerate(free)]
    assert sum(fit(nodes, Request(cpus)).values()) == cpus


def test_a_large_run_of_high_weight_does_not_make_every_run_be_compared():
    small = [Node(f"s{number}", number % 2 * 2) for number in range(400)]
    large = [Node(f"l{number}", 64, weight=10) for number in range(100)]
    places = [node if node.cpus else None for node in small + large]
    assert len(evaluate(places, Request(300), 500, effort := Effort())) == 150
    assert effort.visits < 600


def test_a_key_is_read_in_any_letter_case(ask):
    outcome = ask("--cpus 16", [8], more='\n{"Host": "n2", "FREE_CPUS": 32, "Healthy": false}')
    assert (outcome.status, outcome.out) == (1, "")
    assert outcome.err.startswith("node-agent: n2: left out: unhealthy\n")


def test_an_unknown_key_is_reported_once_and_its_nodes_are_used(ask):
    more = "".join(f'\n{{"host": "m{n}", "free_cpus": 8, "rack": {n}}}' for n in (1, 2))
    outcome = ask("--cpus 16", [0], more=more)
    assert outcome[:2] == (0, "m[1-2]: 8 CPUs\n")
    (said,) = outcome.err.splitlines()
    assert "line 2: 'rack' is ignored; the keys are host, free_cpus, " in said


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        ('"healthy": false, "Healthy": true', "'Healthy' is given twice"),
        (f'"note": "{"x" * 70_000}"', "longer than the limit of 64 KiB"),
    ],
    ids=["ambiguous", "long"],
)
def test_an_ambiguous_or_overlong_line_is_left_out(ask, rest, reason):
    outcome = ask("--cpus 1", [2], more=f'\n{{"host": "m", "free_cpus": 1, {rest}}}')
    assert outcome[:2] == (1, "n1: 1 CPU\n")
    assert outcome.err.endswith(f"line 2: {reason}\n")


def test_a_search_that_is_cut_short_stops_comparing_runs_and_still_finds_the_fit():
    pairs = [Node(f"n{number}", 8 if number % 3 else 0) for number in range(900)]
    places = [node if node.cpus else None for node in (*pairs, Node("large", 16, weight=2))]
    effort = Effort(MAX_EXACT_VISITS)
    assert evaluate(places, Request(16, max_nodes=1), 1, effort) == {"large": 16}
    assert effort.visits < MAX_EXACT_VISITS + 2 * len(places)
