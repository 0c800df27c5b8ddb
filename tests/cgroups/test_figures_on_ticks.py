"""Whatever changes in a cgroup shows on the next tick, though the kernel raises no event for it."""

import errno
import os
import random
from pathlib import Path

import pytest

from agent.errors import SourceError
from agent.node.root import Root
from tests.support import descriptors
from tests.support.nodes import MIB, Node, move_counter, write
from tests.support.running import pick

COUNTERS = {"cpu_seconds": 1, "used": MIB, "peak": MIB, "kinds": (MIB, 0, 0), "oom_kills": 0}
OF_V2 = {"swap": 0, "waited": (0, 0, 0), "effective": "0-3"}


class Scene:
    """One job with one step, which has been idle for many ticks."""

    def __init__(self, node, track, descriptors=100):
        self.node = node
        figures = COUNTERS | (OF_V2 if node.cgroup == "v2" else {}) | {"frozen": False}
        self.job = node.job(7, cpus="0-3", mem_mb=100).set(**figures)
        self.step = self.job.step(0, pid=node.process(1001)).set(**figures)
        self.agent = track(node, descriptors=descriptors)
        for _ in range(4):
            self.tick()

    def tick(self):
        self.agent.wait(4)
        return self.agent.tick()["7.0"]

    def open_files(self):
        files = map(Path, descriptors.open_files())
        return [file.name for file in files if file.is_relative_to(self.node.mount)]


@pytest.fixture
def scene(node, track):
    return Scene(node, track)


@pytest.fixture(params=["v1", "v2"])
def either(request, tmp_path, track):
    return Scene(Node(tmp_path / "either", cgroup=request.param), track)


def test_a_step_that_wakes_and_gets_no_cpu_shows_its_pressure(scene):
    scene.step.move(pressure=(99, 0))
    assert scene.tick()["cpu_pressure_percent"] == 99


def test_a_limit_shows_however_it_was_written(either):
    either.step.move(mem_mb=50)
    either.job.move(cpus="0-7")
    assert either.tick()["mem_allocated_bytes"] == 50 * MIB
    assert either.agent.tracker.snapshot().job_samples[0].cpus == 8


def test_use_is_of_the_effective_cpus_that_are_left(scene):
    scene.step.move(effective="0-1", cpu_seconds=5)
    assert scene.tick()["cpu_used_percent"] == 50


def test_on_v1_a_kill_in_a_tasks_cgroup_shows(tmp_path, track):
    scene = Scene(Node(tmp_path / "v1", cgroup="v1"), track)
    write(control := scene.step.file("task_0/memory.oom_control"), "oom_kill 0")
    scene.tick()
    move_counter(control, "oom_kill 1")
    assert scene.tick()["oom_kills"] == 1


def test_files_that_come_with_a_controller_are_found(node, track):
    step = node.job(7).step(0, used=5)
    agent = track(node, descriptors=100)
    assert pick(agent.tick()["7.0"], "mem_peak_sampled", "mem_huge_bytes") == (True, None)
    step.set(peak=9 * MIB)
    for size in ("2MB", "1GB"):
        write(step.file(f"hugetlb.{size}.current"), 2 * MIB)
    assert pick(agent.tick()["7.0"], "mem_peak_bytes", "mem_huge_bytes") == (9 * MIB, 4 * MIB)
    move_counter(step.file("hugetlb.1GB.current"), 0)
    assert agent.tick()["7.0"]["mem_huge_bytes"] == 2 * MIB


@pytest.mark.parametrize(
    ("error", "expected"), [(errno.EOPNOTSUPP, None), (errno.ENODEV, 7)], ids=["psi=0", "remade"]
)
def test_an_open_file_that_the_kernel_refuses_is_no_failure(
    node, track, monkeypatch, error, expected
):
    def refuse(descriptor, *rest):
        if Path(f"/proc/self/fd/{descriptor}").readlink().name == "cpu.pressure":
            raise OSError(error, os.strerror(error))
        return pread(descriptor, *rest)

    pread = os.pread
    monkeypatch.setattr(os, "pread", refuse)
    scene = Scene(node, track)
    scene.step.move(pressure=(7, 3))
    assert pick(scene.tick(), "cpu_pressure_percent", "mem_pressure_percent") == (expected, 3)
    assert scene.agent.lines("source_failed") == []


def test_a_garbled_file_is_named_and_costs_only_its_figure_until_it_is_mended(scene):
    move_counter(scene.step.file("memory.current"), "lots")
    for _ in range(2):
        assert pick(scene.tick(), "mem_used_bytes", "cpu_seconds") == (None, 1)
    (failure,) = scene.agent.take("source_failed")
    assert "memory.current: expected a number" in failure["error"]
    scene.step.move(used=5)
    assert scene.tick()["mem_used_bytes"] == 5
    assert scene.agent.sources.failures == {}


def test_no_file_stays_open_once_its_job_has_ended(either):
    assert "memory.stat" in either.open_files()
    either.step.remove()
    either.job.remove()
    either.agent.wait(2)
    assert either.open_files() == []


def test_reading_a_job_afresh_changes_nothing_that_is_kept(scene):
    tracker, before = scene.agent.tracker, scene.agent.tracker.snapshot()
    scene.agent.wait(2)
    scene.step.move(cpu_seconds=9, kinds=(50 * MIB, 0, 0))
    step, job = tracker.read_afresh({before.job_samples[0].job_key}, scene.agent.node)
    assert (step.cpu_seconds, step.cpu_used_percent) == (9, 100)
    assert step.mem_needed_peak_bytes == job.mem_needed_peak_bytes == 50 * MIB
    assert tracker.snapshot() == before
    scene.step.move(kinds=(MIB, 0, 0))
    assert scene.tick()["mem_needed_peak_bytes"] == MIB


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


def test_a_helper_of_roots_does_not_hide_a_task_that_has_yet_to_call_setuid(node, track):
    task, helper = node.process(0, "slurmstepd"), node.process(0, "squashfuse")
    node.job(7).step(0, pid=f"{task}\n{helper}").set(**COUNTERS)
    agent = track(node)
    assert agent.tick()["7.0"]["uid"] == "0"
    node.process(1001, pid=task)
    assert agent.tick()["7.0"]["user"] == "alice"


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("seed", range(5))
def test_open_files_give_what_reading_by_name_gives(tmp_path, track, version, seed):
    """With 20 descriptors, some of a cgroup's files are read each way."""
    chance = random.Random(seed)
    scenes = [Scene(Node(tmp_path / str(n), cgroup=version), track, n) for n in (0, 20, 100)]
    for turn in range(2, 20):
        figures = {"cpu_seconds": turn, "used": turn, "peak": turn * MIB, "oom_kills": turn}
        figures |= {"kinds": (turn,) * 3, "mem_mb": turn, "cpus": f"0-{turn % 16}"}
        figures |= {"frozen": turn % 2, **({"swap": turn} if version == "v2" else {})}
        changes = dict(chance.sample(sorted(figures.items()), chance.randrange(3)))
        for scene in scenes:
            scene.step.move(**changes)
        samples = [scene.tick() | {"job_key": None, "step_key": None} for scene in scenes]
        assert samples[0] == samples[1] == samples[2]
        assert samples[0]["mem_used_bytes"] == changes.get("used", samples[0]["mem_used_bytes"])
