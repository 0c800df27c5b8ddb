"""Starts and ends, from the real daemon. At an interval of an hour only inotify can tell."""

import shutil
import subprocess
import sys
import time
from unittest import mock

import pytest

from tests.support import descriptors
from tests.support.nodes import GIB, MIB, SCOPE, Node, write
from tests.support.running import HOUR, pick, until
from tests.support.skips import NEEDS_USER_NAMESPACE
from tests.support.tracking import lives_in, overflow_inotify


def lives(daemon):
    return lives_in(daemon.lines())


def catch_up(daemon, node, job=999):
    """Wait until the daemon has dealt with all that happened before now."""
    step = node.job(job).step("0")
    daemon.wait_for("step_started", job=str(job))
    step.remove()
    daemon.wait_for("step_ended", job=str(job))


def test_a_step_starts_when_populated_and_ends_with_its_final_counters(node, start):
    daemon = start(node, interval=HOUR)
    step = node.job(7, cpus="0-7", mem_mb=8192).unborn_step(0)
    catch_up(daemon, node)
    assert daemon.lines("step_started", job="7") == []

    step.set(cpus="0-1", mem_mb=1024, pid=node.process(1001), populated=True)
    started = daemon.wait_for("step_started", job="7")
    assert pick(started, "cpus", "mem_allocated_bytes", "user") == (2, GIB, "alice")
    assert not started["already_running"]
    assert pick(daemon.get("node"), "steps", "cpus_allocated") == (1, 8)

    step.finish(cpu_seconds=0.01, peak=256 * MIB, oom_kills=2)
    ended = daemon.wait_for("step_ended", job="7")
    assert pick(ended, "step_key", "cpu_seconds", "oom_kills") == (started["step_key"], 0.01, 2)
    assert pick(ended, "mem_peak_sampled", "mem_peak_bytes") == (False, 256 * MIB)
    assert ended["complete"] is True
    efficiency = 100 * 0.01 / (ended["wall_seconds"] * 2)
    assert ended["cpu_efficiency_percent"] == pytest.approx(efficiency, rel=0.2, abs=0.1)
    assert daemon.get("steps")["steps"] == []
    assert daemon.get("ended?job=7")["steps"][0].items() <= ended.items()

    step.remove()
    catch_up(daemon, node, 1000)
    assert lives(daemon)["7.0"] == (1, 1)


def test_a_step_that_is_built_in_plain_sight_is_followed(node, start):
    daemon = start(node, interval=HOUR)
    user = node.mount / SCOPE / "job_7/step_0/user"
    for directory in reversed([user, *list(user.parents)[:4]]):
        directory.mkdir()
        daemon.get("status")  # so that it has seen each directory empty
    write(user / "cpuset.cpus", "0-3")
    write(user / "cgroup.events", "populated 1")
    assert daemon.wait_for("step_started")["cpus"] == 4


def test_an_empty_step_with_cpu_time_has_run(node, start):
    daemon = start(node, interval=HOUR)
    node.job(7, cpus="0").step(0, cpu_seconds=0.004, populated=False)
    ended = daemon.wait_for("step_ended")
    assert pick(ended, "cpus", "cpu_seconds", "complete", "wall_seconds") == (1, 0.004, True, None)
    assert lives(daemon) == {"7.0": (1, 1)}


def test_a_missed_final_read_and_a_sampled_peak_are_said(node, start):
    step = node.job(7, mem_mb=1024).step(0, used=512 * MIB)
    daemon = start(node)
    step.set(used=MIB, cpu_seconds=5)
    daemon.wait_for("step_sample", cpu_seconds=5)
    step.remove()
    ended = daemon.wait_for("step_ended")
    assert pick(ended, "mem_peak_bytes", "mem_peak_sampled", "complete") == (512 * MIB, True, False)
    assert pick(ended, "cpu_seconds", "mem_allocated_bytes") == (5, GIB)


def test_a_step_from_before_the_agent_is_marked_and_has_no_wall_time(node, start):
    step = node.job(7).step(0)
    daemon = start(node, interval=HOUR)
    assert daemon.wait_for("step_started")["already_running"]
    step.finish()
    ended = daemon.wait_for("step_ended")
    assert pick(ended, "wall_seconds", "cpu_efficiency_percent", "complete") == (None, None, True)


def test_an_extern_step_starts_empty_and_outlives_its_visitors(node, start):
    daemon = start(node, interval=HOUR)
    job = node.job(7, cpus="0-3")
    extern = job.unborn_step("extern")
    assert daemon.wait_for("step_started")["cpus"] == 4
    extern.set(populated=True, cpu_seconds=1)
    daemon.get("status")
    extern.finish()
    job.step(0).finish()
    daemon.wait_for("step_ended", step="0")
    assert lives(daemon)["7.extern"] == (1, 0)
    job.remove()
    assert daemon.wait_for("step_ended", step="extern")["cpu_seconds"] == 1


