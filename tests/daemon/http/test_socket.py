import grp
import json
import re
import socket
import subprocess
from contextlib import ExitStack
from itertools import takewhile

import pytest

from tests.support.nodes import GIB
from tests.support.running import HOUR, exchange, limited_to, matching, parse_lines, pick, until
from tests.support.skips import needs, needs_root
from tests.support.users import as_user, ask_as

ROUTES = ("status", "node", "steps", "ended", "topology", "scale?cpus=1")


@pytest.fixture
def daemon(node, start):
    for job, uid in ((7, 1001), (8, 1002)):
        made = node.job(job, uid=uid, cpus="0-3", mem_mb=1024)
        made.step(0)
        made.step(1).finish()
    made.step(2).file("cpu.stat").write_text("garbled")
    node.job(9).step("extern")
    daemon = start(node, "socket: {group: 4242}", HOUR)
    daemon.wait_for("step_ended", 2)
    return daemon.probed()


def jobs_in(answer):
    return sorted({step["job"] for step in answer["steps"]})


def test_replies_hold_the_same_records_as_the_lines(daemon):
    assert daemon.get("steps?job=7")["steps"][0].items() <= daemon.lines("step_sample")[0].items()
    topology = daemon.get("topology")
    assert (topology.pop("filtered"), topology.pop("problem")) == (False, None)
    assert topology.items() <= daemon.wait_for("topology").items()
    assert pick(daemon.get("node"), "cpus_online", "steps", "host") == (16, 4, "n1")


@pytest.mark.parametrize(
    ("query", "jobs"),
    [
        ("job=8", ["8"]),
        ("job=7.0,9,8.5", ["7", "9"]),
        ("user=alice", ["7"]),
        ("user=1002", ["8"]),
        ("job=7&user=bob", []),
        ("job=&user=", ["7", "8", "9"]),
    ],
)
def test_steps_can_be_chosen(daemon, query, jobs):
    assert jobs_in(daemon.get(f"steps?{query}")) == jobs


def test_scale_answers_for_a_step_that_is_not_running(daemon):
    share = daemon.get("scale?tasks=3&cpus_per_task=2&mem=128G")
    assert pick(share, "cpus", "cpu_scaling", "cpu_clamped") == (6, 38, False)
    assert share["mem_allocated_bytes"] == 128 * GIB
    assert pick(share, "mem_scaling", "mem_clamped") == (100, True)
    assert pick(daemon.get("scale?cpus=2&tasks=9"), "cpu_scaling", "mem_scaling") == (13, 25)
    assert pick(daemon.get("scale?mem=16384"), "cpu_scaling", "mem_scaling") == (None, 25)


def test_a_bad_request_gets_an_error_with_a_fitting_status(daemon):
    requests = {
        b"GET /v2/steps HTTP/1.0\r\n\r\n": 404,
        b"GET /v1/steps?jobs=1 HTTP/1.0\r\n\r\n": 400,
        b"GET /v1/steps?job=1&job=2 HTTP/1.0\r\n\r\n": 400,
        b"GET /v1/scale HTTP/1.0\r\n\r\n": 400,
        b"GET /v1/scale?cpus=0 HTTP/1.0\r\n\r\n": 400,
        b"GET /v1/scale?cpus=-1 HTTP/1.0\r\n\r\n": 400,
        b"GET /v1/scale?cpus=1&mem=%ff HTTP/1.0\r\n\r\n": 400,
        b"POST /v1/steps HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999\r\n\r\n": 405,
        b"\x00\xff garbage\r\n\r\n": 400,
        b"GET /" + b"x" * 5_000_000: 431,
    }
    for request, expected in requests.items():
        status, body = exchange(daemon.socket, request)
        assert (status, list(json.loads(body))) == (expected, ["error"]), request[:40]
    assert exchange(daemon.socket, b"HEAD /v1/node HTTP/1.0\r\n\r\n") == (200, b"")


@needs("curl")
def test_curl_is_a_client(daemon):
    output = subprocess.check_output(
        ["curl", "-sSf", "--unix-socket", daemon.socket, "http://localhost/v1/steps"]
    )
    assert jobs_in(json.loads(output)) == ["7", "8", "9"]


