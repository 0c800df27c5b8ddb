"""Final counters where no `cgroup.events` tells of the end. The tasks are real processes."""

import os
import subprocess
from select import select

import pytest

from agent.jobs.lifecycle import task_exit as exits
from tests.support.descriptors import open_files, pidfds
from tests.support.nodes import MIB, Node, write
from tests.support.running import pick

PBS_JOB = "pbs_jobs.service/jobid/6"
FINAL = ("cpu_seconds", "mem_peak_bytes", "oom_kills", "wall_seconds", "complete")


@pytest.fixture
def v1(tmp_path):
    return Node(tmp_path / "root", cgroup="v1")


@pytest.fixture
def spawn():
    tasks = []

    def spawn():
        tasks.append(subprocess.Popen(["sleep", "600"]))
        return tasks[-1]

    yield spawn
    for task in tasks:
        task.kill()
        task.wait()


def leave(task, cgroup, *others):
    """A task's exit changes `cgroup.procs` with no inotify event, as a write by a link does."""
    write(cgroup.node.path / "procs", "\n".join(str(other.pid) for other in others))
    task.kill()
    task.wait()


def enter(cgroup, *tasks):
    cgroup.set(pid="\n".join(str(task.pid) for task in tasks))
    procs = cgroup.file("cgroup.procs", "freezer")
    os.link(procs, cgroup.node.path / "procs")
    for controller in ("cpu,cpuacct", "cpuset", "memory"):
        if cgroup.file("", controller).exists():
            os.link(procs, cgroup.file("cgroup.procs", controller))


def is_woken(agent):
    return select([agent.tracker.descriptor], [], [], 10)[0] != []


def test_a_v1_job_is_read_when_its_last_task_exits(v1, track, spawn):
    agent = track(v1, descriptors=100)
    job = v1.cgroup_at(PBS_JOB, cpu_seconds=0, used=0, peak=0)
    agent.wait(0.3)
    first, second = spawn(), spawn()
    enter(job, first, second)
    agent.wait(300)
    assert agent.tracker.wakeup is None
    leave(first, job, second)
    assert is_woken(agent)
    agent.wait(10)
    job.set(cpu_seconds=7, peak=100 * MIB, oom_kills=1)
    leave(second, job)
    assert is_woken(agent)
    agent.wait(4)
    job.remove()
    agent.wait()
    for event in ("step_ended", "job_ended"):
        assert [pick(end, *FINAL) for end in agent.lines(event)] == [(7, 100 * MIB, 1, 310, True)]


@pytest.mark.parametrize("lack", ["kernel", "python", "descriptors"])
def test_without_a_pidfd_the_tasks_are_polled(v1, track, spawn, monkeypatch, lack):
    def no_such_call(pid):
        raise OSError(38, "Function not implemented")

    if lack == "kernel":
        monkeypatch.setattr(os, "pidfd_open", no_such_call)
    elif lack == "python":
        monkeypatch.delattr(os, "pidfd_open")
    agent = track(v1, descriptors=0 if lack == "descriptors" else 100)
    job = v1.cgroup_at(PBS_JOB, peak=MIB)
    enter(job, task := spawn())
    agent.wait(300.1)
    job.set(cpu_seconds=7, peak=100 * MIB, oom_kills=1)
    leave(task, job)
    agent.wait(exits.POLL_SECONDS)
    assert agent.tracker.wakeup is None
    job.remove()
    agent.wait()
    assert [pick(end, *FINAL) for end in agent.lines("step_ended")] == [
        (7, 100 * MIB, 1, 300.5, True)
    ]


def test_a_task_that_enters_later_makes_the_counters_open_again(v1, track, spawn):
    agent = track(v1)
    job = v1.cgroup_at(PBS_JOB)
    enter(job, task := spawn())
    agent.wait(20)
    leave(task, job)
    agent.wait(5)
    job.set(pid=spawn().pid)
    agent.wait(5)
    job.remove()
    agent.wait()
    assert pick(agent.lines("step_ended")[0], "wall_seconds", "complete") == (30, False)


