"""Which job or step a declaration is for."""

from itertools import permutations

import pytest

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
    assert len(agent.tracker.workload().jobs) == 2


def test_a_declaration_finds_a_job_whose_id_comes_late(node, track):
    agent = track(node)
    declare(node, 7, cpus=4)
    node.job(7, directory="s5K1KKYAYG5D00").step(0)
    assert agent.tick()["s5K1KKYAYG5D00.0"]["cpus"] is None
    agent.inquiries.ids["s5K1KKYAYG5D00"] = "7"
    assert agent.tick()["7.0"]["cpus"] == 4
    assert len(agent.tracker.workload().jobs) == 1
