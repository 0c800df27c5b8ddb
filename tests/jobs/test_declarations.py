"""Which job or step a declaration is for."""

from itertools import permutations

import pytest

from tests.support.nodes import MIB, V1_CONTROLLERS, Node
from tests.support.running import pick
from tests.support.tracking import declare, withdraw

CHANGES = ("declare", "make", "withdraw", "remove")
OVERLAPPING = [order for order in permutations(CHANGES) if set(order[:2]) == {"declare", "make"}]
AGENTS_TURNS = {
    "none": lambda agent: None,
    "one round": lambda agent: agent.round(),
    "time": lambda agent: agent.wait(2),
    "tick": lambda agent: agent.tick(),
    "reload": lambda agent: agent.reload(patterns=("other/{job}",)),
}


@pytest.mark.parametrize("turn", AGENTS_TURNS)
@pytest.mark.parametrize("order", OVERLAPPING, ids="-".join)
def test_a_declaration_and_its_cgroup_are_one_step_in_any_order(any_node, track, order, turn):
    job, made = any_node.job(7), []
    agent = track(any_node)
    changes = {
        "declare": lambda: declare(any_node, 7, 0, cpus=3),
        "make": lambda: made.append(job.step(0)),
        "withdraw": lambda: withdraw(any_node, 7, 0),
        "remove": lambda: made[0].remove(),
    }
    for name in order:
        changes[name]()
        AGENTS_TURNS[turn](agent)
    agent.wait(5)
    assert agent.lives() == {"7.0": (1, 1)}
    job.remove()
    agent.wait()
    agent.assert_each_start_precedes_its_end()
    assert agent.lines("step_ended")[0]["cpus"] == (None if turn == "none" else 3)


def test_a_declaration_that_outlives_its_cgroup_starts_no_second_step(node, track):
    agent = track(node)
    step = node.job(7).step(0)
    declare(node, 7, 0, cpus=3)
    agent.wait()
    step.remove()
    agent.wait()
    declare(node, 7, 0, cpus=4)
    assert agent.tick() == agent.reload() == {}
    assert agent.lives() == {"7.0": (1, 1)}


def test_a_step_that_is_declared_anew_between_two_rounds_is_two_steps(node, track):
    declare(node, 7, 0, cpus=1)
    agent = track(node)
    withdraw(node, 7, 0)
    declare(node, 7, 0, cpus=2)
    agent.wait()
    assert [line["cpus"] for line in agent.lines("step_started")] == [1, 2]
    assert agent.lives() == {"7.0": (2, 1)}


@pytest.mark.parametrize("order", list(permutations(["slurm", "pattern", "declare"])), ids="-".join)
def test_a_declaration_is_for_one_schedulers_job_only(node, track, order):
    agent = track(node, patterns=("system.slice/run-{job}.scope",))
    changes = {
        "slurm": lambda: node.job(7, uid=1001).step(0),
        "pattern": lambda: node.cgroup_at("system.slice/run-7.scope", pid=node.process(1002)),
        "declare": lambda: declare(node, 7, cpus=4, uid=1001, gpus=("0",)),
    }
    for name in order:
        changes[name]()
        agent.wait(2)
    steps = agent.tick()
    assert pick(steps["7.0"], "user", "cpus", "gpus") == ("alice", 4, 1)
    assert pick(steps["7"], "user", "cpus", "gpus") == ("bob", None, None)
    assert len(agent.tracker.snapshot().allocations) == 2


def test_a_declaration_finds_a_job_whose_id_comes_late(node, track):
    agent = track(node)
    declare(node, 7, cpus=4)
    node.job(7, directory="s5K1KKYAYG5D00").step(0)
    assert agent.tick()["s5K1KKYAYG5D00.0"]["cpus"] is None
    agent.inquiries.ids["s5K1KKYAYG5D00"] = "7"
    assert agent.tick()["7.0"]["cpus"] == 4
    assert len(agent.tracker.snapshot().allocations) == 1


