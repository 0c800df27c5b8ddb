"""A tick reads little, and no figure goes stale for it."""

import errno
import os
import random
from pathlib import Path

import pytest
from inotify_simple import INotify

from agent.cgroups.polling import SETTLE_SECONDS
from agent.cgroups.reader import Cgroup
from agent.cgroups.writes import RETRY_SECONDS
from agent.errors import SourceError
from agent.node.root import Root
from tests.support.nodes import MIB, SCOPE, Node, move_counter, write
from tests.support.tracking import NODE, overflow_inotify

COUNTERS = {"cpu_seconds": 1, "used": MIB, "peak": MIB, "kinds": (MIB, 0, 0), "oom_kills": 0}
OF_V2 = {"swap": 0, "waited": (0, 0, 0), "effective": "0-3"}


class Scene:
    """One job with one step, on a node whose own counters are those of a real one."""

    def __init__(self, node, track):
        self.node = node
        node.memory(NODE.mem_total_kb, swapped_kb=0)
        node.oom_kills(0)
        figures = COUNTERS | (OF_V2 if node.cgroup == "v2" else {}) | {"frozen": False}
        self.job = node.job(7, cpus="0-3", mem_mb=100).set(**figures)
        self.step = self.job.step(0, pid=node.process(1001)).set(**figures)
        self.agent = track(node, descriptors=100)
        self.settle()

    def tick(self):
        self.agent.wait(SETTLE_SECONDS)
        return self.agent.tick()["7.0"]

    def settle(self):
        return [self.tick() for _ in range(4)][-1]


@pytest.fixture
def scene(node, track):
    return Scene(node, track)


@pytest.fixture(params=["v1", "v2"])
def either(request, tmp_path, track):
    return Scene(Node(tmp_path / "either", cgroup=request.param), track)


@pytest.fixture
def reads(monkeypatch):
    """Runs a tick, and gives the names of the step's files that it read or looked for."""
    paths, pread, content = [], os.pread, Root.content

    def read_open(descriptor, *arguments):
        paths.append(Path(f"/proc/self/fd/{descriptor}").readlink())
        return pread(descriptor, *arguments)

    def read_by_name(root, path, **options):
        paths.append(Path(root.full(path)))
        return content(root, path, **options)

    def reads(agent):
        agent.wait(SETTLE_SECONDS)
        paths.clear()
        agent.tick()
        return sorted(path.name for path in paths if "step_0" in path.parts)

    monkeypatch.setattr(os, "pread", read_open)
    monkeypatch.setattr(Root, "content", read_by_name)
    return reads


