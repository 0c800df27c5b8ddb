"""The daemon's own life, in a real process."""

import os
import re
import shutil
import signal
import socket
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.nodes import GIB
from tests.support.running import (
    HOUR,
    assert_none_missing,
    limited_to,
    node_agent,
    parse_lines,
    pick,
    run_once,
    until,
)
from tests.support.shared import PROJECT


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


def test_hot_plug_shows_in_the_next_percentages(node, start):
    node.job(7, cpus="0-3", mem_mb=8192).step(0)
    daemon = start(node)
    daemon.wait_for("step_sample", cpu_scaling=25, mem_scaling=12)
    node.online("0-7")
    node.memory(32 * 1024 * 1024)
    daemon.wait_for("step_sample", cpu_scaling=50, mem_scaling=25)
    assert pick(daemon.ticks(), "cpus_online", "mem_total_bytes") == (8, 32 * GIB)


def test_the_nodes_cpu_use_is_that_since_the_last_tick(node, start):
    node.write("proc/stat", "cpu  100 0 100 700 100 0 0 0 50 0")
    daemon = start(node)
    node.write("proc/stat", "cpu  130 0 110 750 110 0 0 0 80 0")
    daemon.wait_for("node_sample", cpu_used_percent=40)
    assert daemon.lines("node_sample")[0]["cpu_used_percent"] is None


@pytest.mark.parametrize(
    "breakage", [Path.unlink, lambda path: path.write_text("nonsense")], ids=["gone", "garbled"]
)
@pytest.mark.parametrize(
    ("source", "file", "lost", "kept"),
    [
        ("meminfo", "proc/meminfo", "mem_scaling", "cpu_scaling"),
        ("cpus_online", "sys/devices/system/cpu/online", "cpu_scaling", "mem_scaling"),
    ],
)
def test_a_failing_source_is_said_once_and_costs_only_its_figures(
    node, start, breakage, source, file, lost, kept
):
    node.job(7, cpus="0-3", mem_mb=16384).step(0)
    daemon = start(node)
    good = (node.path / file).read_text()
    breakage(node.path / file)
    assert file in daemon.wait_for("source_failed", source=source)["error"]
    daemon.ticks(3)
    assert pick(daemon.get("steps")["steps"][0], lost, kept) == (None, 25)
    assert list(daemon.get("status")["failed_sources"]) == [source]
    node.write(file, good)
    daemon.wait_for("source_recovered", source=source)
    daemon.ticks()
    assert daemon.get("steps")["steps"][0][lost] == 25
    assert len(daemon.lines("source_failed")) == len(daemon.lines("source_recovered")) == 1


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


def test_it_runs_on_this_machine(start):
    daemon = start("/")
    cpus = os.sysconf("SC_NPROCESSORS_ONLN")
    assert pick(daemon.ticks(), "cpus_online", "host") == (cpus, socket.gethostname())
    assert daemon.wait_for("topology")["threads"] == cpus


def test_a_fake_root_does_not_borrow_this_machines_name(node, start):
    (node.path / "proc/sys/kernel/hostname").unlink()
    daemon = start(node)
    assert daemon.ticks()["host"] is None
    daemon.reload("host: gpu9")
    assert daemon.ticks()["host"] == "gpu9"


def test_step_samples_can_be_thinned_or_turned_off(node, start):
    node.job(7).step(0)
    daemon = start(node, "output: {step_samples_every: 3}")
    daemon.wait_for("step_sample", 3)
    events = [line["event"][0] for line in daemon.lines() if line["event"].endswith("_sample")]
    assert "".join(events).startswith("nsnnnsnnns")
    daemon.reload("output: {step_samples_every: 0}")
    since = daemon.wait_for("config_reloaded")["seq"]
    daemon.ticks(4)
    assert [line for line in daemon.lines("step_sample") if line["seq"] > since] == []
    assert len(daemon.get("steps")["steps"]) == 1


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


def test_a_root_that_vanishes_and_returns_ends_no_step(node, start, cli):
    node.job(7).step(0)
    cli("declare", "--root", node, "--job", "8", "--step", "0")
    daemon = start(node)
    node.path.rename(node.path.with_name("away"))
    daemon.wait_for("source_failed", source="cgroups")
    assert pick(daemon.ticks(), "cpus_online", "steps", "cpus_allocated") == (None, None, None)
    node.path.with_name("away").rename(node.path)
    daemon.wait_for("source_recovered", source="cgroups")
    assert pick(daemon.ticks(), "cpus_online", "steps") == (16, 2)
    assert (len(daemon.lines("step_started")), daemon.lines("step_ended")) == (2, [])


