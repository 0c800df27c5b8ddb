"""What a job held: across its cgroups, restarts, resizes and steps of the clock."""

import json
import os
import time

import pytest

from agent.config.settings import StepSettings
from agent.runs.allocations import MAX_EARLIER_ALLOCATIONS, held_for
from agent.runs.efficiency import wall_seconds
from agent.runs.run import record_of
from agent.schedulers.declared.files import DIRECTORY
from tests.support.nodes import GIB, MIB
from tests.support.running import pick
from tests.support.tracking import EPOCH, declare, withdraw

LIFE = ("wall_seconds", "cpu_seconds", "complete")
POD = "kubepods.slice/kubepods-pod1a.slice"


def run_step(node, agent, step, seconds, **totals):
    """The job's cgroup comes and goes with the step, as without PrologFlags=Contain."""
    job = node.job(7, cpus="0-1", mem_mb=1024, cpu_seconds=0, used=MIB, oom_kills=0)
    running = job.step(step)
    agent.wait(seconds)
    job.set(**totals)
    running.finish()
    agent.wait()
    job.remove()
    agent.wait()


def end_of(node, agent):
    withdraw(node, 7)
    agent.wait()
    (end,) = agent.lines("job_ended")
    return end


def write_by_hand(node, **keys):
    (node.path / DIRECTORY).mkdir(parents=True, exist_ok=True)
    (node.path / DIRECTORY / ".new").write_text(json.dumps(keys))
    return (node.path / DIRECTORY / ".new").rename(node.path / DIRECTORY / "7.json")


@pytest.mark.parametrize("restarts", [False, True])
def test_a_declared_job_is_one_run_from_its_declaration_to_its_withdrawal(node, track, restarts):
    agent = track(node)
    declare(node, 7, cpus=2)
    agent.wait(30)
    key = agent.lines("job_started")[0]["job_key"]
    run_step(node, agent, 0, 100, cpu_seconds=150, peak=GIB, oom_kills=1, waited=(30, 0, 0))
    assert agent.stored[-1].cpu_seconds == 150
    agent.wait(40)
    agent.tick()
    agent = agent.restarted(track, node) if restarts else agent
    assert pick(agent.job_samples()["7"], "cpu_seconds", "mem_allocated_bytes") == (150, GIB)
    run_step(node, agent, 1, 30, cpu_seconds=50, peak=MIB, waited=(10, 0, 0))
    agent.wait(50)
    end = end_of(node, agent)
    assert pick(end, "job_key", *LIFE, "cpu_efficiency_percent") == (key, 250, 200, True, 40)
    assert pick(end, "mem_peak_bytes", "oom_kills", "cpu_wait_percent") == (GIB, 1, 20)


def test_a_job_that_is_found_after_its_last_step_keeps_all_its_figures(node, track):
    agent = track(node)
    declare(node, 7)
    run_step(node, agent, 0, 100, cpu_seconds=150)
    agent = agent.restarted(track, node, after=5)
    agent.wait(45)
    end = end_of(node, agent)
    assert pick(end, "scheduler", "cpus", "mem_allocated_bytes") == ("slurm", 2, GIB)
    assert pick(end, *LIFE, "cpu_efficiency_percent") == (150, 150, True, 50)


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_restart_in_a_later_cgroup_counts_each_cgroup_once(node, track, is_replaced):
    agent = track(node)
    declare(node, 7, cpus=2)
    run_step(node, agent, 0, 10, cpu_seconds=100)
    job = node.job(7, cpu_seconds=20)
    job.step(1)
    agent.tick()
    if is_replaced:
        job.remove()
        (job := node.job(7, cpu_seconds=3)).step(2)
    agent = agent.restarted(track, node, after=5)
    assert agent.job_samples()["7"]["cpu_seconds"] == 120 + 3 * is_replaced


def test_a_job_is_over_with_its_script_however_late_the_epilog(node, track):
    agent = track(node)
    declare(node, 7, cpus=2)
    run_step(node, agent, "batch", 100, cpu_seconds=200)
    agent.wait(600)
    assert pick(end_of(node, agent), *LIFE) == (100, 200, True)


def test_a_declaration_that_expires_is_not_held_until_then(node, track):
    agent = track(node)
    declare(node, 7, cpus=2)
    run_step(node, agent, 0, 100, cpu_seconds=200)
    agent.wait(86400)
    os.utime(node.path / DIRECTORY / "7.json", (0, 0))
    agent.tick()
    assert [line["wall_seconds"] for line in agent.lines("job_ended")] == [100]


