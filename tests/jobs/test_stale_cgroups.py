"""A Slurm job whose cgroups were left behind with no process in them is over."""

import os
from pathlib import Path

import pytest

from tests.support.nodes import V1_CONTROLLERS, Node, move_counter, write
from tests.support.running import pick


@pytest.fixture(params=["v1", "v2"])
def node(request, tmp_path):
    return Node(tmp_path / "root", cgroup=request.param)


def directories_of(cgroup):
    tops = {cgroup.file("", controller) for controller in V1_CONTROLLERS}
    return [Path(directory) for top in tops for directory, _, _ in os.walk(top)]


def empty(cgroup):
    """No process is in it or below it, in any hierarchy."""
    for directory in directories_of(cgroup):
        write(directory / "cgroup.procs", "")
        if cgroup.node.cgroup == "v2":
            write(directory / "cgroup.events", "populated 0")


def enter(job, path):
    directory = job.file(path, "freezer")
    write(directory / "cgroup.procs", job.node.process(0, "slurmstepd"))
    if job.node.cgroup == "v2":
        for each in (directory, directory.parent, job.file("")):
            write(each / "cgroup.events", "populated 1")


@pytest.fixture
def job(node):
    job = node.job(7, cpus="0-3")
    job.step("extern", pid=node.process(0, "sleep"))
    return job


def test_one_that_is_found_at_the_start_holds_nothing(node, job, cli):
    empty(job)
    node.job(8, cpus="4-5").step(0)
    (sample,) = cli("node", "--json", "--root", node).records
    assert pick(sample, "jobs", "steps", "cpus_allocated") == (1, 1, 2)


def test_one_that_was_running_ends_once_it_has_been_empty_for_two_seconds(node, job, track):
    agent = track(node)
    empty(job)
    assert list(agent.tick()) == ["7.extern"]
    agent.wait(1.9)
    assert list(agent.tick()) == ["7.extern"]
    agent.wait(0.2)
    assert agent.tick() == agent.reload() == {}
    assert agent.tracker.snapshot().counts.jobs_ended == 1
    job.remove()
    agent.wait(5)
    assert agent.lives() == {"7.extern": (1, 1)}


def test_on_v1_it_ends_even_if_its_last_task_was_moved_out_and_lives_on(tmp_path, track):
    job = Node(tmp_path / "moved", cgroup="v1").job(7)
    step = job.step(0, pid="")
    empty(job)
    step.set(pid=os.getpid())
    agent = track(job.node, descriptors=100)
    agent.tick()
    move_counter(step.file("cgroup.procs", "freezer"), "")  # the write is to the other cgroup
    for _ in range(3):
        agent.wait(5)
        agent.tick()
    assert agent.lives() == {"7.0": (1, 1)}


def test_slurmstepd_alone_keeps_it_running(node, job, track):
    empty(job)
    enter(job, "step_extern/slurm")
    assert list(track(node).tick()) == ["7.extern"]


def test_a_process_that_enters_it_later_starts_a_new_step(node, job, track):
    agent = track(node)
    empty(job)
    for _ in range(2):
        agent.wait(5)
        agent.tick()
    enter(job, "step_extern/slurm")
    assert list(agent.tick()) == ["7.extern"]
    assert len({line["step_key"] for line in agent.lines("step_started")}) == 2


def test_a_missing_list_of_processes_is_not_an_empty_one(node, job, track):
    empty(job)
    for name in ("cgroup.procs", "cgroup.events"):
        job.file(name, "freezer").unlink(missing_ok=True)
    assert list(track(node).tick()) == ["7.extern"]


def test_v1_lists_that_hide_other_pid_namespaces_prove_nothing(tmp_path, track):
    node = Node(tmp_path / "hidden", cgroup="v1")
    job = node.job(7)
    job.step("extern", pid="")
    empty(job)
    write(node.mount / "freezer/cgroup.procs", "")
    assert list(track(node).tick()) == ["7.extern"]


def test_a_pbs_job_may_have_no_process(node, track):
    empty(node.cgroup_at("pbs_jobs.service/jobid/9", cpus="0-3"))
    agent = track(node)
    agent.wait(5)
    assert agent.tick()["9"]["cpus"] == 4


def test_it_ends_with_the_counters_of_that_moment(node, track):
    step = (job := node.job(7)).step("extern", pid=node.process(0, "sleep"))
    agent = track(node)
    empty(job)
    agent.tick()
    agent.wait(5)
    step.set(cpu_seconds=9)
    agent.tick()
    assert agent.lines("step_ended")[0]["cpu_seconds"] == 9


def test_a_new_step_gives_an_empty_job_its_two_seconds_again(node, job, track):
    agent = track(node)
    empty(job)
    agent.tick()
    agent.wait(5)
    job.unborn_step(0)
    empty(job)
    assert "7.extern" in agent.tick()


def test_a_job_whose_own_directory_alone_is_left_ends_with_its_last_step(node, track):
    agent = track(node)
    job = node.job(7, cpu_seconds=1)
    step = job.step(0)
    agent.wait(10)
    step.finish()
    step.remove()
    empty(job)
    for _ in range(2):
        agent.tick()
        agent.wait(30)
    (end,) = agent.lines("job_ended")
    assert end["wall_seconds"] == 10
    job.step(1)
    agent.wait(2)
    assert agent.job_samples()["7"]["job_key"] != end["job_key"]


@pytest.mark.parametrize("steps", [["batch"], ["extern", "batch"]])
def test_a_requeued_job_that_starts_in_its_old_directory_is_a_new_run(node, track, steps):
    agent = track(node)
    job = node.job(7, cpu_seconds=1)
    for seconds in (10, 20):
        running = [job.step(name) for name in steps]
        agent.wait(seconds)
        for step in running:
            step.finish()
            step.remove()
        agent.wait(3)
    job.remove()
    agent.wait(3)
    ends = agent.lines("job_ended")
    assert [end["wall_seconds"] for end in ends] == [10, 20]
    keys = [end["job_key"] for end in ends for _ in steps]
    assert [end["job_key"] for end in agent.lines("step_ended")] == keys
    assert len(set(keys)) == 2


def test_a_step_that_follows_another_in_the_jobs_directory_is_of_the_same_run(node, track):
    agent = track(node)
    job = node.job(7)
    for name in (0, 1):
        step = job.step(name)
        agent.wait(10)
        step.finish()
        step.remove()
        agent.wait(1)
    assert len(agent.lines("job_started")) == 1
