"""What makes a tick cheap must not make it wrong."""

import psutil
import pytest

from agent.daemon.schedule import Aligned
from tests.support.nodes import write
from tests.support.running import until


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
    daemon.ticks()
    assert str(step.file("cpu.stat")) in open_cgroup_files(daemon)
    step.finish().remove()
    daemon.wait_for("step_ended")
    until(lambda: not open_cgroup_files(daemon), "the files to be closed")


@pytest.mark.parametrize("limit", [100, 262, 4096], ids=["none kept", "some kept", "all kept"])
def test_changes_and_garbling_show_whatever_the_budget_of_descriptors(node, start, limit):
    step = node.job(7).step(0, cpus="0-3", used=1)
    daemon = start(node, wrapper=["sh", "-c", f'ulimit -n {limit} && exec "$@"', "-"])
    daemon.ticks()
    step.set(cpus="0-7", used=2)
    daemon.wait_for("step_sample", cpus=8, mem_used_bytes=2)
    write(step.file("memory.current"), "garbage")
    daemon.wait_for("step_sample", cpus=8, mem_used_bytes=None)
    assert "memory.current" in daemon.wait_for("source_failed")["error"]
    step.set(used=3)
    daemon.wait_for("step_sample", mem_used_bytes=3)
    daemon.wait_for("source_recovered")


@pytest.mark.parametrize(("now", "due"), [(61, 90), (89.9, 90), (89.9999, 120), (90, 120)])
def test_an_aligned_tick_is_due_at_the_next_multiple(now, due):
    assert Aligned(30).next_after(now) == due


def test_aligned_ticks_come(node, start):
    assert start(node, "align: true").ticks(3)["cpus_online"] == 16