def test_a_job_that_was_declared_with_no_agent_running_began_with_its_file(node, track):
    os.utime(write_by_hand(node, cpus=2), (EPOCH + 400, EPOCH + 400))
    agent = track(node, declared_expire=1e10)
    assert end_of(node, agent)["wall_seconds"] == 600


@pytest.mark.parametrize("instance", [{}, {"instance": "0"}])
@pytest.mark.parametrize("is_removed", [False, True])
def test_two_declarations_with_one_id_are_two_jobs(node, track, instance, is_removed):
    agent = track(node)
    write_by_hand(node, uid=1001, **instance)
    agent.wait(1)
    if is_removed:
        withdraw(node, 7)
        agent.wait(1)
    write_by_hand(node, uid=1001 if is_removed else 1002, **instance)
    agent.wait(1)
    assert len({line["job_key"] for line in agent.lines("job_started")}) == 2


@pytest.mark.parametrize("is_rewritten_meanwhile", [False, True])
def test_a_file_with_no_instance_is_the_same_job_only_if_that_is_certain(
    node, track, is_rewritten_meanwhile
):
    agent = track(node)
    agent.epoch = time.time() - agent.now + 60
    for cpus in (1, 2):
        write_by_hand(node, cpus=cpus)
        agent.wait(1)
    key = agent.job_samples()["7"]["job_key"]
    if is_rewritten_meanwhile:
        os.utime(write_by_hand(node, cpus=2), (time.time() + 600,) * 2)
    agent = agent.restarted(track, node, after=900)
    assert (agent.job_samples()["7"]["job_key"] != key) == is_rewritten_meanwhile
    assert len(agent.lines("job_ended")) == is_rewritten_meanwhile


@pytest.mark.parametrize("by_restart", [False, True])
def test_a_pod_that_is_turned_off_and_on_is_two_runs_that_add_up(node, track, by_restart):
    def turn(agent, *optional):
        if by_restart:
            return agent.restarted(track, node, optional=optional)
        agent.discovery.configure(StepSettings(), optional)
        agent.tick()
        return agent

    agent = track(node, optional=["kubernetes"])
    pod = node.cgroup_at(POD, cpu_seconds=0)
    agent.wait(100)
    pod.set(cpu_seconds=70)
    agent.tick()
    agent = turn(agent)
    agent.wait(20)
    (first,) = agent.lines("job_ended")
    agent = turn(agent, "kubernetes")
    pod.set(cpu_seconds=80)
    agent.tick()
    agent = agent.restarted(track, node, optional=["kubernetes"])
    agent.wait(30)
    pod.finish(cpu_seconds=90)
    agent.wait()
    pod.remove()
    agent.wait()
    (second,) = agent.lines("job_ended")
    assert first["job_key"] != second["job_key"]
    assert (first["read_time"] - first["start_time"], first["cpu_seconds"]) == (100, 70)
    assert pick(second, "start_time", *LIFE) == (first["read_time"], 50, 20, True)


@pytest.mark.parametrize("step", [8 * 3600, -8 * 3600])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_step_of_the_clock_is_no_part_of_a_life(node, track, step, restarts):
    agent = track(node)
    job = node.job(7, cpu_seconds=1)
    running = job.step(0)
    agent.wait(100)
    agent.tick()
    agent.epoch += step
    agent = agent.restarted(track, node) if restarts else agent
    for sample in (agent.job_samples()["7"], agent.tick()["7.0"]):
        assert pick(sample, "start_time", "read_time") == (agent.epoch + 1000, agent.epoch + 1100)
    running.finish()
    agent.wait()
    job.remove()
    agent.wait()
    assert [line["wall_seconds"] for line in agent.lines("job_ended")] == [100]


def test_an_allocation_that_changes_is_kept_with_its_time_also_across_a_restart(node, track):
    agent = track(node)
    job = node.job(7, cpus="0-7", mem_mb=4096, cpu_seconds=0)
    running = job.step(0)
    agent.wait(90)
    agent.tick()
    job.set(cpus="0-1")
    agent.wait(20)
    agent.tick()
    agent = agent.restarted(track, node, after=90)
    job.set(cpu_seconds=500)
    running.finish()
    agent.wait()
    job.remove()
    agent.wait()
    (end,) = agent.lines("job_ended")
    assert end["earlier_allocations"] == (
        {"seconds": 100, "cpus": 8, "mem_bytes": 4 * GIB, "gpus": None},
    )
    assert pick(end, "cpus", "cpu_efficiency_percent") == (2, 50)


