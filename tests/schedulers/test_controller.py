"""The controller source, against a stand-in for scontrol."""

import asyncio
import random

import psutil
import pytest
from msgspec.structs import replace

from agent.config.settings import ControllerSettings
from agent.jobs.identity import controller
from agent.jobs.identity.allocation import is_constrained
from agent.jobs.identity.answers import Answer, More
from agent.jobs.identity.caller import Caller
from agent.jobs.job import Job, Step, job_of
from agent.jobs.lifecycle.state import LifecycleState, Line
from agent.node.root import Root
from agent.records import discard
from agent.runtime.sources import Sources
from agent.schedulers import slurm as slurm_package
from tests.support.fields import FIGURES
from tests.support.nodes import GIB, MIB
from tests.support.running import pick, program, until
from tests.support.scontrol import FORGED_SHARE, Scontrol, job_text, share, step_text

SYSFS = "\ntopology: {source: sysfs}"


@pytest.fixture
def slurm(tmp_path):
    return Scontrol(tmp_path)


def answer_for(slurm, job, *steps):
    """The job's answer as a daemon has it, once no more is to come soon."""

    async def ask():
        settings = ControllerSettings(enabled=True, scontrol=str(slurm.program))
        caller = Caller(settings, Root("/nonexistent"), lambda: "n1", lambda: None)
        asker = controller.Controller(caller, Sources(discard), spread=True)
        while More.SOON in [asker.allocation(unit).more for unit in (job, *steps)]:
            await asyncio.sleep(0.01)
        return asker.allocation(job)

    return asyncio.run(ask())


def test_unconstrained_steps_get_slurms_numbers_and_nothing_is_asked_twice(node, start, slurm):
    shares = share("m[1-3]", "0-1", 100, "") + share("n[1-2]")
    slurm.knows("job-7", job_text(shares=shares, nodes=5, cpus=22))
    slurm.knows("step-7.0", step_text("cpu=2,gres/gpu=1,mem=2G,node=1"))
    slurm.knows("step-7.1", step_text("cpu=20,mem=40G,node=5", nodes="m[1-3],n[1-2]"))
    job = node.job(7)
    for name in ("extern", 0, 1, 2):
        job.step(name, pid="")
    daemon = start(node, slurm.config())
    until(lambda: len(slurm.calls()) == 5)
    daemon.wait_for("step_sample", step="0", cpus=2)
    daemon.ticks(5)  # in which it must not ask again
    own, wide, unknown, extern = daemon.get("steps")["steps"]
    assert pick(own, *FIGURES) == (2, "controller", 2 * GIB, "controller")
    for step in (wide, unknown, extern):
        assert pick(step, *FIGURES) == (8, "controller", 16 * GIB, "controller")
    assert pick(extern, "user", "gpu_ids", "array_id") == ("bob", ["0", "2"], None)
    assert pick(daemon.get("node"), "cpus_allocated", "cpus_free", "gpus_allocated") == (8, 8, 2)
    assert sorted(slurm.calls()) == ["details-job-7", "job-7", "step-7.0", "step-7.1", "step-7.2"]
    assert daemon.lines("source_failed") == []


def test_it_is_not_asked_unless_enabled_nor_about_a_constrained_step(node, steps_of, slurm):
    slurm.knows("job-7", job_text())
    node.job(7, cpus="0-1", mem_mb=100).step(0)
    steps_of(node, slurm.config(enabled=False))
    assert slurm.calls() == []
    step = steps_of(node, slurm.config())["7.0"]
    assert pick(step, *FIGURES, "gpus") == (2, "step", 100 * MIB, "step", 2)
    assert slurm.calls() == ["details-job-7"]


@pytest.mark.parametrize(
    ("mem_mb", "node_gpus", "request_", "declared", "needs_details", "gpus"),
    [
        (100, 0, "cpu=1", None, False, 0),
        (None, 0, "cpu=1", None, True, 2),
        (100, 0, "gres/gpu:2", None, True, 2),
        (100, 4, "cpu=1", None, True, 2),
        (100, 4, "gres/gpu:1", "3", False, 1),
    ],
)
def test_the_table_of_nodes_is_downloaded_only_for_a_figure_that_is_missing(
    node, cli, start, slurm, mem_mb, node_gpus, request_, declared, needs_details, gpus
):
    slurm.knows("job-7", job_text(request=request_))
    node.processors(1, 16, 1).pci("0000:99:00.0", "8086:1521", "0200")
    node.gpus(node_gpus)
    daemon = start(node, slurm.config() + SYSFS).probed()
    if declared:
        cli("declare", "--job", 7, "--gpus", declared, "--root", node)
    node.job(7, cpus="0-1", mem_mb=mem_mb).step("batch", pid="")
    daemon.wait_for("step_sample", user="bob", gpus=gpus)
    assert slurm.calls() == ["job-7", *["details-job-7"] * needs_details]


