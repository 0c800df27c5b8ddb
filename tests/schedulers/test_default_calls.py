"""`controller.enabled: auto`: what is learned of a job, and in how many calls."""

import asyncio
import time

import pytest
from msgspec.structs import replace

from agent.config.settings import ControllerSettings
from agent.jobs.identity import brief_calls
from agent.jobs.identity.answers import More
from agent.jobs.identity.caller import Caller
from agent.jobs.identity.controller import Controller
from agent.jobs.job import Job, RunOrigin, Step
from agent.jobs.lifecycle.state import LifecycleState
from agent.node.root import Root
from agent.records import discard
from agent.runtime.sources import Sources
from agent.schedulers.slurm import SCHEDULER
from tests.support.records import record
from tests.support.running import exchange, pick
from tests.support.scontrol import Scontrol, job_text


@pytest.fixture
def slurm(tmp_path):
    return Scontrol(tmp_path)


@pytest.fixture
def life_of(slurm, node, monkeypatch):
    """A job's allocation and outcome, if Slurm's answers become those of `ended` at its end."""
    monkeypatch.setattr(brief_calls, "END_PAUSE_SECONDS", 0.01)

    async def live(
        ended, age=100, launch=0, step="batch", enabled="auto", is_ticked=True, **fields
    ):
        settings = ControllerSettings(enabled=enabled, scontrol=str(slurm.program))
        sources = Sources(discard)
        caller = Caller(settings, Root(str(node.path)), lambda: "n1", lambda: 4)
        asker = Controller(caller, sources, spread=True)
        began = time.monotonic() - age
        life = LifecycleState(
            runs_once=False, found_at=began, first_task_at=began + launch, already_running=False
        )
        job = Job(scheduler=SCHEDULER, id="7", key="k", life=life, origin=RunOrigin(**fields))
        job.add(own := Step(job=job, id=step, key="s", life=life))
        expects_call = is_ticked and (age, step, enabled, fields) == (100, "batch", "auto", {})
        while expects_call and not (answer := asker.allocation(job)).value:
            assert answer.more is asker.allocation(own).more is More.NO
            await asyncio.sleep(0.01)
        for what, text in ended.items():
            slurm.knows(what, text)
        job.life = replace(life, last_task_at=time.monotonic())
        while (answer := asker.outcome(job)).more is More.SOON:
            await asyncio.sleep(0.01)
        assert not sources.failures
        return asker.allocation(job).value, answer.value and answer.value.state

    slurm.knows("job-7", job_text(shares="", nodes=500))
    return lambda ended, **more: asyncio.run(live(ended, **more))


def ending(state, **more):
    return {"job-7": job_text(shares="", nodes=500, state=state, **more)}


def test_the_first_node_of_a_wide_job_asks_twice(life_of, slurm):
    reported, state = life_of(ending("TIMEOUT"))
    assert (reported.name, reported.nodes, reported.account, state) == (
        "train",
        500,
        "physics",
        "TIMEOUT",
    )
    assert slurm.calls() == ["job-7"] * 2


@pytest.mark.parametrize("case", [{"age": 59}, {"step": "0"}, {"enabled": False}], ids=str)
def test_its_other_nodes_never_do_nor_does_any_about_a_short_job(life_of, slurm, case):
    assert life_of(ending("COMPLETED"), **case) == (None, None)
    assert slurm.calls() == []


def test_a_jobs_launch_is_part_of_its_first_minute(life_of):
    assert life_of(ending("TIMEOUT"), age=61, launch=2)[1] == "TIMEOUT"


@pytest.mark.parametrize("is_ticked", [True, False])
def test_there_is_no_third_call_if_slurm_does_not_know_yet(life_of, slurm, is_ticked):
    assert life_of(ending("COMPLETING"), is_ticked=is_ticked)[1] is None
    assert len(slurm.calls()) == 2


def test_a_requeue_is_told_from_the_next_runs_end(life_of):
    assert life_of(ending("COMPLETED", restarts=1))[1] == "REQUEUED"


def test_the_last_task_of_an_array_spends_its_first_call_on_its_own_id(life_of, slurm):
    def task(id_, index, **more):
        return job_text(id_, ids=f"ArrayJobId=7 ArrayTaskId={index} ", shares="", **more)

    slurm.knows("job-7", task(7, 2) + task(8, 1, name="other"))
    reported, state = life_of({"job-7_2": task(7, 2, state="COMPLETED")})
    assert (reported.array_id, reported.name, state) == ("7_2", "train", "COMPLETED")
    assert slurm.calls() == ["job-7", "job-7_2"]


def test_a_restarted_agent_makes_only_the_call_that_was_left(life_of, slurm):
    assert (
        life_of(ending("COMPLETED", restarts=1), remembered=record("job_sample"))[1] == "COMPLETED"
    )
    assert len(slurm.calls()) == 1


def test_a_node_without_scontrol_has_no_failure(life_of, slurm):
    slurm.program.unlink()
    assert life_of(ending("COMPLETED"), is_ticked=False) == (None, None)


def test_the_pause_is_longer_for_a_day_after_an_epilog_has_outlasted_it(node):
    pause = brief_calls.EndPause()
    assert [pause.seconds(0, has_epilog=has) for has in (False, True)] == [5, 15]
    pause.was_too_short(15, now=0)
    assert [pause.seconds(now, has_epilog=True) for now in (86000, 87000)] == [45, 15]
    node.write("etc/slurm/slurm.conf", "Epilog=/etc/slurm/epilog.sh")
    assert SCHEDULER.has_epilog(SCHEDULER.checks.read_files(Root(str(node.path))))


def test_the_daemon_puts_it_in_the_lines_and_no_name_in_a_metric(node, start, slurm):
    node.write("proc/stat", f"cpu 1 1 1 1 1 1 1 1\nbtime {int(time.time()) - 3600}")
    slurm.knows("job-7", job_text(shares="", name="private {plan}"))
    job = node.job(7, cpus="0-1", mem_mb=100)
    job.step("batch", pid=node.process(1001, started=1))
    daemon = start(node, f"controller: {{scontrol: {slurm.program}}}")
    daemon.wait_for("job_sample", name="private {plan}", nodes=1, cpus_per_task=1)
    metrics = str(exchange(daemon.socket, b"GET /metrics HTTP/1.0\r\n\r\n"))
    assert ("_job_" in metrics, "private" in metrics) == (True, False)
    slurm.knows("job-7", job_text(shares="", name="private {plan}", state="FAILED", exit="3:0"))
    job.remove()
    ended = daemon.wait_for("job_ended")
    assert pick(ended, "state", "exit_code", "name") == ("FAILED", 3, "private {plan}")
    assert slurm.calls() == ["job-7"] * 2
