"""Where each of a step's figures comes from, and the node's totals."""

import errno
import os
import shutil

import pytest

from tests.support.fields import CPU, MEMORY
from tests.support.nodes import GIB, Node, write
from tests.support.running import parse_lines, pick


def test_a_step_without_limits_takes_its_jobs(any_node, steps_of):
    any_node.job(7, cpus="0-7", mem_mb=32768).step(0, cpus="", mem_mb=None)
    assert pick(steps_of(any_node)["7.0"], *CPU, *MEMORY) == (8, "job", 50, 32 * GIB, "job", 50)


def test_an_unconstrained_step_has_no_cpus_and_the_no_limit_figure(any_node, steps_of):
    any_node.job(7).step(0)
    step = steps_of(any_node, "scaling: {max: 90, max_steps_per_node: 3}")["7.0"]
    assert pick(step, *CPU, *MEMORY) == (None, "none", None, None, "unlimited", 30)


@pytest.mark.parametrize("number", [2**63 - 4096, 2**63 - 65536, 2**63 - 1, 2**64 - 1])
def test_each_of_v1s_huge_numbers_is_no_limit(tmp_path, steps_of, number):
    node = Node(tmp_path / "root", cgroup="v1")
    write(node.job(7).step(0).file("memory.limit_in_bytes"), number)
    assert pick(steps_of(node)["7.0"], *MEMORY) == (None, "unlimited", 25)


def test_the_lower_memory_limit_counts_and_a_tiny_one_is_still_a_limit(node, steps_of):
    job = node.job(7)
    write(job.step(0, mem_mb=8192).file("memory.max"), 9 * GIB)
    write(job.step(1, mem_mb=8192).file("memory.max"), 4096)
    write(job.step(2).file("memory.high"), 0)
    steps = steps_of(node)
    assert pick(steps["7.2"], *MEMORY) == (0, "step", 1)
    assert pick(steps["7.0"], *MEMORY, "mem_clamped") == (8 * GIB, "step", 12, False)
    assert pick(steps["7.1"], *MEMORY, "mem_clamped") == (4096, "step", 1, True)


def test_without_a_memory_controller_memory_is_unknown(node, steps_of):
    node.job(7, cpus="0").step(0)
    for path in list(node.mount.rglob("memory.*")):
        path.unlink()
    step = steps_of(node)["7.0"]
    assert pick(step, *MEMORY) == (None, "none", None)
    assert pick(step, "mem_used_bytes", "oom_kills", "cpus") == (None, None, 1)


@pytest.mark.parametrize(
    "file", ["memory.max", "memory.current", "cpu.stat", "cpuset.cpus", "memory.events"]
)
def test_a_garbled_file_is_named_and_touches_no_other_step(node, cli, steps_of, file):
    garbled = node.job(7).step(0).file(file)
    node.job(8, cpus="0-3", mem_mb=1024).step(0)
    before = steps_of(node)["8.0"]
    garbled.write_bytes(b"oom_kill \xff\x1b[2J")
    outcome = cli("steps", "--json", "--root", node)
    assert outcome.records[1] == before
    assert f"{garbled}: " in outcome.err
    assert "\x1b" not in outcome.err


def test_a_garbled_limit_is_unknown_and_not_the_jobs(node, steps_of):
    step = node.job(7, cpus="0-7", mem_mb=8192).step(0, cpus="0", mem_mb=100)
    for name in ("cpuset.cpus", "memory.max", "memory.high"):
        step.file(name).write_text("junk")
    assert pick(steps_of(node)["7.0"], *CPU, *MEMORY) == (None, "none", None) * 2


def test_a_node_whose_jobs_cannot_all_be_seen_is_not_free(node, cli, monkeypatch):
    def totals(config=""):
        (sample,) = parse_lines(cli("node", "--json", "--root", node, config=config).out)
        return pick(sample, "steps", "cpus_allocated", "cpus_free")

    for job in (7, 8):
        node.job(job, cpus=job).step(0)
    assert totals() == (2, 2, 14)
    assert totals("steps: {cgroup_mount: /sys/fs/cgrop}") == (None, None, None)

    def forbidding(path, flags):
        if "job_7" in path:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return real_open(path, flags)

    real_open = os.open
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", forbidding)
        assert totals() == (None, None, None)
        outcome = cli("steps", "--root", node)
    assert (outcome.status, "8.0" in outcome.out) == (1, True)
    assert outcome.err.endswith("job_7: Permission denied\n")

    shutil.rmtree(node.mount)
    assert totals() == (0, None, None)


@pytest.mark.parametrize("code", [errno.ENOENT, errno.ENODEV])
def test_a_cgroup_that_vanishes_mid_read_is_ordinary(node, cli, steps_of, monkeypatch, code):
    for job in (7, 8):
        node.job(job, cpus="0-3", mem_mb=1024).step(0)
    before, read = steps_of(node)["8.0"], os.read

    def vanishing(descriptor, size):
        if "job_7/step_0" in os.readlink(f"/proc/self/fd/{descriptor}"):
            raise OSError(code, os.strerror(code))
        return read(descriptor, size)

    monkeypatch.setattr(os, "read", vanishing)
    outcome = cli("steps", "--json", "--root", node)
    assert (outcome.records[1], outcome.err) == (before, "")
    assert pick(outcome.records[0], "cpu_seconds", "mem_used_bytes") == (None, None)


def test_v1_counts_the_oom_kills_of_a_steps_tasks(tmp_path, steps_of):
    node = Node(tmp_path / "root", cgroup="v1")
    step = node.job(7).step(0, oom_kills=1)
    write(step.file("task_3/memory.oom_control"), "oom_kill_disable 0\noom_kill 2")
    assert steps_of(node)["7.0"]["oom_kills"] == 3


def test_pressure_is_given_where_the_kernel_has_it(node, steps_of):
    job = node.job(7)
    job.step(0, pressure=(12.5, 0.25))
    job.step(1)
    pressures = [
        pick(step, "cpu_pressure_percent", "mem_pressure_percent")
        for step in steps_of(node).values()
    ]
    assert pressures == [(12.5, 0.25), (None, None)]


def test_totals_count_each_job_once(any_node, cli):
    first = any_node.job(7, cpus="0-7", mem_mb=8192)
    for name in ("batch", "extern", 0, 1):
        first.step(name)
    any_node.job(8, cpus="8-9", mem_mb=1024).step(0)
    any_node.online("1-15")
    memory = ("mem_allocated_bytes", "mem_free_bytes")
    totals = ("jobs", "steps", "cpus_allocated", "cpus_free", *memory)
    (sample,) = cli("node", "--json", "--root", any_node).records
    assert pick(sample, *totals) == (2, 5, 10, 6, 9 * GIB, 55 * GIB)

    any_node.job(9).step(0)
    (sample,) = cli("node", "--json", "--root", any_node).records
    assert pick(sample, *totals) == (3, 6, None, None, None, None)
