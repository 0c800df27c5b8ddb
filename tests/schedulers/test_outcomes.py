"""How a job ended, and its account and partition: from the controller, Prolog and Epilog."""

import asyncio
import subprocess

import pytest

from agent.config.settings import ControllerSettings
from agent.jobs.identity import controller
from agent.jobs.identity.answers import More
from agent.jobs.identity.caller import Caller
from agent.jobs.job import Job, RunOrigin
from agent.jobs.lifecycle.state import LifecycleState
from agent.node.root import Root
from agent.records import discard
from agent.runtime.sources import Sources
from agent.schedulers import slurm as slurm_package
from agent.schedulers.declared import outcomes
from agent.schedulers.reported import Outcome
from agent.schedulers.slurm.scontrol import parse_job
from tests.support.running import COMMAND, ENV, HOUR, pick, program
from tests.support.scontrol import Scontrol, job_text
from tests.support.shared import PROJECT

HOW = ("state", "exit_code", "exit_signal")


@pytest.fixture
def slurm(tmp_path):
    return Scontrol(tmp_path)


@pytest.fixture
def outcome_after(slurm, monkeypatch):
    """What node n1 learns, and its calls after the end, if the answer changes at the job's end."""
    monkeypatch.setattr(controller, "OUTCOME_PAUSES", (0.01,) * 4)

    async def settled(ask):
        while (answer := ask()).more is not More.NO:
            await asyncio.sleep(0.01)
        return answer.value

    async def life(running, ended):
        settings = ControllerSettings(enabled=True, scontrol=str(slurm.program))
        caller = Caller(settings, Root("/nonexistent"), lambda: "n1", lambda: 0)
        asker = controller.Controller(caller, Sources(discard), spread=False)
        life = LifecycleState(runs_once=False, found_at=0, already_running=False)
        origin = RunOrigin(was_absent=not running)
        job = Job(scheduler=slurm_package.SCHEDULER, id="7", key="k", life=life, origin=origin)
        if running:
            slurm.knows("job-7", running)
            await settled(lambda: asker.allocation(job))
        before = len(slurm.calls())
        slurm.knows("job-7", ended)
        return await settled(lambda: asker.outcome(job)), len(slurm.calls()) - before

    return lambda running, ended: asyncio.run(life(running, ended))


@pytest.mark.parametrize(
    ("said", "expected", "calls"),
    [
        ({"state": "COMPLETED"}, ("COMPLETED", 0, None), 1),
        ({"state": "FAILED", "exit": "3:0"}, ("FAILED", 3, None), 1),
        ({"state": "CANCELLED", "exit": "0:15"}, ("CANCELLED", None, 15), 1),
        ({"state": "OUT_OF_MEMORY", "exit": "0:125"}, ("OUT_OF_MEMORY", None, None), 1),
        ({"state": "COMPLETING", "reason": "TimeLimit"}, ("TIMEOUT", 0, None), 1),
        (
            {"state": "COMPLETING", "reason": "RaisedSignal:9(Killed)", "exit": "0:9"},
            ("FAILED", None, 9),
            1,
        ),
        ({"state": "PENDING", "restarts": 1}, ("REQUEUED", None, None), 1),
        ({"state": "COMPLETED", "restarts": 1}, ("REQUEUED", None, None), 1),
        ({"state": "COMPLETING"}, None, 4),
        ({"state": "RUNNING"}, None, 2),
        ({"state": "COMPLETED", "comment": "\n   JobState=FAILED"}, None, 1),
    ],
    ids=str,
)
def test_the_controller_tells_how_a_job_ended(outcome_after, said, expected, calls):
    expected = expected and Outcome(**dict(zip(HOW, expected, strict=True)))
    assert outcome_after(job_text(), job_text(**said)) == (expected, calls)


@pytest.mark.parametrize(("first_node", "calls"), [("n1", 1), ("n0", 0)])
def test_only_one_of_a_jobs_nodes_asks(outcome_after, first_node, calls):
    wide = {"nodes": 2, "batch_host": first_node}
    outcome, made = outcome_after(job_text(**wide), job_text(state="COMPLETED", **wide))
    assert (bool(outcome), made) == (bool(calls), calls)