@pytest.mark.parametrize(("has_cpuacct", "complete"), [(True, False), (False, True)])
def test_a_record_is_complete_with_all_the_counters_that_the_step_had(
    v1, track, spawn, has_cpuacct, complete
):
    agent = track(v1)
    job = v1.cgroup_at(PBS_JOB)
    cpuacct = job.file("cpuacct.usage", "cpu,cpuacct")
    if not has_cpuacct:
        cpuacct.unlink()
    enter(job, task := spawn())
    agent.wait(20)
    cpuacct.unlink(missing_ok=True)
    leave(task, job)
    agent.wait(1)
    job.remove()
    agent.wait()
    assert agent.lines("step_ended")[0]["complete"] is complete


def test_slurmstepd_in_the_memory_cgroup_is_no_task_of_the_step(v1, track, spawn):
    agent = track(v1)
    step = v1.job(7).step(0)
    enter(step, task := spawn())
    step.file("cgroup.procs").unlink()
    write(step.file("cgroup.procs"), v1.process(0, "slurmstepd"))
    agent.wait(20)
    leave(task, step)
    agent.wait(2)
    assert [end["complete"] for end in agent.lines("step_ended")] == [True]


def test_a_scope_is_read_at_its_tasks_exit_before_cgroup_events_tells(node, track, spawn):
    agent = track(node, descriptors=100, patterns=("system.slice/run-{job}.scope",))
    scope = node.cgroup_at("system.slice/run-5.scope", pid=(task := spawn()).pid)
    agent.wait(20)
    scope.set(cpu_seconds=9)
    agent.wait()
    task.kill()
    assert is_woken(agent)
    agent.round()
    scope.remove()
    agent.wait()
    assert agent.lines("step_ended")[0]["cpu_seconds"] == 9


@pytest.mark.parametrize("cgroup", ["v1", "v2"])
@pytest.mark.parametrize(("delay", "complete"), [(0.1, True), (5, False)])
def test_the_totals_at_a_tasks_exit_are_final_if_the_scope_is_then_gone(
    tmp_path, track, spawn, cgroup, delay, complete
):
    node = Node(tmp_path / "root", cgroup=cgroup)
    agent = track(node, descriptors=100, patterns=("system.slice/run-{job}.scope",))
    scope = node.cgroup_at("system.slice/run-5.scope", pid=(task := spawn()).pid)
    agent.wait(20)
    scope.set(cpu_seconds=9, peak=100 * MIB, oom_kills=1)
    agent.wait()
    task.kill()
    assert is_woken(agent)
    agent.tracker.read_exits()
    scope.remove()
    agent.now += delay  # in which another task may have run
    agent.round(read_exits=False)
    agent.wait()
    for event in ("step_ended", "job_ended"):
        assert pick(agent.lines(event)[0], *FINAL[:3], "complete") == (9, 100 * MIB, 1, complete)


def test_tasks_that_come_and_go_fast_cannot_keep_the_agent_busy(v1, track, spawn):
    """A task that has exited and is still listed makes each new pidfd readable at once."""
    agent = track(v1, descriptors=100)
    enter(v1.cgroup_at(PBS_JOB), task := spawn())
    agent.wait(20)
    task.kill()
    assert is_woken(agent)
    for _ in range(exits.MAX_EXITS_PER_SECOND + 1):
        agent.round()
    assert select([agent.tracker.descriptor], [], [], 0)[0] == []
    assert agent.tracker.wakeup == agent.now + exits.POLL_SECONDS


def test_no_descriptor_outlives_its_step(v1, track, spawn):
    def cgroup_files():
        return sum(str(v1.path / "sys") in name for name in open_files())

    agent, before = track(v1, descriptors=100), pidfds()
    enter(job := v1.cgroup_at(PBS_JOB), spawn())
    agent.wait()
    assert (pidfds(), cgroup_files()) == (before + 1, 2)
    job.remove()
    agent.wait()
    assert (pidfds(), cgroup_files()) == (before, 0)


@pytest.mark.parametrize(("beside", "seconds"), [("extern", 28), (1, 1)])
def test_a_v1_step_that_is_missed_gets_what_only_it_can_have_added_to_its_job(
    v1, track, beside, seconds
):
    agent = track(v1)
    job = v1.job(7, cpu_seconds=2, used=MIB)
    step, other = job.step(0, cpu_seconds=1), job.step(beside, cpu_seconds=1)
    agent.wait(20)
    job.move(cpu_seconds=30)
    other.move(cpu_seconds=2)
    step.remove()
    agent.wait(2)
    assert [pick(end, "cpu_seconds", "complete") for end in agent.lines("step_ended")] == [
        (seconds, False)
    ]
