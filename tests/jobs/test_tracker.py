"""The tracker on a fake root, with a clock that the test moves."""

import gc
import os
import shutil
from select import select

import pytest

from agent.jobs.usage import records
from agent.node.inotify import Watch
from agent.node.root import Root
from tests.support.nodes import V1_CONTROLLERS, Node, write
from tests.support.running import pick
from tests.support.tracking import declare, overflow_inotify

SLUID = "s5K1KKYAYG5D00"


def test_a_task_epilog_belongs_to_the_step_that_it_follows(node, track):
    agent = track(node)
    step = node.job(7).step(0)
    agent.wait(10)
    step.finish(cpu_seconds=2)
    agent.wait(0.4)
    step.set(populated=True)
    agent.wait(1)
    step.finish(cpu_seconds=3)
    agent.wait(0.4)
    assert agent.lives() == {"7.0": (1, 0)}
    agent.wait(0.2)
    (ended,) = agent.lines("step_ended")
    assert pick(ended, "cpu_seconds", "wall_seconds", "complete") == (3, 11.4, True)


def test_the_owner_is_asked_for_again_until_the_task_has_called_setuid(node, track):
    agent = track(node)
    pid = node.process(0, "slurmstepd")
    node.job(7).step(0, pid=pid)
    agent.wait(0.05)
    assert agent.lines("step_started") == []
    node.process(1002, pid=pid)
    agent.wait(0.005)
    assert [line["user"] for line in agent.lines("step_started")] == ["bob"]


def test_an_owner_who_is_unknown_at_the_start_is_asked_for_on_each_tick(node, track):
    agent = track(node)
    pid = node.process(0, "slurmstepd")
    node.job(7).step(0, pid=pid)
    agent.wait(5)
    assert [line["uid"] for line in agent.lines("step_started")] == [None]
    node.process(1002, pid=pid)
    assert agent.tick()["7.0"]["user"] == "bob"


def test_a_task_with_uid_0_is_roots_only_after_two_seconds(node, track):
    agent = track(node)
    node.job(7, uid=0).step(0)
    agent.wait(1.5)
    assert agent.tick()["7.0"]["uid"] is None
    agent.wait(0.5)
    assert pick(agent.tick()["7.0"], "uid", "user") == ("0", "root")


def test_roots_short_job_has_its_owner_at_the_end(node, track):
    agent = track(node)
    step = node.job(7, uid=0).step(0)
    agent.wait(0.1)
    step.finish()
    agent.wait(1)
    assert [line["user"] for line in agent.lines("step_ended")] == ["root"]


def test_a_users_task_that_follows_roots_prologue_makes_the_job_that_users(node, track):
    pid = node.process(0, "prologue")
    node.cgroup_at("pbs_jobs.service/jobid/7", pid=pid)
    agent = track(node)
    assert agent.tick()["7"]["user"] == "root"
    node.process(1001, pid=pid)
    assert agent.tick()["7"]["user"] == "alice"


def test_roots_two_seconds_count_from_its_first_task(node, track):
    agent = track(node)
    step = node.job(7).unborn_step(0)
    agent.wait(5)
    step.set(pid=(pid := node.process(0)), populated=True)
    agent.wait(0.05)
    node.process(1001, pid=pid)
    agent.wait(0.05)
    assert [line["user"] for line in agent.lines("step_started")] == ["alice"]


def test_a_step_whose_first_task_comes_after_the_agent_was_not_already_running(node, track):
    step = node.job(7).unborn_step(0)
    agent = track(node)
    step.set(populated=True)
    agent.wait(2)
    assert [line["already_running"] for line in agent.lines("step_started")] == [False]


def test_on_v1_a_start_has_the_limits_and_the_key_of_the_finished_cgroup(tmp_path, track):
    node = Node(tmp_path / "root", cgroup="v1")
    job = node.job(7)
    agent = track(node)
    for controller in reversed(V1_CONTROLLERS):
        job.file("step_0", controller).mkdir(parents=True)
        agent.wait(0.01)
    write(job.file("step_0/cpuset.cpus", "cpuset"), "0-2")
    agent.wait(1)
    (started,) = agent.lines("step_started")
    assert started["cpus"] == 3
    assert started["step_key"] == track(node).tick()["7.0"]["step_key"]


