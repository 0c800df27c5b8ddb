"""The commands as a person meets them, on the bundled nodes."""

import os
import re
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from agent import client
from agent.cli import COMMANDS
from tests.support.running import HOUR, node_agent, parse_lines, pick, run_once
from tests.support.shared import GPU_NODE, PROJECT, each_bundled_root

GOLDEN = Path(__file__).parent / "golden"
OF_THE_RUN = ("timestamp", "run_id", "step_key", "job_key", "read_time")
QUERIES = (
    ["status"],
    ["node"],
    ["steps"],
    ["topology"],
    ["health", "--learn"],
    ["scale", "--cpus", "4", "--mem", "8G"],
)


@each_bundled_root
def test_each_bundled_node_gives_its_golden_lines(root):
    lines = parse_lines(run_once(root).stdout)
    lasting = [{key: line[key] for key in line if key not in OF_THE_RUN} for line in lines]
    assert lasting == parse_lines((GOLDEN / f"{root.name}.jsonl").read_text())


def test_the_manual_shows_the_real_table(cli):
    status, table, _ = cli("steps", "--root", GPU_NODE)
    assert (status, bool(table)) == (0, True)
    assert table in (PROJECT / "docs/for-administrators.md").read_text()


@pytest.mark.parametrize(
    ("busy", "words"),
    [
        (75, "But 12 CPUs are in use outside any known job. The agent looked for slurm, pbs,"),
        (1, "No steps: the node is idle (slurm found, with nothing running)."),
    ],
)
def test_a_node_is_called_idle_only_if_its_cpus_are(node, cli, start, busy, words):
    node.job(7)  # a leftover, with no step
    node.write("proc/stat", "cpu  0 0 0 0 0 0 0 0 0 0")
    daemon = start(node, interval=HOUR)
    daemon.wait_for("node_sample")
    node.write("proc/stat", f"cpu  {busy} 0 0 {100 - busy} 0 0 0 0 0 0")
    daemon.reload("")
    daemon.wait_for("node_sample", 2)
    assert words in cli("steps", "--socket", daemon.socket).out


@pytest.mark.parametrize("query", QUERIES[1:], ids=lambda query: query[0])
def test_the_daemon_and_the_root_give_the_same_answer(cli, start, monkeypatch, query):
    daemon = start(GPU_NODE, interval=HOUR)
    daemon.wait_for("topology")
    monkeypatch.setenv("NODE_AGENT_SOCKET", str(daemon.socket))
    for form in ([], ["--json"]):
        asked = cli(*query, *form)
        assert asked == cli(*query, *form, "--root", GPU_NODE)
        assert (asked.status, asked.err) == (0, "")


def test_status_tells_of_the_daemon_and_what_fails(cli, node, start):
    (node.path / "proc/meminfo").write_text("\x1b[2J")
    daemon = start(node)
    out = cli("status", config=f"socket: {{path: {daemon.socket}}}").out
    assert f"pid {daemon.process.pid}" in out
    assert re.search(r"Failing +meminfo: .*has no MemTotal line", out)


def test_scale_flags_a_clamped_figure(cli):
    step = ("--cpus", "40", "--mem", "64G")
    out = cli("scale", *step, "--root", GPU_NODE, config="scaling: {max: 90}").out
    assert out.splitlines() == [
        "CPU scaling      90%  40 of 32 CPUs, clamped",
        "Memory scaling   25%  64G of 252G",
    ]
    assert out.endswith("\n")


def test_scale_says_no_when_the_node_is_unknown(cli, node):
    (node.path / "proc/meminfo").unlink()
    outcome = cli("scale", "--cpus", "4", "--json", "--root", node)
    (share,) = parse_lines(outcome.out)
    assert outcome.status == 1
    assert pick(share, "cpu_scaling", "mem_scaling") == (25, None)