def test_a_run_that_ended_unseen_is_not_given_the_outcome_of_a_later_one(outcome_after):
    assert outcome_after(None, job_text(state="TIMEOUT")) == (
        Outcome(state="TIMEOUT", exit_code=0),
        1,
    )
    assert outcome_after(None, job_text(state="TIMEOUT", restarts=1))[0] is None


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ({"account": "particle physics"}, ("particle physics", "main")),
        ({"account": "(null)"}, (None, "main")),
        ({"account": "x" * 300}, (None, "main")),
        ({"comment": "\n   Partition=free"}, ("physics", None)),
    ],
)
def test_an_account_or_partition_that_is_odd_or_forged_costs_only_itself(said, expected):
    reported = parse_job(job_text(**said), "7", "n1").reported
    assert (reported.account, reported.partition, reported.cpus) == (*expected, 8)


def test_the_daemons_end_has_what_the_controller_says(node, start, slurm):
    slurm.knows("job-7", job_text())
    job = node.job(7)
    job.step("batch")
    daemon = start(node, slurm.config())
    daemon.wait_for("job_sample", account="physics", cpus=8)
    slurm.knows("job-7", job_text(state="TIMEOUT", exit="0:15"))
    job.remove()
    assert pick(daemon.wait_for("job_ended"), "partition", *HOW) == ("main", "TIMEOUT", None, 15)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"SLURM_JOB_EXIT_CODE2": "3:0"}, (None, 3, None)),
        ({"SLURM_JOB_EXIT_CODE": "768"}, (None, 3, None)),
        ({"SLURM_JOB_EXIT_CODE2": "0:125"}, ("OUT_OF_MEMORY", None, None)),
        ({"SLURM_JOB_EXIT_CODE2": "what"}, (None, None, None)),
    ],
)
def test_the_prolog_and_epilog_tell_an_agent_that_is_not_looking(
    node, start, tmp_path, env, expected
):
    program(tmp_path / "node-agent", f'exec {" ".join(COMMAND)} "$@" --root {node.path}')
    env = env | {"PATH": str(tmp_path), "PYTHONPATH": ENV["PYTHONPATH"], "SLURM_JOB_ID": "7"}
    env |= {"SLURM_JOB_ACCOUNT": "physics", "SLURM_JOB_PARTITION": "main"}
    daemon = start(node, interval=HOUR)
    subprocess.run([PROJECT / "config/slurm/prolog.sh"], env=env, check=True)
    job = node.job(7)
    job.step("batch")
    daemon.wait_for("step_started")
    daemon.freeze()
    job.remove()
    subprocess.run([PROJECT / "config/slurm/epilog.sh"], env=env, check=True)
    daemon.thaw()
    end = daemon.wait_for("job_ended")
    assert pick(end, "account", "partition", *HOW) == ("physics", "main", *expected)


def test_a_launcher_tells_how_one_run_ended_and_not_the_next(node, start, cli):
    daemon, declare = start(node), ["declare", "--root", node, "--job", "7"]
    for count, flags in enumerate((["--state", "failed", "--exit-code", 2], []), 1):
        cli(*declare, "--account", "a")
        daemon.wait_for("job_started", count)
        cli(*declare, "--remove", *flags)
        daemon.wait_for("job_ended", count)
    ends = [pick(end, "account", *HOW) for end in daemon.lines("job_ended")]
    assert ends == [("a", "FAILED", 2, None), ("a", None, None, None)]


def test_only_the_last_outcomes_are_kept_and_none_is_given_to_an_earlier_run(
    node, cli, monkeypatch
):
    monkeypatch.setattr(outcomes, "KEPT", 2)
    for job in range(9):
        cli("declare", "--root", node, "--job", job)
        cli("declare", "--root", node, "--job", job, "--remove", "--exit-code", job)
    assert len(list((node.path / outcomes.DIRECTORY).iterdir())) <= 4
    assert outcomes.read(Root(str(node.path)), "8") == Outcome(exit_code=8)
    assert outcomes.read(Root(str(node.path)), "8", last_seen=1) is None


@pytest.mark.parametrize(
    "flags",
    [
        ["--state", "FAILED"],
        ["--remove", "--state", "a b"],
        ["--step", "0", "--account", "a"],
        ["--account", "a\nb"],
    ],
)
def test_declare_refuses_what_makes_no_sense(node, cli, flags):
    assert cli("declare", "--root", node, "--job", "7", *flags).status == 2