def test_limits_that_come_while_a_start_waits_count_before_anything_is_asked(node, track):
    agent, seen = track(node), []
    agent.inquiries.allocation = lambda unit: (
        seen.append(is_constrained(job_of(unit).reported.limits)) or Answer()
    )
    job = node.job(7)
    job.unborn_step("extern")
    agent.wait(0.3)
    job.set(cpus="0-1", mem_mb=100)
    agent.wait(1)
    assert set(seen) == {True}


def test_every_call_sees_all_partitions_and_only_this_cluster(node, steps_of, slurm, tmp_path):
    slurm.knows("job-7", job_text())
    node.job(7).step(0)
    logger = program(tmp_path / "logger", f'echo "$*" >>{tmp_path}/argv; exec {slurm.program} "$@"')
    steps_of(node, slurm.config(scontrol=str(logger)))
    assert (tmp_path / "argv").read_text().splitlines() == [
        "--all --local --details show job 7",
        "--all --local show step 7.0",
    ]


def test_an_array_task_is_found_by_either_id(node, cli, slurm):
    first = job_text(5, ids="ArrayJobId=4 ArrayTaskId=1 ")
    last = job_text(4, ids="ArrayJobId=4 ArrayTaskId=2 ")
    for what, text in {"job-5": first, "job-4": last + first, "job-4_2": last}.items():
        slurm.knows(what, text)
    slurm.knows("step-5.0", step_text("cpu=1,node=1", step="4_1.0"))
    slurm.knows("step-4_2.0", step_text("cpu=2,node=1", step="4_2.0"))
    for job in (4, 5):
        node.job(job).step(0)
    expected = {"4_1": ("5", "4_1", 1), "5": ("5", "4_1", 1), "4_2": ("4", "4_2", 2)}
    for wanted, figures in expected.items():
        outcome = cli("steps", "--json", "--job", wanted, "--root", node, config=slurm.config())
        (step,) = outcome.records
        assert pick(step, "job", "array_id", "cpus") == figures


def test_each_component_of_a_heterogeneous_job_or_step_gets_its_own_figures(node, steps_of, slurm):
    leader = job_text(7, ids="HetJobId=7 HetJobOffset=0 ")
    other = job_text(8, ids="HetJobId=7 HetJobOffset=1 ", shares=share(cpu_ids="4-5"), cpus=2)
    for what, text in {"job-7": leader + other, "job-7+0": leader, "job-8": other}.items():
        slurm.knows(what, text)
    slurm.knows("step-7.0+1", step_text("cpu=4,node=1", step="7.0+1"))
    slurm.knows("step-7.1", step_text("cpu=1,node=1", step="7.1+0"))
    slurm.knows("step-7.2+1", step_text("cpu=1,node=1", step="7.2+0"))
    job = node.job(7)
    for step in ("0+1", "1+0", "2+1"):
        job.step(step)
    node.job(8).step("extern")
    steps = steps_of(node, slurm.config())
    cpus = {name: step["cpus"] for name, step in steps.items()}
    assert cpus == {"7.0+1": 4, "7.1+0": 1, "7.2+1": 8, "8.extern": 2}


def test_jobs_are_asked_about_before_steps(node, steps_of, slurm):
    for job in (7, 8):
        slurm.knows(f"job-{job}", job_text(job))
        node.job(job).step(0)
    steps_of(node, slurm.config())
    assert ["job" in call for call in slurm.calls()] == [True, True, False, False]


@pytest.mark.parametrize(("nodes", "window"), [(1, 0), (1001, 50), (100_000, 300)])
def test_the_nodes_of_a_wide_job_spread_their_calls(slurm, monkeypatch, nodes, window):
    """This node draws the end of every window."""
    windows = []
    monkeypatch.setattr(random, "uniform", lambda low, high: windows.append(high) or high)
    slurm.knows("job-7", job_text(nodes=nodes))
    life = LifecycleState(runs_once=False, found_at=0, already_running=False)
    job = Job(scheduler=slurm_package.SCHEDULER, id="7", key="j", life=life)
    step = Step(job=job, id="0", key="k", life=life)

    reported = answer_for(slurm, job, step).value
    assert windows[:2] == [controller.FIRST_WINDOW_SECONDS, pytest.approx(window)]
    assert (reported.uid, reported.cpus) == (1002, None if window else 8)
    assert slurm.calls() == (["job-7"] if window else ["job-7", "details-job-7", "step-7.0"])


def test_memory_is_unknown_and_not_unlimited_until_a_wide_job_has_its_figures(node, start, slurm):
    slurm.knows("job-7", job_text(nodes=100_000))
    node.job(7).step("batch")
    daemon = start(node, slurm.config(calls_per_minute=1))
    started = daemon.wait_for("step_started")
    assert pick(started, "cpus", "mem_source", "mem_scaling") == (None, "none", None)


def test_a_job_that_has_ended_is_asked_about_while_a_step_of_it_waits(slurm):
    slurm.knows("job-7", job_text())
    life = LifecycleState(runs_once=False, found_at=0, already_running=False)
    job = Job(
        scheduler=slurm_package.SCHEDULER, id="7", key="j", life=replace(life, written=Line.END)
    )
    assert answer_for(slurm, job).value is None
    job.steps[Step(job=job, id="batch", key="k", life=life)] = None
    assert answer_for(slurm, job).value.cpus == 8