@needs_root
def test_another_user_sees_the_node_and_only_their_own_steps(daemon):
    answers = dict(zip(ROUTES, ask_as(daemon, 1001, ROUTES), strict=True))
    assert all(answer["filtered"] for answer in answers.values())
    assert jobs_in(answers["steps"]) == jobs_in(answers["ended"]) == ["7"]
    assert answers["node"]["cpus_online"] == 16
    assert answers["status"]["failed_sources"] == {}
    assert list(daemon.get("status")["failed_sources"]) == ["step 8.2"]
    of_others = ask_as(daemon, 1001, ["steps?job=8", "steps?user=bob"])
    assert list(map(jobs_in, of_others)) == [[], []]


@needs_root
def test_the_configured_group_sees_every_step(daemon):
    def failures_after_a_tick():
        daemon.reload(unknown)
        return daemon.lines("source_failed", source="group")

    for membership in ({"gid": 4242}, {"groups": [5, 4242]}):
        (answer,) = ask_as(daemon, 1001, ["steps"], **membership)
        assert (jobs_in(answer), answer["filtered"]) == (["7", "8", "9"], False)
    unknown = "socket: {group: no-such-group}"
    daemon.reload(unknown)
    assert jobs_in(*ask_as(daemon, 1001, ["steps"], gid=4242)) == ["7"]
    (failure,) = until(failures_after_a_tick, "the lookup of the group")
    assert "no-such-group" in failure["error"]


@needs_root
def test_one_users_flood_of_requests_is_slowed_and_others_are_not(daemon):
    flood = ask_as(daemon, 1001, ["node"] * 2000)
    assert any("requests a second" in answer.get("error", "") for answer in flood)
    assert ask_as(daemon, 1002, ["node"])[0]["cpus_online"] == 16


def test_hundreds_of_silent_clients_and_one_that_never_reads_hold_up_nobody(node, start):
    node.job(7).steps(400)
    daemon = start(node, interval=0.3, wrapper=limited_to(256))
    with ExitStack() as stack:
        for number in range(400):
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(str(daemon.socket))
            if number % 40 == 39:
                connection.sendall(b"GET /v1/steps HTTP/1.0\r\n\r\n")
        assert len(daemon.get("steps")["steps"]) == 400
        assert daemon.ticks()["steps"] == 400
        assert daemon.lines("source_failed") == []
        assert daemon.stop() == 0


@needs_root
def test_metrics_and_events_show_another_user_only_their_own_steps(daemon, node):
    metrics = as_user(daemon, 1001, "metrics").communicate()[0]
    assert set(re.findall(r'job_id="(\d+)"', metrics)) == {"7"}
    assert "\nnode_agent_filtered 1\n" in metrics
    assert "8.2" not in metrics

    with as_user(daemon, 1001, "v1/events") as follower:
        assert follower.stdout.readline().startswith("HTTP/1.1 200")
        for job, uid in ((11, 1002), (12, 1001)):
            node.job(job, uid=uid).step(0).file("cpu.stat").write_text("garbled")
            daemon.wait_for("step_started", job=str(job))
        daemon.reload("")
        daemon.stop()
        lines = parse_lines(follower.stdout.read().partition("\n\n")[2])
    assert {line["job"] for line in lines if "job" in line} == {"7", "12"}
    assert all(line["filtered"] for line in lines)
    assert daemon.lines("source_failed", source="step 11.0")
    assert "source_failed" not in {line["event"] for line in lines}


@needs_root
def test_a_reload_changes_what_an_open_follower_sees(daemon, node):
    own_group = grp.getgrgid(0).gr_name
    with as_user(daemon, 1001, "v1/events", groups=[0, 4242]) as follower:
        assert follower.stdout.readline().startswith("HTTP/1.1 200")
        lines = map(json.loads, (line for line in follower.stdout if line.startswith("{")))
        seen = []
        for group in ("null", own_group, 4242, 4343):
            daemon.reload(f"socket: {{group: {group}}}")
            # The reload's own tick is followed by a step of the follower's, to mark its end.
            mark = str(20 + len(seen))
            node.job(mark).step(0)
            tick = list(takewhile(lambda line, mark=mark: line.get("job") != mark, lines))
            seen.append((bool(matching(tick, "step_sample", job="8")), "filtered" in tick[-1]))
        daemon.stop()
    assert seen == [(False, True), (True, False), (True, False), (False, True)]


def test_replies_are_ascii_whatever_they_quote(daemon):
    status, body = exchange(daemon.socket, b"GET /v1/steps?%C3%A9=1 HTTP/1.0\r\n\r\n")
    assert (status, body.isascii()) == (400, True)
    assert "'é'" in json.loads(body)["error"]
