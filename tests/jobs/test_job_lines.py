"""A job's own lines, and the figures that jobs and steps have in common."""

import pytest

from agent.collectors.cpu import CpuCollector
from agent.collectors.memory import MemoryCollector
from agent.jobs.tracker import MAX_OUTCOME_WAIT_SECONDS
from agent.jobs.usage import meter
from agent.schedulers.reported import Outcome
from tests.support.nodes import MIB, Node, write
from tests.support.running import pick
from tests.support.tracking import EPOCH, declare, withdraw


def only(lines):
    (line,) = lines
    return line


def test_a_jobs_lines_enclose_those_of_its_steps_and_share_its_key(any_node, track):
    agent = track(any_node)
    job = any_node.job(7)
    steps = job.steps(2)
    agent.wait(2)
    for cgroup in (*steps, job):
        cgroup.remove()
    agent.wait()
    events = agent.events()
    assert (events[0], events[-1], len(events)) == ("job_started 7", "job_ended 7", 6)
    lines = agent.lines("job_started") + agent.lines("step_ended") + agent.lines("job_ended")
    assert len({line["job_key"] for line in lines}) == 1


def test_a_requeued_job_has_a_new_key(any_node, track):
    agent = track(any_node)
    for _ in range(2):
        job = any_node.job(7)
        job.step("batch")
        agent.wait(2)
        job.remove()
        agent.wait()
    assert len({line["job_key"] for line in agent.lines("job_ended")}) == 2


def test_a_jobs_use_is_its_own_cgroups_and_not_that_of_the_steps_that_were_read(node, track):
    agent = track(node)
    job = node.job(7, cpus="0-3", mem_mb=1000)
    steps = job.steps(2, peak=110 * MIB)
    agent.wait(50)
    job.set(cpu_seconds=117, peak=218 * MIB, used=0, oom_kills=0)
    for step in steps:
        step.finish()
    agent.wait()
    job.remove()
    agent.wait()
    expected = {
        "user": "alice",
        "cpus": 4,
        "cpus_source": "job",
        "cpu_seconds": 117,
        "mem_peak_bytes": 218 * MIB,
        "start_time": EPOCH + 1000,
        "end_time": EPOCH + 1050,
        "wall_seconds": 50,
        "cpu_efficiency_percent": 58.5,
        "complete": True,
    }
    assert expected.items() <= only(agent.lines("job_ended")).items()


def test_a_job_is_not_complete_if_a_later_step_went_unread_with_it(node, track):
    agent = track(node)
    job = node.job(7, cpu_seconds=1)
    first = job.step(0)
    agent.wait(5)
    first.finish()
    agent.wait(5)
    job.unborn_step(1)
    agent.wait(1)
    job.remove()
    agent.wait()
    assert pick(only(agent.lines("job_ended")), "complete", "wall_seconds") == (False, 11)


@pytest.mark.parametrize(("extern_lasts", "complete"), [(1, True), (10, False)])
def test_a_job_is_read_as_its_work_ends_and_is_complete_if_only_extern_is_then_killed(
    any_node, track, extern_lasts, complete
):
    agent = track(any_node)
    job = any_node.job(7, cpu_seconds=1)
    job.step("extern")
    batch = job.step("batch")
    agent.wait(25)
    job.set(cpu_seconds=117, used=MIB)
    batch.remove()
    agent.wait(extern_lasts)
    job.remove()
    agent.wait()
    assert pick(only(agent.lines("job_ended")), "cpu_seconds", "complete") == (117, complete)


def test_slow_readings_of_young_steps_give_way_to_a_final_one(node, track, monkeypatch):
    agent, read_step = track(node), meter.read_step
    *_, last = (node.job(job).step("batch", cpu_seconds=1) for job in range(3))
    agent.wait(10)
    meanwhile = [lambda: last.finish(cpu_seconds=9), last.remove]

    def read_slowly(step, now, *, may_take_census=False):
        read_step(step, now)
        agent.now += 0.1 * may_take_census
        if meanwhile and may_take_census:
            meanwhile.pop(0)()

    monkeypatch.setattr(meter, "read_step", read_slowly)
    agent.wait(10)
    assert pick(only(agent.lines("step_ended")), "cpu_seconds", "complete") == (9, True)


