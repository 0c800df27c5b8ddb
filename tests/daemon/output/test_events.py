import socket
import subprocess
from contextlib import ExitStack

import pytest

from tests.support.backlog import following_jobs
from tests.support.lsf import record
from tests.support.running import COMMAND, ENV, HOUR, parse_lines, serving, until
from tests.support.skips import needs


def following(daemon, *flags):
    argv = [*COMMAND, "events", "--socket", daemon.socket, *flags]
    return serving(argv, env=ENV, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def raw_follower(daemon):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(daemon.socket))
    connection.sendall(b"GET /v1/events HTTP/1.0\r\n\r\n")
    assert connection.recv(12) == b"HTTP/1.1 200"
    return connection


def lines_of(stream):
    return parse_lines(stream.read().partition(b"\r\n\r\n")[2])


def is_hung_up(connection):
    try:
        connection.send(b"x", socket.MSG_DONTWAIT)
    except (BrokenPipeError, ConnectionResetError):
        return True
    except BlockingIOError:
        pass
    return False


@pytest.mark.parametrize("client", ["node-agent", pytest.param("curl", marks=needs("curl"))])
def test_a_follower_gets_every_line_up_to_the_last(node, start, client):
    daemon = start(node)
    curl = ["curl", "-sSN", "--unix-socket", daemon.socket, "http://localhost/v1/events"]
    with (
        serving(curl, stdout=subprocess.PIPE, text=True)
        if client == "curl"
        else following(daemon, "--json") as follower
    ):
        first = follower.stdout.readline()
        node.job(7).step(0).finish()
        daemon.wait_for("step_ended")
        daemon.stop()
        lines = parse_lines(first + follower.stdout.read())
        assert follower.wait() == 0
    assert lines == daemon.lines()[lines[0]["seq"] - 1 :]


def test_a_person_gets_words_and_hears_if_the_agent_is_killed(node, start):
    daemon = start(node, "topology: {interval: 0.05}")
    with following(daemon, "--no-samples") as follower:
        assert " topology " in follower.stdout.readline()
        step = node.job(7, cpus="0-1", mem_mb=1024).step(0)
        daemon.wait_for("step_started")
        step.finish(oom_kills=1)
        told = []
        for line in follower.stdout:
            told.append(line)
            if "step_ended" in line:
                break
        daemon.process.kill()
        assert follower.wait() == 1
        assert "hung up" in follower.stderr.read()
    of_job, started, ended = (line for line in told if " topology " not in line)
    assert of_job.endswith("job_started       7 of alice, 2 CPUs, 1G\n")
    assert started.endswith("step_started      7.0 of alice, 2 CPUs, 1G\n")
    assert ended.endswith("1s of CPU, peak 100M, 1 OOM kill\n")


def test_a_follower_whose_pipe_closes_is_silent(node, start):
    with following(start(node)) as follower:
        follower.stdout.close()
        assert (follower.wait(), follower.stderr.read()) == (0, "")


def test_a_slow_follower_is_cut_off_and_loses_the_log_nothing(node, start):
    node.job(7).steps(200)
    daemon = start(node, interval=0.01)
    with raw_follower(daemon) as connection:
        until(lambda: is_hung_up(connection), "the cut", timeout=120)
    assert daemon.get("status")["daemon"]["lines_dropped"] == 0


def test_too_many_followers_lose_their_oldest(node, start):
    daemon = start(node, interval=HOUR)
    with ExitStack() as stack:
        connections = [stack.enter_context(raw_follower(daemon)) for _ in range(40)]
        daemon.get("status")
        assert [is_hung_up(each) for each in connections] == [True] * 8 + [False] * 32


def test_followers_that_have_left_hold_no_place(node, start):
    daemon = start(node, interval=HOUR)
    with raw_follower(daemon) as first:
        for _ in range(40):
            raw_follower(daemon).close()
        daemon.get("status")
        assert not is_hung_up(first)


def test_a_follower_that_has_only_finished_sending_has_not_left(node, start):
    daemon = start(node, interval=HOUR)
    with raw_follower(daemon) as connection, connection.makefile("rb") as stream:
        connection.shutdown(socket.SHUT_WR)
        daemon.reload("")
        daemon.stop()
        assert lines_of(stream)[-1]["event"] == "agent_stopped"


@pytest.mark.parametrize(("jobs", "hosts"), [(2000, 1), (20, 4000)])
def test_a_follower_that_is_cut_off_is_left_whole_lines(node, start, short_path, jobs, hosts):
    config = following_jobs(short_path, [hosts] * jobs)
    daemon = start(node, interval=HOUR)
    with raw_follower(daemon) as connection, connection.makefile("rb") as stream:
        daemon.reload(config)
        daemon.wait_for("job_finished", jobs)
        daemon.stop()
        lines = lines_of(stream)
    assert lines[0]["event"] == "config_reloaded"
    assert lines[-1]["event"] != "agent_stopped"


def test_a_follower_gets_a_line_that_is_longer_than_it_may_lag(node, start, short_path):
    config = following_jobs(short_path, [])
    (short_path / "lsb.acct").write_text(record(queue="\x1b" * 1_000_000))
    daemon = start(node, interval=HOUR)
    with raw_follower(daemon) as connection, connection.makefile("rb") as stream:
        daemon.reload(config)
        line = next(line for line in stream if b"job_finished" in line)
    assert parse_lines(line)[0]["queue"] == "\x1b" * 1_000_000
