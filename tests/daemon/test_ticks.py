"""What makes a tick cheap must not make it wrong."""

import os
import time
from datetime import datetime

import psutil
import pytest

from agent.daemon import descriptors
from agent.daemon.schedule import Aligned
from tests.support.descriptors import watches
from tests.support.hwloc import document
from tests.support.nodes import Node, write
from tests.support.running import limited_to, program, until
from tests.support.shared import PROJECT


def open_cgroup_files(daemon):
    return [
        file.path
        for file in psutil.Process(daemon.process.pid).open_files()
        if "/fs/cgroup/" in file.path
    ]


def test_a_steps_files_stay_open_until_it_ends(node, start):
    job = node.job(7)
    step = job.step(0)
    daemon = start(node)
    until(lambda: str(step.file("cpu.stat")) in open_cgroup_files(daemon), "it to be kept")
    step.finish().remove()
    daemon.wait_for("step_ended")
    until(lambda: not open_cgroup_files(daemon), "the files to be closed")


@pytest.mark.parametrize("limit", [100, 265, 4096], ids=["none kept", "some kept", "all kept"])
def test_changes_and_garbling_show_whatever_the_budget_of_descriptors(node, start, limit):
    step = node.job(7).step(0, cpus="0-3", used=1)
    daemon = start(node, wrapper=limited_to(limit))
    daemon.ticks()
    step.set(cpus="0-7", used=2)
    daemon.wait_for("step_sample", cpus=8, mem_used_bytes=2)
    write(step.file("memory.current"), "garbage")
    daemon.wait_for("step_sample", cpus=8, mem_used_bytes=None)
    assert "memory.current" in daemon.wait_for("source_failed")["error"]
    step.set(used=3)
    daemon.wait_for("step_sample", mem_used_bytes=3)
    daemon.wait_for("source_recovered")


def test_short_of_descriptors_no_figure_is_late_and_doctor_says_so(node, start, cli):
    steps = node.job(7).steps(40, cpus="0-3")
    daemon = start(node, "output: {step_samples_every: 0}", wrapper=limited_to(300))
    until(lambda: open_cgroup_files(daemon), "files to be kept")
    daemon.ticks()
    # One more is open for the moment in which it is read.
    until(lambda: len(open_cgroup_files(daemon)) <= 300 - descriptors.RESERVED, "only those")
    assert "LimitNOFILE" in cli("doctor", "--root", node, "--socket", daemon.socket).out
    for step in steps:
        step.set(cpus="0-7")
    daemon.ticks()
    assert {step["cpus"] for step in daemon.get("steps")["steps"]} == {8}

    for step in steps[:-2]:
        step.remove()
    until(lambda: str(steps[-1].file("cpu.stat")) in open_cgroup_files(daemon), "room again")


def test_a_file_that_is_longer_than_usual_is_read_whole(node, start):
    step = node.job(7).step(0)
    daemon = start(node)
    daemon.ticks()
    for length in range(430, 440):  # so that a short read would cut the number
        write(step.file("cpu.stat"), f"{'x' * length}\nusage_usec {length}000000")
        daemon.wait_for("step_sample", cpu_seconds=length)
    assert all(step["cpu_seconds"] % 1 == 0 for step in daemon.lines("step_sample"))


def test_a_tick_starts_no_program_and_lists_no_directory(node, start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "heard = {'subprocess.Popen', 'os.fork', 'os.posix_spawn', 'os.listdir', 'os.scandir'}\n"
        "sys.addaudithook(lambda event, _: event in heard and os.write(2, b'.'))\n"
    )
    step = node.job(7).step(0)
    config = "processes: {enabled: false}"  # those are read on a thread
    daemon = start(node, config, env={"PYTHONPATH": f"{tmp_path}:{PROJECT}"})
    daemon.wait_for("topology")
    daemon.wait_for("step_sample", user="alice")
    until(lambda: str(step.file("cpu.stat")) in open_cgroup_files(daemon), "it to be kept")
    at_start = daemon.errors.read_text()
    daemon.ticks(5)
    assert daemon.errors.read_text() == at_start != ""


def test_a_node_file_that_is_kept_open_can_still_be_replaced(node, start):
    daemon = start(node)
    daemon.ticks()
    node.write("proc/new", "MemTotal: 1024 kB")
    (node.path / "proc/new").rename(node.path / "proc/meminfo")
    daemon.wait_for("node_sample", mem_total_bytes=1024 * 1024)
    (node.path / "proc/meminfo").unlink()
    (node.path / "proc/meminfo").symlink_to(daemon.config)
    until(lambda: "leads out" in daemon.get("status")["failed_sources"].get("meminfo", ""))


def test_a_node_file_that_is_moved_out_of_the_root_and_linked_back_is_refused(node, start):
    daemon = start(node)
    daemon.ticks()
    (node.path / "proc").rename(outside := node.path.with_name("outside"))
    (node.path / "proc").symlink_to(outside)
    until(lambda: "leads out" in daemon.get("status")["failed_sources"].get("meminfo", ""))


def test_declarations_are_watched_again_after_run_is_replaced(node, start):
    (run := node.path / "run").mkdir()
    daemon = start(node)
    daemon.ticks()
    run.rename(node.path / "old")
    run.mkdir()
    daemon.ticks()
    assert any(f" ino:{run.stat().st_ino:x} " in watch for watch in watches(daemon.process.pid))


def test_a_reload_during_a_probe_is_followed_by_one_with_the_new_settings(node, start, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    lstopo = program(tmp_path / "lstopo", f"cat {gate}")
    daemon = start(node.processors(2, 2, 1), f"topology: {{source: hwloc, lstopo: {lstopo}}}")
    daemon.reload("topology: {source: sysfs}")
    gate.write_text(document())
    daemon.wait_for("topology", source="sysfs")


def test_a_hierarchy_that_is_mounted_later_is_noticed(tmp_path, start):
    node = Node(tmp_path / "root", cgroup="v1")
    (node.mount / "memory").rename(node.path / "memory")
    daemon = start(node)
    daemon.ticks()
    (node.path / "memory").rename(node.mount / "memory")
    daemon.ticks()
    node.job(7).step(0, used=5)
    daemon.wait_for("step_sample", mem_used_bytes=5)


@pytest.mark.parametrize(("now", "due"), [(61, 90), (89.9, 90), (89.9999, 120), (90, 120)])
def test_an_aligned_tick_is_due_at_the_next_multiple(now, due):
    assert Aligned(30).next_after(now) == due


def test_an_aligned_tick_comes_at_a_multiple_of_the_interval(node, start):
    def set_a_multiple_just_ahead():
        """The interval is about ten days. Returns the time, unless the reload came too late."""
        due = time.time() + 2
        daemon.reload(f"{{align: true, interval: {due / 2048:.9f}}}")
        return due if time.time() < due - 1 else None

    def tick_times():
        stamps = (line["timestamp"] for line in daemon.lines("node_sample"))
        return [datetime.strptime(each, "%Y-%m-%dT%H:%M:%S.%f%z").timestamp() for each in stamps]

    daemon = start(node, interval=None)
    due = until(set_a_multiple_just_ahead)
    until(lambda: max(tick_times()) > due - 0.01, "the aligned tick")