def test_a_job_without_steps_has_the_figures_of_its_one_cgroup(node, track):
    agent = track(node)
    job = node.cgroup_at("pbs_jobs.service/jobid/6.head", cpus="0-1", pid=node.process(1002))
    agent.wait(10)
    job.finish(cpu_seconds=5)
    agent.wait(4)
    job.remove()
    agent.wait()
    of_job, of_step = only(agent.lines("job_ended")), only(agent.lines("step_ended"))
    shared = of_job.keys() & of_step.keys() - {"event"}
    assert pick(of_job, *shared) == pick(of_step, *shared)
    assert pick(of_job, "user", "wall_seconds", "cpu_efficiency_percent") == ("bob", 10, 25)


def test_a_job_that_begins_with_its_extern_step_waits_a_moment_for_its_owner(node, track):
    agent = track(node)
    job = node.job(7)
    job.step("extern")
    agent.wait(0.3)
    job.step("batch")
    agent.wait(0.2)
    assert only(agent.lines("job_started"))["user"] == "alice"
    assert {line["user"] for line in agent.lines("step_started")} == {"alice"}


def test_an_owner_that_shows_only_after_the_start_line_is_in_the_end(node, track):
    agent = track(node)
    pid = node.process(0, "slurmstepd")
    step = node.job(7).step(0, pid=pid)
    agent.wait(2.5)
    assert only(agent.lines("step_started"))["uid"] is None
    node.process(1002, pid=pid)
    agent.wait(0.01)
    step.finish()
    agent.wait(1)
    assert only(agent.lines("step_ended"))["user"] == "bob"


def test_a_declared_job_and_its_cgroup_are_one_job(node, track):
    declare(node, 1, cpus=1)
    agent = track(node)
    declare(node, 7, cpus=3, uid=1002)
    agent.wait(1)
    job = node.job(7, cpu_seconds=4)
    step = job.step("batch")
    agent.wait(10)
    step.finish()
    agent.wait()
    job.remove()
    agent.wait(5)
    assert agent.lines("job_ended") == []
    withdraw(node, 7)
    agent.wait()
    start, end = only(agent.lines("job_started", job="7")), only(agent.lines("job_ended"))
    assert pick(start, "job_key", "start_time") == pick(end, "job_key", "start_time")
    assert pick(end, "cpus", "cpu_seconds", "wall_seconds", "complete") == (3, 4, 11, True)


@pytest.mark.parametrize(("steps", "cpus"), [(1, 2), (2, None)])
def test_only_a_lone_declared_step_gives_its_job_a_size(node, track, steps, cpus):
    for step in range(steps):
        declare(node, 7, step, cpus=2, uid=1001)
    assert pick(track(node).job_samples()["7"], "cpus", "user") == (cpus, "alice")


def test_a_jobs_end_waits_to_be_told_how_it_ended_but_not_for_ever(node, track):
    jobs = [node.job(7), node.job(8)]
    for job in jobs:
        job.step("batch")
    agent = track(node)
    agent.inquiries.awaited.add("outcome")
    jobs[0].remove()
    agent.wait(MAX_OUTCOME_WAIT_SECONDS - 1)
    jobs[1].remove()
    agent.wait(2)
    assert pick(only(agent.lines("job_ended")), "job", "state") == ("7", None)
    assert len(agent.lines("step_ended")) == 2
    agent.inquiries.outcomes["8"] = Outcome(state="TIMEOUT", exit_code=0, exit_signal=15)
    agent.inquiries.awaited.clear()
    agent.wait(0.2)
    assert pick(agent.lines("job_ended")[1], "state", "exit_signal") == ("TIMEOUT", 15)