def test_v1_steps_start_and_end_once_and_are_not_complete(tmp_path, start):
    node = Node(tmp_path / "root", cgroup="v1")
    daemon = start(node, interval=HOUR)
    step = node.job(7, cpus="0-7", mem_mb=8192).step(0, cpus="0-1")
    assert pick(daemon.wait_for("step_started"), "cpus", "user") == (2, "alice")
    step.remove()
    assert pick(daemon.wait_for("step_ended"), "cpus", "complete") == (2, False)
    assert lives(daemon) == {"7.0": (1, 1)}


@pytest.mark.parametrize("cgroup", ["v1", "v2"])
def test_steps_that_come_and_go_unseen_still_get_both_lines(tmp_path, start, cgroup):
    node = Node(tmp_path / "root", cgroup=cgroup)
    job = node.job(7)
    daemon = start(node, interval=HOUR)
    daemon.freeze()
    for number in range(20):
        job.step(number).remove()
    daemon.thaw()
    for number in range(20, 100):
        job.step(number).remove()
    daemon.wait_for("step_ended", 100)
    assert lives(daemon) == {f"7.{number}": (1, 1) for number in range(100)}
    assert daemon.lines("step_ended", step="0")[0]["cpu_seconds"] is None


@pytest.mark.parametrize(("cgroup", "top"), [("v2", "job_7"), ("v1", "uid_1002")])
def test_a_whole_job_that_came_and_went_unseen_is_reported_as_a_loss(tmp_path, start, cgroup, top):
    node = Node(tmp_path / "root", cgroup=cgroup)
    node.job(1)
    daemon = start(node, interval=HOUR)
    daemon.freeze()
    node.job(7, uid=1002).step(0)
    for directory in list(node.mount.rglob(top)):
        shutil.rmtree(directory)
    daemon.thaw()
    assert f"{top} came and went" in daemon.wait_for("source_failed", source="inotify")["error"]


def test_a_requeued_job_is_another_step_with_another_key(node, start):
    job = node.job(7)
    job.step(0, cpu_seconds=50)
    daemon = start(node, interval=HOUR)
    daemon.freeze()
    job.remove()
    node.job(7).step(0, cpu_seconds=1)
    daemon.thaw()
    second = daemon.wait_for("step_started", 2)
    ended = daemon.wait_for("step_ended")
    assert ended["step_key"] == daemon.lines("step_started")[0]["step_key"] != second["step_key"]
    assert (ended["cpu_seconds"], second["cpu_seconds"]) == (50, 1)


def test_a_sluids_start_line_has_the_job_id(node, start):
    daemon = start(node, interval=HOUR)
    node.job(4711, directory="s5K1KKYAYG5D00").step(0)
    assert daemon.wait_for("step_started")["job"] == "4711"


def test_use_is_measured_against_the_effective_cpus(node, start):
    def tick():
        """The times between which it fell."""
        before = time.monotonic()
        daemon.reload("")
        return before, time.monotonic()

    job = node.job(7, cpus="0-3")
    steps = job.step(0, effective="0-3"), job.step(1, effective="0")
    daemon = start(node, interval=HOUR)
    assert daemon.wait_for("step_sample")["cpu_used_percent"] is None
    first = tick()
    for step in steps:
        step.set(cpu_seconds=101)
    # The longer the span, the closer the bounds. They hold on a machine of any speed.
    until(lambda: daemon.get("status")["sample_age_seconds"] > 0.5)
    second = tick()
    shortest, longest = second[0] - first[1], second[1] - first[0]
    for step, cpus in zip(daemon.get("steps")["steps"], (4, 1), strict=True):
        assert 100 / longest <= cpus * step["cpu_used_percent"] / 100 <= 100 / shortest


def test_only_so_many_ended_steps_are_kept(node, start, cli):
    job = node.job(7)
    daemon = start(node, "steps: {keep_ended: 2}", HOUR)
    for number in range(3):
        job.step(number).remove()
        daemon.wait_for("step_ended", number + 1)
    kept = cli("steps", "--ended", "--json", "--socket", daemon.socket).records
    assert [step["step"] for step in kept] == ["1", "2"]
    assert "7.2" in cli("steps", "--ended", "--socket", daemon.socket).out


def test_an_end_that_is_being_held_is_written_at_stop(node, start):
    step = node.job(7).step(0)
    daemon = start(node, interval=HOUR)
    step.finish()
    assert daemon.stop() == 0
    assert lives(daemon) == {"7.0": (1, 1)}


