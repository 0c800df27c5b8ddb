"""The tracker on a fake root, with a clock that the test moves."""

import shutil

import pytest

from agent.jobs import records
from tests.support.nodes import Node, write
from tests.support.running import pick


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


@pytest.mark.parametrize("question", ["user", "id", "grant"])
def test_a_line_waits_one_second_for_an_answer(node, track, question):
    agent = track(node)
    agent.inquiries.awaited.add(question)
    node.job(7, directory="s5K1KKYAYG5D00" if question == "id" else None).step(0)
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
        tally = agent.tracker.workload().tally
        return tally.jobs_started, tally.jobs_ended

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
    assert len(agent.tracker.workload().jobs) == 2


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
    assert agent.tracker.workload().tally.oom_kills == 4


def test_kills_from_before_the_agent_are_the_steps_but_not_in_the_agents_count(node, track):
    step = node.job(7).step(0, oom_kills=2)
    agent = track(node)
    step.set(oom_kills=3)
    assert agent.tick()["7.0"]["oom_kills"] == 3
    assert agent.tracker.workload().tally.oom_kills == 1


@pytest.mark.parametrize("record", ["started", "sample", "ended"])
def test_an_exception_in_one_steps_record_costs_only_that_step(node, track, monkeypatch, record):
    def faulty(step, capacity):
        if step.id == "1":
            raise ZeroDivisionError
        return sound(step, capacity)

    sound = getattr(records, record)
    monkeypatch.setattr(records, record, faulty)
    agent = track(node)
    steps = node.job(7).steps(3)
    for _ in range(3):
        assert {"7.0", "7.2"} <= agent.tick().keys()
        assert agent.tracker.workload().step_count == 3
    for step in steps:
        step.remove()
    agent.wait()
    assert pick(agent.lives(), "7.0", "7.2") == ((1, 1), (1, 1))
    assert agent.tracker.workload().step_count == 0
    (error,) = agent.take("internal_error")
    assert "ZeroDivisionError" in error["message"]
    assert [line["source"] for line in agent.lines("source_failed")] == ["step 7.1"]
    assert agent.sources.failures == {}
