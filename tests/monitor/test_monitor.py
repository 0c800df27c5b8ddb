"""What a running daemon reads of a node that changes, or fails, under it."""

import os
import shutil
import socket
from pathlib import Path

import pytest

from tests.support.nodes import GIB
from tests.support.running import (
    HOUR,
    limited_to,
    pick,
)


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
    assert max(map(len, daemon.output.read_text().splitlines())) < 2048  # journald cuts at 48 KiB