def test_on_v1_a_start_has_the_limits_that_were_written_while_it_waited(tmp_path, track):
    node = Node(tmp_path / "root", cgroup="v1")
    agent = track(node)
    step = node.job(7, cpus="0-7").step(0)
    agent.wait(0.3)
    step.set(cpus="0-2")
    agent.wait(1)
    assert [line["cpus"] for line in agent.lines("step_started")] == [3]


def test_a_v1_step_that_moves_between_hierarchies_during_a_pass_does_not_end(
    tmp_path, track, monkeypatch
):
    def identity(root, path):
        found = real_identity(root, path)
        if path.endswith("step_0") and old.exists():  # just after the first hierarchy is read
            new.mkdir(parents=True)
            old.rmdir()
        return found

    node = Node(tmp_path / "root", cgroup="v1")
    job = node.job(7)
    new, old = (job.file("step_0", name) for name in ("freezer", "cpuset"))
    old.mkdir(parents=True)
    agent = track(node)
    real_identity = Root.identity
    monkeypatch.setattr(Root, "identity", identity)
    assert list(agent.reload()) == ["7.0"]
    assert agent.lives() == {"7.0": (1, 0)}


def test_a_reboot_gives_new_keys(node, track):
    node.job(7).step(0)
    keys = []
    for boot in ("a", "a", "b"):
        node.write("proc/sys/kernel/random/boot_id", boot)
        keys.append(track(node).tick()["7.0"]["step_key"])
    assert keys[0] == keys[1] != keys[2]


def test_a_step_that_inotify_missed_is_found_within_an_hour(node, track):
    job = node.job(7)
    agent = track(node)
    job.step(0)
    while select([agent.discovery.descriptor], [], [], 0)[0]:
        os.read(agent.discovery.descriptor, 65536)  # the test takes the events away
    agent.wait(3500)
    assert agent.tick() == {}
    agent.wait(100)
    assert list(agent.tick()) == ["7.0"]


def test_while_the_cgroups_are_away_only_declared_steps_are_sampled(node, track):
    node.job(7).step(0)
    declare(node, 8, 0, cpus=1)
    agent = track(node)
    node.mount.rename(node.path / "away")
    assert list(agent.tick()) == ["8.0"]
    (node.path / "away").rename(node.mount)
    assert list(agent.tick()) == ["7.0", "8.0"]


def test_a_failing_step_is_known_by_its_job_id_once_that_is_found(node, track):
    write(node.job(7, directory=SLUID).step(0).file("memory.current"), "garbage")
    agent = track(node)
    assert list(agent.sources.failures) == [f"step {SLUID}.0"]
    agent.inquiries.ids[SLUID] = "7"
    agent.tick()
    assert list(agent.sources.failures) == ["step 7.0"]


def test_an_exception_in_the_search_for_one_jobs_id_stops_no_step(node, track):
    agent = track(node)
    agent.inquiries.resolve = lambda job: 1 / 0
    node.job(7, directory=SLUID).step(0)
    node.job(8).step(0)
    assert set(agent.tick()) == {f"{SLUID}.0", "8.0"}
    assert len(agent.take("internal_error")) == 1


@pytest.mark.parametrize("question", ["user", "id", "grant"])
def test_a_line_waits_one_second_for_an_answer(node, track, question):
    agent = track(node)
    agent.inquiries.awaited.add(question)
    node.job(7, directory=SLUID if question == "id" else None).step(0)
    agent.wait(0.95)
    assert agent.lines("step_started") == []
    agent.wait(0.2)
    assert len(agent.lines("step_started")) == 1


def test_stopping_writes_a_line_that_was_waiting(node, track):
    agent = track(node)
    agent.inquiries.awaited.add("user")
    node.job(7).step(0).finish()
    agent.wait(0.1)
    agent.stop()
    assert agent.lives() == {"7.0": (1, 1)}


def test_a_job_starts_with_its_first_step_and_ends_with_its_own_cgroup(any_node, track):
    def counts():
        agent.wait(2)
        counts = agent.tracker.snapshot().counts
        return counts.jobs_started, counts.jobs_ended

    agent = track(any_node)
    job = any_node.job(7)
    assert counts() == (0, 0)
    for number in range(2):
        step = job.step(number)
        assert counts() == (1, 0)
        step.remove()
        assert counts() == (1, 0)
    job.remove()
    assert counts() == (1, 1)