def test_a_root_that_is_deleted_and_made_again_is_watched_again(node, start):
    node.job(7).step(0)
    daemon = start(node, interval=HOUR)
    shutil.rmtree(node.path)
    daemon.wait_for("step_ended", job="7")
    daemon.reload("")
    again = type(node)(node.path)
    daemon.reload("")
    again.job(8).step(0)
    daemon.wait_for("step_started", job="8")


def test_500_steps_fit_in_256_descriptors(node, start):
    node.job(7, cpus="0", mem_mb=100).steps(500)
    daemon = start(node, interval=0.5, wrapper=limited_to(256))
    daemon.ticks()
    assert [step["cpu_seconds"] for step in daemon.get("steps")["steps"]] == [1] * 500
    assert daemon.lines("source_failed") == []
    assert max(map(len, daemon.output.read_text().splitlines())) < 1024  # journald cuts at 48 KiB


@pytest.mark.parametrize("zone", ["UTC0", "CET-1CEST,M3.5.0,M10.5.0/3", "Nowhere/Land"])
def test_an_odd_time_zone_stops_nothing(node, start, zone):
    daemon = start(node, "topology: {cron: '*/5 * * * 0'}", env={"TZ": zone})
    assert daemon.ticks()["timestamp"].endswith("Z")


def test_topology_keeps_its_own_schedule(node, start):
    daemon = start(node, "topology: {interval: 0.05}", interval=HOUR)
    daemon.wait_for("topology", 4)
    assert len(daemon.lines("node_sample")) == 1


def test_systemd_hears_of_readiness_reloads_and_the_stop(node, start, short_path):
    heard = []

    def hears(word):
        with suppress(BlockingIOError):
            while True:
                heard.append(systemd.recv(4096).decode())
        return any(word in message for message in heard)

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as systemd:
        systemd.bind(str(short_path / "notify"))
        env = {"NOTIFY_SOCKET": str(short_path / "notify"), "WATCHDOG_USEC": "600000"}
        daemon = start(node, env=env, wait=False)
        until(lambda: hears("READY=1"))
        assert daemon.get("node")["cpus_online"] == 16
        until(lambda: hears("WATCHDOG=1"))
        heard.clear()
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda: hears("READY=1"))
        assert hears("RELOADING=1\nMONOTONIC_USEC=")
        daemon.stop()
        assert hears("STOPPING=1")


def test_once_sampling_has_died_the_watchdog_goes_unfed_and_health_fails(
    node, start, short_path, tmp_path
):
    # Every tick but the first waits for ever, while the loop and the socket go on.
    (tmp_path / "sitecustomize.py").write_text(
        "import asyncio\n"
        "from agent.daemon import sampler\n"
        "sampler.STALE_MARGIN_SECONDS = 0.2\n"
        "first = [sampler.Sampler.tick]\n"
        "tick = lambda *a, **k: first.pop()(*a, **k) if first else asyncio.Future()\n"
        "sampler.Sampler.tick = tick\n"
    )
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as systemd:
        systemd.bind(str(short_path / "notify"))
        env = {"NOTIFY_SOCKET": str(short_path / "notify"), "WATCHDOG_USEC": "300000"}
        daemon = start(node, env=env | {"PYTHONPATH": f"{tmp_path}:{PROJECT}"})
        until(lambda: daemon.get("status")["sample_age_seconds"] > 0.5)
        with suppress(BlockingIOError):
            while systemd.recv(4096):
                pass
        until(lambda: daemon.get("status")["sample_age_seconds"] > 1.5)
        with pytest.raises(BlockingIOError):
            systemd.recv(4096)
    assert daemon.get("health")["problems"] == [
        "expected a sample every 0.1s, but sampling has stopped"
    ]


def test_once_opens_no_socket_and_prints_whatever_the_config_says_of_output(node, short_path):
    node.job(7).step(0)
    config = short_path / "agent.yaml"
    config.write_text(f"output: {{file: {short_path}/log, step_samples_every: 0}}")
    done = node_agent(
        "run", "--once", "--root", node, "--socket", short_path / "s", "--config", config
    )
    events = [line["event"] for line in parse_lines(done.stdout)]
    assert events == ["topology", "node_sample", "step_sample"]
    assert list(short_path.iterdir()) == [config]