def test_a_step_that_did_nothing_has_two_files_read_and_open(either, reads):
    signs = {
        "v1": ["cpuacct.usage", "memory.usage_in_bytes"],
        "v2": ["cpu.stat", "memory.current"],
    }
    assert reads(either.agent) == signs[either.node.cgroup]
    files = (Path(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd"))
    held = [file.resolve() for file in files if file.exists()]
    mine = [
        path.name for path in held if path.is_relative_to(either.node) and "step_0" in path.parts
    ]
    assert sorted(mine) == signs[either.node.cgroup]


def test_a_busy_step_has_no_limit_read_and_no_missing_file_looked_for(scene, reads):
    for name in ("cpu.pressure", "memory.pressure", "io.pressure", "memory.peak"):
        scene.step.file(name).unlink()
    scene.tick()
    scene.step.move(cpu_seconds=2)
    assert reads(scene.agent) == ["cpu.stat", "memory.current", "memory.stat"]


def test_a_step_that_wakes_is_read_whole_on_the_same_tick(either):
    either.step.move(cpu_seconds=9, peak=7 * MIB, kinds=(2 * MIB, 3, 4))
    sample = either.tick()
    assert (sample["mem_peak_bytes"], sample["mem_shared_bytes"]) == (7 * MIB, 3)
    assert sample["cpu_used_percent"] == 50


def test_memory_that_is_taken_from_a_sleeping_step_shows(either):
    either.step.move(used=MIB // 2, kinds=(MIB // 2, 0, 0))
    assert either.tick()["mem_anon_bytes"] == MIB // 2


def test_memory_stat_may_catch_up_after_the_work_has_stopped(scene):
    scene.step.move(cpu_seconds=2)
    for _ in range(4):
        scene.agent.wait(0.4)
        scene.agent.tick()
    scene.step.move(kinds=(5, 0, 0))
    assert scene.tick()["mem_anon_bytes"] == 5


def test_pressure_is_followed_until_it_has_faded(scene):
    scene.step.move(cpu_seconds=2, pressure=(40, 0))
    assert scene.settle()["cpu_pressure_percent"] == 40
    scene.step.move(pressure=(3, 0))
    assert scene.tick()["cpu_pressure_percent"] == 3


def test_swap_shows_once_the_node_has_any_and_until_it_is_freed(scene):
    scene.node.memory(NODE.mem_total_kb, swapped_kb=4)
    scene.step.move(used=5, swap=4096)
    assert scene.settle()["mem_swap_bytes"] == 4096
    scene.node.memory(NODE.mem_total_kb, swapped_kb=0)
    assert scene.settle()["mem_swap_bytes"] == 4096
    scene.step.move(swap=0)
    assert scene.tick()["mem_swap_bytes"] == 0


def test_huge_pages_are_followed_while_it_has_any(scene):
    for size in ("2MB", "1GB"):
        write(scene.step.file(f"hugetlb.{size}.current"), 2 * MIB)
    assert scene.settle()["mem_huge_bytes"] == 4 * MIB
    move_counter(scene.step.file("hugetlb.2MB.current"), 0)
    assert scene.tick()["mem_huge_bytes"] == 2 * MIB


@pytest.mark.parametrize("is_late", [False, True], ids=["at once", "after the node's count"])
def test_an_oom_kill_shows_when_the_nodes_count_moves(either, is_late):
    either.node.oom_kills(1)
    if is_late:
        either.tick()
    either.step.move(oom_kills=1)
    assert either.tick()["oom_kills"] == 1


def test_without_the_nodes_count_each_cgroups_kills_are_read(either):
    (either.node.path / "proc/vmstat").unlink()
    either.settle()
    either.step.move(oom_kills=2)
    assert either.tick()["oom_kills"] == 2


def test_on_v1_a_kill_in_a_tasks_cgroup_shows(tmp_path, track):
    scene = Scene(Node(tmp_path / "v1", cgroup="v1"), track)
    write(control := scene.step.file("task_0/memory.oom_control"), "oom_kill 0")
    scene.settle()
    scene.node.oom_kills(1)
    move_counter(control, "oom_kill 1")
    assert scene.settle()["oom_kills"] == 1


def test_a_limit_that_is_written_shows_on_the_next_tick(either):
    either.step.set(mem_mb=50)
    either.job.set(cpus="0-7")
    assert either.tick()["mem_allocated_bytes"] == 50 * MIB
    assert either.agent.tracker.workload().job_samples[0].cpus == 8


@pytest.mark.parametrize("ticks", range(4))
def test_a_peak_that_is_reset_shows_however_long_the_step_has_been_still(tmp_path, track, ticks):
    scene = Scene(Node(tmp_path / "v1", cgroup="v1"), track)
    scene.step.move(cpu_seconds=2, peak=9 * MIB)
    for _ in range(ticks):
        scene.tick()
    scene.step.set(peak=MIB)  # on v1, any write to the file resets it
    assert scene.tick()["mem_peak_bytes"] == MIB


@pytest.mark.parametrize("ticks", range(4))
def test_kills_that_are_written_show_however_long_the_nodes_count_has_been_still(either, ticks):
    either.node.oom_kills(1)
    for turn in range(ticks):
        either.step.move(cpu_seconds=2 + turn)
        either.tick()
    either.step.set(oom_kills=1)
    assert either.tick()["oom_kills"] == 1


def test_huge_pages_are_not_looked_for_once_their_controller_is_gone(scene, reads):
    write(counter := scene.step.file("hugetlb.2MB.current"), 0)
    scene.settle()
    counter.unlink()
    assert scene.settle()["mem_huge_bytes"] is None
    scene.step.move(cpu_seconds=2)
    assert counter.name not in reads(scene.agent)


def test_an_event_that_could_not_be_followed_up_is_made_good_by_the_next_tick(scene, monkeypatch):
    def refuse(root, path):
        raise SourceError(f"{path}: Too many open files")

    scene.step.finish()
    with monkeypatch.context() as patch:
        patch.setattr(Root, "identity", refuse)
        scene.agent.round()
    scene.agent.tick()
    scene.agent.wait(1)
    assert scene.agent.lives() == {"7.0": (1, 1)}
    assert len(scene.agent.take("source_failed")) == len(scene.agent.take("source_recovered")) == 1


def test_a_file_that_is_replaced_is_opened_again(scene):
    write(new := scene.node.path / "new", 77)
    new.rename(scene.step.file("memory.current"))
    assert scene.settle()["mem_used_bytes"] == 77


def test_a_freeze_from_above_shows(tmp_path, track):
    scene = Scene(Node(tmp_path / "v1", cgroup="v1"), track)
    scene.step.move(frozen=True)
    write(scene.node.mount / "freezer/slurm/freezer.state", "FROZEN")
    assert scene.tick()["suspended"] is True


def take_online(scene):
    scene.agent.node = NODE._replace(online=frozenset(range(2)))


def write_above(scene):
    write(scene.node.mount / SCOPE / "cpuset.cpus", "0-1")


def make_a_partition(scene):
    move_counter(scene.node.mount / "cpuset.cpus.effective", "0-1")


@pytest.mark.parametrize("narrow", [take_online, write_above, make_a_partition])
def test_effective_cpus_that_change_with_no_write_show(scene, narrow):
    write(scene.node.mount / "cpuset.cpus.effective", "0-15")
    scene.settle()
    scene.step.move(effective="0-1", cpu_seconds=1 + SETTLE_SECONDS)
    narrow(scene)
    assert scene.tick()["cpu_used_percent"] == 50


def test_files_that_come_with_a_controller_are_found(scene):
    (peak := scene.step.file("memory.peak")).unlink()
    peak.symlink_to(source := scene.node.path / "peak")
    scene.settle()
    write(source, 9 * MIB)  # the file comes to be, with no event in the cgroup
    assert scene.tick()["mem_peak_sampled"]
    write(peak.parent.parent / "cgroup.subtree_control", "+memory")
    assert scene.tick()["mem_peak_bytes"] == 9 * MIB


def test_a_write_that_an_overflow_hides_still_shows(scene):
    overflow_inotify(scene.node)
    scene.job.set(mem_mb=300)
    scene.agent.tracker.sample(NODE)  # without the scan, which would also find it
    assert scene.agent.tracker.workload().job_samples[0].mem_allocated_bytes == 300 * MIB


def test_short_of_watches_it_gives_back_its_own_and_reads_everything(scene, monkeypatch, reads):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    scene.job.step(1)
    scene.agent.wait(2)
    with monkeypatch.context() as patch:
        patch.setattr(INotify, "add_watch", refuse)
        scene.agent.tracker.sample(NODE)
    assert "memory.max" in reads(scene.agent)
    scene.agent.wait(RETRY_SECONDS)
    scene.settle()
    assert "memory.max" not in reads(scene.agent)


@pytest.mark.parametrize(("limit", "is_watched"), [(100, True), (6, False)])
def test_it_leaves_half_of_the_watches_for_finding_steps(node, track, reads, limit, is_watched):
    node.write("proc/sys/fs/inotify/max_user_watches", limit)
    assert ("memory.max" not in reads(Scene(node, track).agent)) == is_watched


def test_roots_job_has_one_task_read_until_that_is_no_longer_roots(node, track, reads):
    node.job(7).step(0, pid=(task := node.process(0))).set(**COUNTERS)
    agent = track(node)
    assert agent.tick()["7.0"]["uid"] == "0"
    assert "cgroup.procs" not in reads(agent)
    node.process(1001, pid=task)
    assert agent.tick()["7.0"]["user"] == "alice"


def test_a_helper_of_roots_does_not_hide_a_task_that_has_yet_to_call_setuid(node, track):
    task, helper = node.process(0, "slurmstepd"), node.process(0, "squashfuse")
    node.job(7).step(0, pid=f"{task}\n{helper}").set(**COUNTERS)
    agent = track(node)
    assert agent.tick()["7.0"]["uid"] == "0"
    node.process(1001, pid=task)
    assert agent.tick()["7.0"]["user"] == "alice"


@pytest.mark.parametrize("seed", range(10))
def test_whatever_the_kernel_does_a_tick_gives_what_reading_every_file_gives(either, seed):
    chance, step, node = random.Random(seed), either.step, either.node
    is_v2 = node.cgroup == "v2"

    def work(turn):
        step.move(cpu_seconds=turn, peak=turn * MIB, kinds=(turn, turn, turn))
        if is_v2:
            step.move(pressure=(chance.choice([0, 5]), 0))

    def kill(turn):
        node.oom_kills(turn)
        step.move(oom_kills=turn)

    def reclaim(turn):
        swapped = is_v2 * chance.choice([0, turn])
        node.memory(NODE.mem_total_kb, swapped_kb=swapped)
        step.move(used=turn, kinds=(0, 0, turn), **({"swap": swapped} if is_v2 else {}))

    def resize(turn):
        chance.choice([step, either.job]).set(mem_mb=turn, cpus=f"0-{turn % 16}")

    def suspend(turn):
        step.set(frozen=bool(turn % 2))

    tracker = either.agent.tracker
    for turn in range(2, 40):
        if chance.random() < 0.3:
            chance.choice([work, kill, reclaim, resize, suspend])(turn)
        either.tick()
        for unit in (*tracker.jobs(), *tracker.steps()):
            afresh = Cgroup(unit.cgroup.root, unit.cgroup.mounts, unit.cgroup.path)
            assert unit.limits == afresh.read_limits(unit.limits)
        assert unit.readings.latest == afresh.read_usage()