def test_any_number_of_changes_fits_in_a_record_with_the_same_total(node, track):
    agent = track(node)
    for turn in range(50):
        declare(node, 7, cpus=1 + turn % 2)
        agent.tick()
        agent.wait(10)
        agent.tick()
    (job,) = agent.tracker.snapshot().job_samples
    assert len(job.earlier_allocations) == MAX_EARLIER_ALLOCATIONS
    assert held_for(500, "cpus", job.cpus, job.earlier_allocations) == pytest.approx(750)


def test_a_figure_that_is_only_corrected_has_not_changed(node, track):
    agent = track(node)
    declare(node, 7, cpus=1)
    agent.wait(10)
    run_step(node, agent, 0, 10, cpu_seconds=1)
    assert pick(end_of(node, agent), "cpus", "earlier_allocations") == (2, None)


@pytest.mark.parametrize(
    ("config", "of_slurm", "of_lsf"), [("", "alpha", "farm"), ("cluster: X", "X", "X")]
)
def test_the_cluster_is_the_configs_or_the_schedulers_own(node, steps_of, config, of_slurm, of_lsf):
    node.write("etc/slurm/slurm.conf", "ClusterName=Alpha")
    node.job(7).step(0)
    node.cgroup_at("lsf/farm/job.8.1.2")
    steps = steps_of(node, config)
    assert (steps["7.0"]["cluster"], steps["8"]["cluster"]) == (of_slurm, of_lsf)


@pytest.mark.parametrize("step", ["batch", 0])
def test_restarts_do_not_make_a_job_whose_epilog_is_lost_last_until_it_expires(node, track, step):
    agent = track(node)
    declare(node, 7, cpus=2)
    run_step(node, agent, step, 100, cpu_seconds=200)
    for _ in range(2):
        agent = agent.restarted(track, node, after=3600)
    os.utime(node.path / DIRECTORY / "7.json", (0, 0))
    agent.tick()
    (end,) = agent.lines("job_ended")
    assert (wall_seconds(record_of(end)), end["cpu_seconds"]) == (100, 200)


def test_a_job_is_not_complete_if_a_step_may_have_run_while_no_agent_did(node, track):
    agent = track(node)
    declare(node, 7, cpus=2)
    run_step(node, agent, 0, 100, cpu_seconds=200)
    agent = agent.restarted(track, node, after=50)
    assert pick(end_of(node, agent), *LIFE, "cpu_efficiency_percent") == (150, 200, False, 100)


def test_a_history_that_is_read_late_adds_to_what_was_used_meanwhile(node, track):
    before = track(node)
    declare(node, 7, cpus=2)
    run_step(node, before, 0, 10, cpu_seconds=100)
    agent = track(node)
    agent.now = before.now
    run_step(node, agent, 1, 10, cpu_seconds=20)
    run_step(node, agent, 2, 10, cpu_seconds=3)
    agent.tracker.remember(before.last_records())
    assert pick(end_of(node, agent), "wall_seconds", "cpu_seconds") == (30, 123)


def test_the_prologs_sluid_joins_a_job_to_its_cgroup_where_no_title_can_be_read(node, track):
    agent = track(node)
    declare(node, 7, cpus=2, cgroup_name="s5K1KKYAYG5D00")
    agent.wait(10)
    node.job(7, directory="s5K1KKYAYG5D00", cpu_seconds=4).step(0)
    agent.wait(10)
    assert [(job, each["cpu_seconds"]) for job, each in agent.job_samples().items()] == [("7", 4)]


@pytest.mark.parametrize(
    ("scheduler", "has_cgroups", "used"),
    [("slurm", True, 0), ("slurm", False, None), ("", True, None)],
)
def test_a_node_on_which_slurm_starts_no_step_is_unused(node, track, scheduler, has_cgroups, used):
    if has_cgroups:
        node.job(1).remove()
    agent = track(node)
    declare(node, 7, cpus=2, scheduler=scheduler)
    agent.wait(100)
    assert pick(end_of(node, agent), *LIFE) == (100, used, used == 0)


def test_another_owners_declaration_is_another_job_whatever_its_files_time(node, track):
    agent = track(node, declared_expire=1e10)
    write_by_hand(node, uid=1001)
    agent.tick()
    os.utime(write_by_hand(node, uid=1002), (EPOCH, EPOCH))
    agent = agent.restarted(track, node, declared_expire=1e10)
    assert [line["uid"] for line in agent.lines("job_ended")] == ["1001"]