def test_every_cgroup_of_one_schedulers_job_gets_its_figures(node, track):
    agent = track(node, patterns=("site/*/{job}/{step}",))
    for place in ("a", "b"):
        node.cgroup_at(f"site/{place}/7/0")
    for cpus in (2, 3):
        declare(node, 7, uid=1002)
        declare(node, 7, 0, cpus=cpus)
        agent.tick()
        assert [(s.user, s.cpus) for s in agent.tracker.snapshot().step_samples] == [
            ("bob", cpus)
        ] * 2


def test_a_declared_step_has_its_cgroups_figures_before_the_next_tick(node, track):
    declare(node, 7, 0, cpus=2)
    agent = track(node)
    node.job(7).step(0, cpu_seconds=3)
    agent.wait()
    (sample,) = agent.tracker.snapshot().step_samples
    assert (sample.scheduler, sample.user, sample.cpu_seconds) == ("slurm", "alice", 3)


def test_a_declared_step_keeps_its_key_while_v1_makes_its_cgroups(tmp_path, track):
    node = Node(tmp_path / "root", cgroup="v1")
    job = node.job(7)
    declare(node, 7, 0, cpus=2)
    agent = track(node)
    for controller in reversed(V1_CONTROLLERS):
        job.file("step_0", controller).mkdir(parents=True)
        agent.wait(0.01)
    assert agent.tick()["7.0"]["step_key"] == agent.lines("step_started")[0]["step_key"]


def test_a_declared_step_takes_no_figure_from_a_cgroup_that_has_had_no_task(node, track):
    declare(node, 7, 0, cpus=2)
    agent = track(node)
    step = node.job(7, mem_mb=4000).unborn_step(0)
    sample = agent.tick()["7.0"]
    step.remove()
    agent.wait()
    for line in (sample, *agent.lines("step_ended")):
        assert pick(line, "cpus", "mem_allocated_bytes", "cpu_seconds") == (2, None, None)
    assert agent.lives() == {"7.0": (1, 1)}


def test_a_step_with_no_cgroup_joins_each_run_of_its_job_and_lets_the_last_one_end(node, track):
    declare(node, 7, "x", cpus=1)
    agent = track(node)
    for uid in (1001, 1002):
        job = node.job(7, uid=uid, mem_mb=uid)
        job.step(0)
        assert agent.tick()["7.x"]["mem_allocated_bytes"] == uid * MIB
        job.remove()
        agent.wait()
    withdraw(node, 7, "x")
    agent.wait()
    counts = agent.tracker.snapshot().counts
    assert (counts.jobs_started, counts.jobs_ended) == (2, 2)


def test_a_new_declaration_is_not_for_a_run_that_has_just_ended(node, track):
    step = node.job(7).step(0)
    declare(node, 7, 0, cpus=1)
    agent = track(node)
    step.remove()
    withdraw(node, 7, 0)
    declare(node, 7, 0, cpus=2)
    agent.wait()
    assert [line["cpus"] for line in agent.lines("step_ended")] == [1]
    assert agent.tick()["7.0"]["cpus"] == 2


def test_a_cgroup_continues_the_latest_declaration_and_not_a_withdrawn_one(node, track):
    job = node.job(7)
    declare(node, 7, 0, cpus=1)
    agent = track(node)
    withdraw(node, 7, 0)
    declare(node, 7, 0, cpus=2)
    job.step(0)
    agent.wait()
    assert [line["cpus"] for line in agent.lines("step_ended")] == [1]
    assert agent.lives() == {"7.0": (2, 1)}


def test_the_totals_are_unknown_for_an_undeclared_job_with_two_declared_steps(node, track):
    declare(node, 7, 0, cpus=1)
    agent = track(node)
    assert [job.cpus for job in agent.tracker.snapshot().allocations] == [1]
    declare(node, 7, 1, cpus=2)
    agent.wait()
    assert [job.cpus for job in agent.tracker.snapshot().allocations] == [None]
