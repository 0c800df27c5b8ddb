"""A job's own I/O, and what its record keeps of the node's."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.cgroups.disks import DiskBytes, parse_io_stat
from tests.support import meters
from tests.support.meters import Metering, nfs_mount
from tests.support.nodes import write
from tests.support.running import pick
from tests.support.tracking import declare


def io_stat(cgroup, **devices):
    """A device is named as in `d8_0`."""
    lines = (
        f"{name[1:].replace('_', ':')} rbytes={read} wbytes={written} rios=1 wios=1 dbytes=9 dios=9"
        for name, (read, written) in devices.items()
    )
    write(cgroup.file("io.stat"), "\n".join(lines))


def own_io(record):
    return pick(record, "io_read_bytes", "io_write_bytes")


def test_its_own_bytes_count_each_disk_once_and_are_null_without_the_controller(node, track):
    node.write("sys/dev/block/253:0/slaves/sda2/size", 1)
    counted, idle, _ = jobs = [node.job(number).set(cpu_seconds=1) for number in (7, 8, 9)]
    for job in jobs:
        job.step(0)
    io_stat(counted, d8_0=(100, 20), d253_0=(100, 20), d7_3=(50, 0), d259_0=(1, 2))
    io_stat(idle)
    samples = track(node).job_samples()
    assert [own_io(samples[job]) for job in "789"] == [(101, 22), (0, 0), (None, None)]


def test_its_own_bytes_are_final_and_outlast_a_cgroup_and_a_restart(node, track):
    declare(node, 7)
    agent = track(node)
    for _ in range(2):
        step = (job := node.job(7).set(cpu_seconds=1)).step(0)
        io_stat(job, d8_0=(1, 1)), io_stat(step, d8_0=(1, 1))
        agent.tick()
        io_stat(job, d8_0=(100, 20)), io_stat(step, d8_0=(90, 20))
        step.finish()
        agent.wait(1)
        job.remove()
        agent.wait(1)
        assert own_io(agent.lines("step_ended")[-1]) == (90, 20)
        agent.tick()
        agent = agent.restarted(track, node)
    assert own_io(agent.job_samples()["7"]) == (200, 40)


@given(
    st.dictionaries(
        st.sampled_from(["8:0", "259:1048575"]), st.tuples(*[st.integers(0, 10**17)] * 2)
    )
)
def test_any_io_stat(devices):
    lines = (f"253:1 {name} rbytes={a} wbytes={b} rios=1\n" for name, (a, b) in devices.items())
    assert parse_io_stat("".join(lines)) == {name: DiskBytes(*own) for name, own in devices.items()}


@pytest.fixture
def busy_node(node, track):
    """Each tick moves 3,000 bytes in 600 calls of 10 ms on /a, and little on /b."""

    def set_turn(turn):
        mounts = {"/a": (3000 * turn, 0, 600 * turn, 6000 * turn), "/b": (0, turn, turn, turn)}
        meters.nfs(node, *(nfs_mount(point, None, *own) for point, own in mounts.items()))
        meters.interfaces(node, eth0=(5000 * turn, 1))

    set_turn(0)
    return Metering(track(node, tick=False)), set_turn


def test_each_job_has_the_whole_nodes_figures_of_the_ticks_that_it_saw_whole(
    node, track, busy_node
):
    agent, set_turn = busy_node
    agent.tracking.wait(10)
    node.job(7).step(0)
    for turn in (1, 2, 3, 4):
        if turn == 3:
            node.job(8).step(0)
        set_turn(turn)
        agent.tick()
    load = {"name": "/a", "kind": "nfs", "seconds": 90, "bytes": 9000, "operations": 1800}
    expected = {
        "seconds": 90,
        "alone_seconds": 30,
        "network_bytes": 15_000,
        "network_seconds": 90,
        "storage_seconds": 90,
        "storage_bytes": 9003,
        "storage_operations": 1803,
        "file_systems": (load | {"operation_seconds": 18},),
    }
    assert agent.jobs["7"]["node_io"] == expected
    assert pick(agent.jobs["8"]["node_io"], "seconds", "storage_bytes") == (30, 3001)
    assert own_io(agent.jobs["7"]) == (None, None)
    assert agent.restarted(track, node, after=100).jobs["7"]["node_io"] == expected


def test_the_time_in_which_a_source_fails_is_not_counted_as_time_with_no_traffic(node, busy_node):
    agent, set_turn = busy_node
    node.job(7).step(0)
    for turn in (1, 2, 3):
        set_turn(turn)
        if turn == 3:
            (node.path / "proc/self/mountstats").unlink()
        agent.tick()
    assert pick(agent.jobs["7"]["node_io"], "network_seconds", "storage_seconds") == (60, 30)