def test_stopping_writes_an_end_that_was_waiting(node, track):
    job = node.job(7)
    job.step("batch")
    agent = track(node)
    agent.inquiries.awaited.add("outcome")
    job.remove()
    agent.wait(1)
    agent.stop()
    assert agent.events()[-1] == "job_ended 7"


def test_a_short_step_has_a_peak_without_a_tick_and_the_cache_is_no_part_of_it(any_node, track):
    agent = track(any_node)
    job = any_node.job(7, cpu_seconds=1)
    step = job.step(0, kinds=(MIB, 0, 0), pid=any_node.process(1001))
    for seconds, kinds in ((1.5, (60 * MIB, 4 * MIB, 900 * MIB)), (1, (0, 0, 900 * MIB))):
        agent.wait(seconds)
        for cgroup in (step, job):
            cgroup.set(kinds=kinds)
    agent.wait(3)
    job.remove()
    agent.wait()
    ends = agent.lines("step_ended") + agent.lines("job_ended")
    assert [end["mem_needed_peak_bytes"] for end in ends] == [64 * MIB] * 2


def test_an_older_step_is_read_only_at_ticks(node, track):
    agent = track(node)
    node.job(7).step(0)
    agent.wait(240)
    assert agent.tracker.wakeup is None


def test_the_waits_are_shares_of_the_whole_life(node, track):
    agent = track(node)
    job = node.job(7, cpu_seconds=1)
    step = job.step(0)
    agent.wait(200)
    job.set(waited=(100, 2, 0))
    step.finish(waited=(50, 0, 300))
    agent.wait(1)
    job.remove()
    agent.wait()
    names = ("cpu_wait_percent", "mem_wait_percent", "io_wait_percent")
    assert pick(only(agent.lines("step_ended")), *names) == (25, 0, 100)
    assert pick(only(agent.lines("job_ended")), *names) == (50, 1, 0)


def test_swap_and_huge_pages_of_every_size_are_read_on_v2(node, track):
    step = node.job(7).step(0, swap=5 * MIB)
    for name, size in {"2MB.current": 4, "1GB.current": 1024, "2MB.rsvd.current": 8}.items():
        write(step.file(f"hugetlb.{name}"), size * MIB)
    node.job(8).step(0)
    samples, names = track(node).tick(), ("mem_swap_bytes", "mem_huge_bytes")
    assert pick(samples["7.0"], *names) == (5 * MIB, 1028 * MIB)
    assert pick(samples["8.0"], *names) == (None, None)


def test_the_peaks_of_swap_and_huge_pages_outlast_their_release(node, track):
    step = node.job(7).step(0, swap=5 * MIB)
    write(step.file("hugetlb.2MB.current"), 4 * MIB)
    tracked = track(node)
    tracked.tick()
    write(step.set(swap=0).file("hugetlb.2MB.current"), 0)
    names = ("mem_swap_bytes", "mem_swap_peak_bytes", "mem_huge_bytes", "mem_huge_peak_bytes")
    assert pick(tracked.tick()["7.0"], *names) == (0, 5 * MIB, 0, 4 * MIB)


def test_swap_and_huge_pages_are_read_on_v1(tmp_path, track):
    node = Node(tmp_path / "root", cgroup="v1")
    job = node.cgroup_at("pbs_jobs.service/jobid/6")
    write(job.file("memory.stat"), f"swap 1\ntotal_swap {3 * MIB}")
    write(node.mount / "hugetlb" / job.path / "hugetlb.2MB.usage_in_bytes", 2 * MIB)
    sample = track(node).job_samples()["6"]
    assert pick(sample, "mem_swap_bytes", "mem_huge_bytes") == (3 * MIB, 2 * MIB)