def test_two_schedulers_jobs_with_one_id_are_two_jobs(node, track):
    node.job(7, uid=1001, cpus="0-1").step(0)
    node.cgroup_at("pbs_jobs.service/jobid/7", cpus="2-5", pid=node.process(1002))
    agent = track(node)
    assert {pick(step, "scheduler", "user", "cpus") for step in agent.tick().values()} == {
        ("slurm", "alice", 2),
        ("pbs", "bob", 4),
    }
    assert len(agent.tracker.snapshot().allocations) == 2


def test_on_v1_the_kills_of_tasks_that_come_and_go_add_up(tmp_path, track):
    node = Node(tmp_path / "root", cgroup="v1")
    step = node.job(7).step(0)
    agent = track(node)
    for number, (kills, total) in enumerate([(2, 2), (1, 3), (1, 4)]):
        write(step.file(f"task_{number}/memory.oom_control"), f"oom_kill {kills}")
        assert agent.tick()["7.0"]["oom_kills"] == agent.tick()["7.0"]["oom_kills"] == total
        shutil.rmtree(step.file(f"task_{number}"))
    step.remove()
    agent.wait()
    assert agent.lines("step_ended")[0]["oom_kills"] == 4
    assert agent.tracker.snapshot().counts.oom_kills == 4


def test_kills_from_before_the_agent_are_the_steps_but_not_in_the_agents_count(node, track):
    step = node.job(7).step(0, oom_kills=2)
    agent = track(node)
    step.set(oom_kills=3)
    assert agent.tick()["7.0"]["oom_kills"] == 3
    assert agent.tracker.snapshot().counts.oom_kills == 1


@pytest.mark.parametrize("record", ["sample", "ended"])
def test_an_exception_in_one_steps_record_costs_only_that_step(node, track, monkeypatch, record):
    def faulty(step, *rest):
        if step.id == "1":
            raise ZeroDivisionError
        return sound(step, *rest)

    sound = getattr(records, record)
    monkeypatch.setattr(records, record, faulty)
    agent = track(node)
    steps = node.job(7).steps(3)
    for _ in range(3):
        assert {"7.0", "7.2"} <= agent.tick().keys()
        assert agent.tracker.snapshot().step_count == 3
    for step in steps:
        step.remove()
    agent.wait()
    assert pick(agent.lives(), "7.0", "7.2") == ((1, 1), (1, 1))
    assert agent.tracker.snapshot().step_count == 0
    (error,) = agent.take("internal_error")
    assert "ZeroDivisionError" in error["message"]
    assert [line["source"] for line in agent.lines("source_failed")] == ["step 7.1"]
    assert agent.sources.failures == {}


def test_a_v1_count_of_kills_never_goes_down(tmp_path, track):
    node = Node(tmp_path / "root", cgroup="v1")
    step = node.job(7).step(0, oom_kills=2)
    agent = track(node)
    step.set(oom_kills=0)
    assert agent.tick()["7.0"]["oom_kills"] == 2


def test_a_cpu_time_that_goes_down_gives_no_rate(node, track):
    step = node.job(7).step(0, cpu_seconds=10)
    agent = track(node)
    step.set(cpu_seconds=5)
    agent.wait(1)
    assert agent.tick()["7.0"]["cpu_used_percent"] is None


@pytest.mark.parametrize(("read_after", "efficiency"), [(600, 25), (400, None)])
def test_efficiency_needs_a_reading_of_at_least_half_of_the_step(
    node, track, read_after, efficiency
):
    agent = track(node)
    step = node.job(7, cpus="0-1").step(0)
    agent.wait(read_after)
    step.set(cpu_seconds=300)
    agent.tick()
    agent.wait(1000 - read_after)
    step.remove()
    agent.wait()
    (ended,) = agent.lines("step_ended")
    assert pick(ended, "wall_seconds", "cpu_efficiency_percent") == (1000, efficiency)


def test_nothing_is_kept_of_steps_whose_ends_an_overflow_hid(node, track):
    def watches():
        gc.collect()
        return sum(isinstance(each, Watch) for each in gc.get_objects())

    job = node.job(7)
    agent = track(node)
    before, steps = watches(), job.steps(5)
    agent.wait()
    overflow_inotify(node)
    for step in steps:
        step.remove()
    agent.tick()
    assert watches() <= before
