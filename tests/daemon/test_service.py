"""The daemon's own life, in a real process."""

import os
import re
import socket

import pytest

from tests.support.running import (
    HOUR,
    arenas_of,
    assert_none_missing,
    node_agent,
    parse_lines,
    pick,
    run_once,
)


def run_at(socket_path, root, *mode):
    return node_agent("run", *mode, "--root", root, "--socket", socket_path, "--config", os.devnull)


def test_every_line_has_the_envelope_and_sigterm_ends_cleanly(node, start):
    node.job(7).step(0)
    daemon = start(node)
    daemon.ticks()
    assert daemon.stop() == 0
    lines = daemon.lines()
    assert_none_missing(lines)
    assert (lines[0]["event"], lines[-1]["event"]) == ("agent_started", "agent_stopped")
    for line in lines:
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", line["timestamp"])
        assert pick(line, "level", "schema", "host") == ("info", 1, "n1")
        assert line["run_id"] == lines[0]["run_id"]
    assert not daemon.socket.exists()
    assert daemon.errors.read_text() == ""


def test_the_first_tick_and_topology_come_at_once(node, start):
    daemon = start(node, interval=None)
    assert daemon.wait_for("agent_started")["interval_seconds"] == 30
    assert daemon.wait_for("node_sample")["cpus_online"] == 16
    assert daemon.wait_for("topology")["source"] == "sysfs"


def test_sampling_does_not_import_rich(node):
    profile = {"PYTHONPROFILEIMPORTTIME": "1"}
    imports = run_once(node, env=profile).stderr
    assert "structlog" in imports
    assert "rich._" not in imports


@pytest.mark.parametrize("mode", [[], ["--once"]])
def test_a_root_that_is_no_node_is_refused(tmp_path, short_path, mode):
    for root, reason in (
        (tmp_path, "is not a node's root"),
        (tmp_path / "absent", "no such directory"),
    ):
        done = run_at(short_path / "s", root, *mode)
        assert (done.returncode, done.stdout) == (2, "")
        assert reason in done.stderr
    assert list(short_path.iterdir()) == []


def test_step_samples_can_be_thinned_or_turned_off(node, start):
    node.job(7).step(0)
    daemon = start(node, "output: {step_samples_every: 3}")
    daemon.wait_for("step_sample", 3)
    events = [line["event"][0] for line in daemon.lines() if line["event"].endswith("_sample")]
    assert "".join(events).startswith("njsnnnjsnnnjs")
    daemon.reload("output: {step_samples_every: 0}")
    since = daemon.wait_for("config_reloaded")["seq"]
    daemon.ticks(4)
    assert [line for line in daemon.lines("step_sample") if line["seq"] > since] == []
    assert len(daemon.get("steps")["steps"]) == 1


def test_job_samples_can_be_kept_without_those_of_steps(node, start):
    node.job(7).step(0)
    daemon = start(node, "output: {step_samples_every: 0, job_samples_every: 2}")
    daemon.wait_for("job_sample", 3)
    events = [line["event"][0] for line in daemon.lines() if line["event"].endswith("_sample")]
    assert "".join(events).startswith("njnnjnnj")


def test_a_reload_takes_a_good_file_and_a_bad_one_changes_nothing(node, start, cli):
    node.job(7, cpus="0-15").step(0)
    daemon = start(node, "interval: 1h", interval=None)
    daemon.config.write_text(
        "interval: 0.05\nscaling: {max: 60}\nsteps: {cgroup_mount: /elsewhere}"
    )
    assert cli("reload", "--socket", daemon.socket) == (0, "", "")
    assert daemon.wait_for("config_reloaded")["needs_restart"] == ["steps.cgroup_mount"]
    daemon.wait_for("step_sample", 3, cpu_scaling=60, cpu_clamped=True)

    reasons = {"scaling: {max: lots}": "scaling.max", "output: {file: /absent/x}": "output.file"}
    for bad, reason in reasons.items():
        daemon.config.write_text(bad)
        refusal = cli("reload", "--socket", daemon.socket)
        assert refusal.status == 2
        assert reason in refusal.err
    assert daemon.wait_for("config_rejected", 2)["level"] == "error"
    daemon.ticks()
    assert daemon.get("steps")["steps"][0]["cpu_scaling"] == 60
    assert len(daemon.lines("step_started")) == 1


def test_a_reload_adds_and_drops_patterns(node, start):
    node.cgroup_at("work/a")
    daemon = start(node, interval=HOUR)
    daemon.reload("steps: {patterns: ['work/{job}']}")
    daemon.wait_for("step_started", job="a")
    daemon.reload("")
    daemon.wait_for("step_ended", job="a")


def test_a_second_daemon_refuses_a_live_socket(node, start):
    daemon = start(node)
    second = run_at(daemon.socket, node)
    assert (second.returncode, second.stdout) == (2, "")
    assert "another agent is already running" in second.stderr
    assert daemon.get("status")["daemon"]["pid"] == daemon.process.pid


def test_a_socket_path_that_cannot_be_had_is_refused(node, short_path):
    (short_path / "file").write_text("precious")
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(short_path / "other"))
        other.listen()
        reasons = {"file": "not a socket", "other": "another program", "x" * 120: "107 bytes"}
        for name, reason in reasons.items():
            done = run_at(short_path / name, node)
            assert done.returncode == 2
            assert reason in done.stderr
    assert (short_path / "file").read_text() == "precious"


def test_after_kill_9_the_stale_socket_is_replaced_and_steps_keep_their_keys(node, start):
    node.job(7).step(0)
    first = start(node)
    before = first.wait_for("step_started")
    first.process.kill()
    first.process.wait()
    assert first.socket.exists()
    after = start(node).wait_for("step_started")
    assert pick(after, "step_key", "already_running") == (before["step_key"], True)
    assert after["run_id"] != before["run_id"]


@pytest.mark.parametrize("zone", ["UTC0", "CET-1CEST,M3.5.0,M10.5.0/3", "Nowhere/Land"])
def test_an_odd_time_zone_stops_nothing(node, start, zone):
    daemon = start(node, "topology: {cron: '*/5 * * * 0'}", env={"TZ": zone})
    assert daemon.ticks()["timestamp"].endswith("Z")


def test_topology_keeps_its_own_schedule(node, start):
    daemon = start(node, "topology: {interval: 0.05}", interval=HOUR)
    daemon.wait_for("topology", 4)
    assert len(daemon.lines("node_sample")) == 1


def test_once_opens_no_socket_and_prints_whatever_the_config_says_of_output(node, short_path):
    node.job(7).step(0)
    config = short_path / "agent.yaml"
    config.write_text(f"output: {{file: {short_path}/log, step_samples_every: 0}}")
    done = node_agent(
        "run", "--once", "--root", node, "--socket", short_path / "s", "--config", config
    )
    events = [line["event"] for line in parse_lines(done.stdout)]
    assert events == ["topology", "node_sample", "job_sample", "step_sample"]
    assert list(short_path.iterdir()) == [config]


def test_the_daemons_threads_share_one_heap(node, start):
    daemon = start(node)
    daemon.ticks()
    assert arenas_of(daemon.process) == 1