@pytest.mark.parametrize("query", [*QUERIES, ["reload"]], ids=lambda query: query[0])
def test_no_daemon_is_status_3_with_advice(cli, tmp_path, query):
    advice = "start it, or read this node directly with --root /; a login node needs an agent"
    status, out, error = cli(*query)
    assert (status, out) == (3, "")
    assert error.startswith(f"node-agent: no agent at {tmp_path}/none.sock; {advice}")


@pytest.fixture
def answered(cli, short_path):
    """Runs a command against a socket that sends these bytes."""

    def run(command, reply):
        def answer():
            with server.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(reply)

        with socket.socket(socket.AF_UNIX) as server:
            server.bind(str(short_path / "s"))
            server.listen()
            answerer = threading.Thread(target=answer, daemon=True)
            answerer.start()
            outcome = cli(command, "--socket", short_path / "s")
            answerer.join(30)
        return outcome

    return run


@pytest.mark.parametrize(
    "reply", [b"", b"hello", b"HTTP/1.1 200 OK\r\n\r\n[]", b'HTTP/1.1 200 OK\r\n\r\n{"ho']
)
def test_something_else_on_the_socket_is_no_daemon(answered, reply):
    outcome = answered("status", reply)
    assert outcome.status == 3
    assert "is not an agent" in outcome.err


@pytest.mark.parametrize(
    ("command", "reply"),
    [
        pytest.param("status", b"Content-Length: 1048577\r\n\r\n", id="announced"),
        pytest.param("status", b"\r\n" + b" " * 1048577, id="unannounced"),
        pytest.param("events", b"\r\n" + b" " * 1048577, id="followed"),
    ],
)
def test_an_answer_over_the_limit_is_refused(answered, monkeypatch, command, reply):
    monkeypatch.setattr(client, "MAX_REPLY_BYTES", 2**20)
    outcome = answered(command, b"HTTP/1.1 200 OK\r\n" + reply)
    assert outcome.status == 1
    assert "is over the limit of 1 MiB" in outcome.err


def test_a_small_answer_needs_little_memory(node, start):
    within_128_mib = ["sh", "-c", 'ulimit -d 131072 && exec "$@"', "-"]
    done = node_agent("node", "--json", "--socket", start(node).socket, wrapper=within_128_mib)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "nonsense",
        "scale",
        "scale --cpus -1",
        "scale --mem lots",
        f"scale --cpus 0 --root {GPU_NODE}",
        "run --interval 0",
        "steps --root=",
        "steps --ended --root /",
        "topology a --root /",
        "status --config absent.yaml",
        "config check absent.yaml",
    ],
)
def test_bad_usage_is_status_2(cli, arguments):
    outcome = cli(*arguments.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert "node-agent" in outcome.err


@pytest.mark.parametrize("command", COMMANDS)
def test_every_help_has_an_example_of_its_own_command(cli, command):
    assert f"example:\n  node-agent {command}" in cli(command, "--help").out


@pytest.mark.parametrize(
    "command",
    [
        ["steps"],
        ["steps", "--json"],
        ["run", "--once"],
        ["top", "--interval", "0.01"],
        ["doctor"],
    ],
)
def test_a_closed_pipe_is_silent_and_a_full_disk_is_not(command):
    arguments = (*command, "--root", GPU_NODE, "--config", os.devnull)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed, open("/dev/full", "wb") as full:
        quiet, loud = (
            node_agent(*arguments, stdout=to, stderr=subprocess.PIPE) for to in (closed, full)
        )
    assert (quiet.returncode, quiet.stderr) == (0, "")
    assert loud.returncode == 1
    assert re.fullmatch(r"node-agent: .*No space left on device\n", loud.stderr)


def test_no_steps_says_whether_a_scheduler_was_found(cli, node):
    assert "no scheduler was found" in cli("steps", "--root", node).out
    job = node.job(7)
    assert cli("steps", "--root", node).out.startswith(
        "No steps: slurm found, with nothing running."
    )
    assert cli("steps", "--json", "--root", node)[:2] == (0, "")
    job.step(0)
    of_another_job = cli("steps", "--job", "8", "--root", node)
    assert of_another_job.out == "No matching steps, of 1 on the node.\n"
