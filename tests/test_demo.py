"""What `make run` starts."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from fake_sysfs.demo.node import MovingNode
from tests.support.running import ENV, lines_in, matching, node_agent, until
from tests.support.shared import BUNDLED, GPU_NODE, PROJECT


@contextmanager
def demo(directory, root, *flags, **streams):
    places = [root, directory / "agent.sock", directory / "lines.jsonl"]
    argv = [sys.executable, "-m", "fake_sysfs.demo", *places, *flags]
    env = ENV | {"TMPDIR": str(directory)}
    with subprocess.Popen(argv, env=env, cwd=PROJECT, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def test_on_a_terminal_it_shows_the_node_and_each_command_works_until_ctrl_c(short_path):
    screen, terminal = os.openpty()
    with demo(short_path, GPU_NODE, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        text = ""
        while "Ctrl-C" not in text:
            text += os.read(screen, 65536).decode()
        assert "2 sockets, 16 cores, 32 threads, 4 GPUs" in text
        assert re.search(r"4711\.0 +alice +38% +38%", text)
        assert "{" not in text
        commands = re.findall(r"node-agent (.*?) +#", text)
        assert len(commands) == 3
        for command in (each.partition(" >")[0].split() for each in commands):
            done = node_agent(*command)
            assert (done.returncode, done.stderr) == (0, "")
            assert command[0] != "report" or "--mem=" in done.stdout
        if sys.version_info >= (3, 11):
            with build_opener(ProxyHandler({})).open(re.search(r"http://\S+", text)[0]) as page:
                assert b"Sign in as" in page.read()

        def is_busy():
            samples = matching(lines_in(short_path / "lines.jsonl"), "step_sample", step="0")
            return any((sample["cpu_used_percent"] or 0) > 50 for sample in samples)

        until(is_busy, "the counters to move")
        with demo(short_path, GPU_NODE, stdout=(second := os.openpty())[1]) as refused:
            assert refused.wait(60) == 2
        for descriptor in second:
            os.close(descriptor)
        assert matching(lines_in(short_path / "lines.jsonl"), "agent_started")
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    os.close(screen)
    assert children
    assert not any(child.is_running() for child in children)
    assert {each.name for each in short_path.iterdir()} == {"lines.jsonl", "agent.sock.lock"}


def test_piped_it_prints_only_lines_and_nothing_outlives_even_a_kill(short_path):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with demo(short_path, BUNDLED[1], "--interval", "0.1", **streams) as process:
        lines = [json.loads(process.stdout.readline()) for _ in range(30)]
        assert matching(lines, "step_sample")
        children = psutil.Process(process.pid).children()

    def have_ended():
        with suppress(psutil.NoSuchProcess):
            return all(not c.is_running() or c.status() == psutil.STATUS_ZOMBIE for c in children)

    until(have_ended, "its programs to end")


@pytest.mark.parametrize(("root", "flag", "status"), [(GPU_NODE, "--once", 0), ("/none", "--", 2)])
def test_it_ends_as_the_daemon_does(short_path, root, flag, status):
    with demo(short_path, root, *{flag} - {"--"}, stdout=subprocess.DEVNULL) as process:
        assert process.wait(60) == status


def test_the_bundled_nodes_jobs_start_work_and_end(start, tmp_path):
    node, now = MovingNode(GPU_NODE, tmp_path / "root"), time.time()
    daemon = start(node.root)
    node.move(now + 6)
    assert daemon.wait_for("job_started", job="4716")["name"] == "prepare"
    node.move(now + 25)
    node.move(now + 26.5)
    daemon.wait_for("step_ended", job="4716")
    node.move(now + 28)
    ended = daemon.wait_for("job_ended", job="4716")
    assert (ended["state"], ended["cpu_seconds"] > 60) == ("COMPLETED", True)
    assert daemon.lines("source_failed") == []