def test_a_suspended_job_holds_no_cpus_and_that_time_is_not_held_against_it(any_node, track):
    def held():
        fields = agent.node_fields(agent.collector(CpuCollector), agent.collector(MemoryCollector))
        return pick(fields, "cpus_allocated", "cpus_free", "mem_allocated_bytes")

    agent = track(any_node)
    job = any_node.job(7, cpus="0-9", mem_mb=100, cpu_seconds=1)
    job.step("extern", frozen=False, pid=any_node.process(0))
    step = job.step("batch", frozen=False, pid=any_node.process(1001))
    agent.wait(30)
    step.set(frozen=True)
    agent.wait(60)
    assert held() == (0, 16, 100 * MIB)
    assert pick(agent.job_samples()["7"], "suspended", "suspended_seconds") == (True, 60)
    agent.wait(10)
    step.set(frozen=False)
    agent.wait(10)
    assert held() == (10, 6, 100 * MIB)
    for cgroup in (job, step):
        cgroup.set(cpu_seconds=300)
    agent.tick()
    job.remove()
    agent.wait()
    names = ("wall_seconds", "suspended", "suspended_seconds", "cpu_efficiency_percent")
    for end in agent.lines("job_ended") + agent.lines("step_ended", step="batch"):
        assert pick(end, *names) == (110, False, 70, 75)


def test_a_v1_job_has_the_kills_of_its_steps_tasks(tmp_path, track):
    node = Node(tmp_path / "root", cgroup="v1")
    job = node.job(7, oom_kills=0, cpu_seconds=1)
    job.step("batch")
    step = job.step(0)
    agent = track(node)
    write(step.file("task_0") / "memory.oom_control", "oom_kill 2")
    assert agent.job_samples()["7"]["oom_kills"] == 2
    step.remove()
    assert agent.job_samples()["7"]["oom_kills"] == 2


@pytest.mark.parametrize("cpu_seconds", [0, 2])
def test_counts_from_before_it_did_anything_are_null_if_its_end_is_missed(
    any_node, track, cpu_seconds
):
    agent = track(any_node)
    job = any_node.cgroup_at("pbs_jobs.service/jobid/6", cpu_seconds=cpu_seconds, used=0, peak=0)
    agent.wait(3)
    job.remove()
    agent.wait()
    expected = (2, 0, 0, False) if cpu_seconds else (None, None, None, False)
    for end in only(agent.lines("step_ended")), only(agent.lines("job_ended")):
        assert pick(end, "cpu_seconds", "oom_kills", "mem_peak_bytes", "complete") == expected


def test_a_jobs_garbled_counter_is_named_and_costs_only_itself(node, track):
    job = node.job(7, cpu_seconds=5, used="lots")
    job.step(0, used=MIB)
    agent = track(node)
    assert pick(agent.job_samples()["7"], "cpu_seconds", "mem_used_bytes") == (5, None)
    assert list(agent.sources.failures) == ["job 7"]
    assert "job_7/memory.current: expected a number" in agent.sources.failures["job 7"]


@pytest.mark.parametrize("missed", ["cgroup", "declaration"])
def test_a_missed_step_costs_no_other_job_its_end(any_node, track, missed):
    neighbor = any_node.job(8)
    neighbor.step("batch")
    declare(any_node, 8)
    agent = track(any_node)
    job = any_node.job(7, cpu_seconds=1, used=MIB, peak=MIB, oom_kills=0)
    job.step("extern")
    step = job.step("batch")
    agent.wait(20)
    step.finish()
    agent.wait()
    step.remove()
    agent.wait()
    job.remove()
    if missed == "cgroup":
        neighbor.step(0).remove()
    else:
        declare(any_node, 8, 0)
        withdraw(any_node, 8, 0)
    agent.wait(2)
    assert only(agent.lines("step_ended", job="8"))["wall_seconds"] is None
    assert pick(only(agent.lines("job_ended")), "wall_seconds", "complete") == (20, True)