def test_no_watch_outlives_its_step(node, start):
    def watches():
        return len(descriptors.watches(daemon.process.pid))

    node.job(1)
    daemon = start(node, interval=HOUR)
    before = watches()
    job = node.job(7)
    job.steps(10)
    daemon.wait_for("step_started", 10)
    assert watches() == before + 11
    (node.mount / job.path).rename(node.path / "kept-elsewhere")
    daemon.wait_for("step_ended", 10)
    assert watches() == before


def test_an_overflow_is_said_and_made_good_by_a_rescan(node, start):
    job = node.job(7)
    leaving = job.step(0)
    daemon = start(node, interval=HOUR)
    daemon.freeze()
    overflow_inotify(node)
    leaving.remove()
    job.step(1)
    daemon.thaw()
    assert "overflowed" in daemon.wait_for("source_failed", source="inotify")["error"]
    daemon.wait_for("source_recovered", source="inotify")
    until(lambda: lives(daemon) == {"7.0": (1, 1), "7.1": (1, 0)})


@pytest.mark.parametrize(("limit", "value"), [("watches", 2), ("instances", 0)])
def test_without_enough_of_inotify_it_rescans_and_says_so(node, start, limit, value):
    # The limit is lowered in a user namespace of the daemon's own, and nowhere else.
    script = f'echo {value} >/proc/sys/user/max_inotify_{limit} && exec "$@"'
    wrapper = ["unshare", "--user", "--map-root-user", "sh", "-c", script, "-"]
    probe = shutil.which("unshare") and subprocess.run([*wrapper, "true"], capture_output=True)
    if not probe or probe.returncode:
        pytest.skip(NEEDS_USER_NAMESPACE)
    job = node.job(7)
    daemon = start(node, wrapper=wrapper)
    step = job.step(0)
    daemon.wait_for("step_started")
    step.remove()
    assert daemon.wait_for("step_ended")["wall_seconds"] is None
    (failure,) = daemon.lines("source_failed")
    assert f"fs.inotify.max_user_{limit}" in failure["error"]
    assert lives(daemon) == {"7.0": (1, 1)}


@pytest.mark.parametrize("name", ["0", "extern"])
def test_a_step_that_ran_wholly_unseen_is_not_complete(node, start, name):
    daemon = start(node, interval=HOUR)
    step = node.job(7, cpus="0-7").unborn_step(name)
    if name == "extern":
        daemon.wait_for("step_started")
    catch_up(daemon, node)
    daemon.freeze()
    step.set(cpus="0", mem_mb=100, cpu_seconds=5, populated=True).finish().remove()
    daemon.thaw()
    ended = daemon.wait_for("step_ended", job="7")
    assert not ended["complete"]
    if name == "0":
        assert pick(ended, "cpus", "mem_scaling", "cpu_seconds", "oom_kills") == (None,) * 4


def test_a_v1_parent_that_is_remade_in_one_hierarchy_ends_no_step(tmp_path, start):
    node = Node(tmp_path / "root", cgroup="v1")
    node.job(8).step(0)
    parent = node.mount / "cpuset/slurm/uid_1001"
    parent.mkdir(parents=True)
    daemon = start(node, interval=HOUR)
    daemon.freeze()
    parent.rmdir()
    parent.mkdir()
    daemon.thaw()
    catch_up(daemon, node)
    assert lives(daemon)["8.0"] == (1, 0)


def test_a_root_that_is_swapped_for_a_copy_gives_each_key_one_start(node, start, tmp_path):
    for job in range(3):
        node.job(job).step(0)
    shutil.copytree(node.path, tmp_path / "copy")
    daemon = start(node, interval=HOUR)
    node.path.rename(tmp_path / "old")
    (tmp_path / "copy").rename(node.path)
    shutil.rmtree(tmp_path / "old")
    daemon.wait_for("step_started", 6)
    catch_up(daemon, node)
    assert lives(daemon) == {"0.0": (2, 1), "1.0": (2, 1), "2.0": (2, 1), "999.0": (1, 1)}


def test_a_step_that_a_routine_scan_finds_first_still_has_its_wall_time(node, start):
    job = node.job(7)
    daemon = start(node, interval=0.01)
    for number in range(30):
        step = job.step(number)
        daemon.wait_for("step_started", step=str(number))
        step.remove()
    daemon.wait_for("step_ended", 30)
    assert None not in [line["wall_seconds"] for line in daemon.lines("step_ended")]


def test_no_jobs_name_is_interned_since_python_3_12_would_never_free_it(node, track):
    agent = track(node)
    job = node.job(7654321)
    job.step(0)
    with mock.patch.object(sys, "intern", side_effect=sys.intern) as intern:
        agent.wait(1)
        agent.tick()
    assert agent.lives() == {"7654321.0": (1, 0)}
    assert [call for call in intern.call_args_list if "7654321" in call.args[0]] == []