def test_a_step_has_no_more_cpus_than_its_job(node, steps_of, slurm):
    slurm.knows("job-7", job_text())
    slurm.knows("step-7.0", step_text("cpu=16,mem=1G,node=1"))
    node.job(7).step(0)
    assert pick(steps_of(node, slurm.config())["7.0"], "cpus", "mem_allocated_bytes") == (8, GIB)


def test_turning_it_off_ends_a_call_that_hangs(node, start, slurm, tmp_path):
    program(slurm.program, f"echo $$ >{tmp_path}/p; mv {tmp_path}/p {tmp_path}/pid; exec sleep 600")
    node.job(7).step("batch")
    daemon = start(node, slurm.config(timeout=600))
    until((tmp_path / "pid").exists)
    daemon.reload(slurm.config(enabled=False))
    until(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())))
    daemon.ticks()
    assert daemon.lines("source_failed") == []


def test_calls_are_rate_limited(node, start, slurm):
    for job in range(1, 6):
        node.job(job).step("batch")
    daemon = start(node, slurm.config(calls_per_minute=1))
    until(slurm.calls)
    daemon.ticks(20)
    assert len(slurm.calls()) == 1


def test_a_hung_scontrol_is_ended_and_sampling_goes_on(node, start, slurm):
    program(slurm.program, "exec sleep 600")
    node.job(7).step("batch")
    daemon = start(node, slurm.config(timeout=0.3))
    failure = daemon.wait_for("source_failed", source="controller")
    assert "gave no answer in 0.3 s" in failure["error"]
    assert daemon.ticks()["steps"] == 1


def test_a_running_job_that_slurm_hides_is_reported_and_costs_one_call(node, start, slurm):
    job = node.job(7)
    job.step(0), job.step(1)
    daemon = start(node, slurm.config())
    assert "PrivateData=jobs" in daemon.wait_for("source_failed", source="controller")["error"]
    daemon.ticks(5)
    assert slurm.calls() == ["job-7"]


def test_a_job_that_slurm_has_forgotten_since_it_ended_is_no_failure(node, start, slurm, tmp_path):
    ended = tmp_path / "ended"
    waiter = f'touch {ended}.asked; until [ -e {ended} ]; do sleep 0.02; done; {slurm.program} "$@"'
    job = node.job(7)
    job.step("batch")
    daemon = start(node, slurm.config(scontrol=str(program(tmp_path / "waiter", waiter))))
    until(ended.with_suffix(".asked").exists)
    job.remove()
    daemon.wait_for("step_ended")
    ended.touch()
    until(slurm.calls)
    daemon.ticks(5)
    assert daemon.lines("source_failed") == []


def test_a_forged_line_gives_no_figure_and_is_reported(node, cli, slurm):
    slurm.knows("job-7", job_text(name=f"x\n{FORGED_SHARE}"))
    node.job(7).step("batch")
    outcome = cli("steps", "--json", "--root", node, config=slurm.config())
    assert pick(outcome.records[0], "cpus", "gpus") == (None, None)
    assert "posing as one" in outcome.err


@pytest.mark.parametrize(
    ("gres", "totals"),
    [
        (["gpu:1(IDX:0)"] + [""] * 2, (1, 1)),
        (["shard:1(0/4,1/4)"] * 3, (1, 1)),
        ([f"gpu:1g.10gb:1(IDX:{index})" for index in (0, 1)], (None, None)),
        ([f"gpu:1(IDX:{index})" for index in (0, 1, 2)], (None, None)),
    ],
)
def test_the_nodes_gpus_are_counted_whole_or_not_at_all(node, cli, slurm, gres, totals):
    node.processors(1, 16, 1).gpus(2)
    for job, each in enumerate(gres, 1):
        slurm.knows(f"job-{job}", job_text(job, shares=share(gres=each)))
        node.job(job).step("batch")
    (sample,) = cli("node", "--json", "--root", node, config=slurm.config() + SYSFS).records
    assert pick(sample, "gpus_allocated", "gpus_free") == totals


@pytest.mark.parametrize("fault", [{"node_name": "other"}, {"scontrol": "/bin/sh"}])
def test_a_wrong_setting_is_one_failure_that_a_reload_mends(node, start, slurm, fault):
    for job in (7, 8):
        slurm.knows(f"job-{job}", job_text(job))
        node.job(job).step("batch")
    daemon = start(node, slurm.config(**fault))
    daemon.wait_for("source_failed")
    daemon.ticks(20)
    assert [line["source"] for line in daemon.lines("source_failed")] == ["controller"]
    assert daemon.lines("source_recovered") == []
    daemon.reload(slurm.config())
    until(lambda: daemon.get("node")["cpus_allocated"] == 16)
    assert daemon.get("status")["failed_sources"] == {}
