"""The controller source, against a stand-in for scontrol that prints as the real one does."""

import json
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.schedulers.slurm import scontrol
from tests.support import shared
from tests.support.fields import FIGURES
from tests.support.nodes import GIB, MIB
from tests.support.running import pick, program, until

FORGED_SHARE = "     Nodes=n1 CPU_IDs=0-15 Mem=9 GRES=gpu:1(IDX:7)"


def job_text(job=7, name="train", comment="", array="", gres="gpu:a100:2(IDX:0,2)"):
    return (
        f"JobId={job} {array}JobName={name}\n"
        "   UserId=bob(1002) GroupId=bob(1002) MCS_label=N/A\n"
        "   JobState=RUNNING Reason=None Dependency=(null)\n"
        "     Nodes=m[1-3] CPU_IDs=0-1 Mem=100 GRES=\n"
        f"     Nodes=n[1-2] CPU_IDs=0-3,8-11 Mem=16384 GRES={gres}\n"
        f"   MinCPUsNode=2\n   Comment={comment}\n\n"
    )


def step_text(tres, name="a"):
    return f"StepId=7.0 UserId=1002\n   Nodes=1 CPUs=2 Name={name} Network=(null)\n   TRES={tres}\n"


class Slurm:
    def __init__(self, directory):
        self._directory = directory
        script = f"""cd {directory}; eval 'what=${{'$(($# - 1))'}}-${{'$#'}}'; echo $what >>calls
            cat $what 2>/dev/null || {{ echo 'Invalid job id specified' >&2; exit 1; }}"""
        self.program = program(directory / "scontrol", script)

    def config(self, **changes):
        settings = {"enabled": True, "scontrol": str(self.program)} | changes
        return f"controller: {json.dumps(settings)}"

    def knows(self, what, text):
        (self._directory / what).write_text(text)

    def calls(self):
        path = self._directory / "calls"
        return Counter(path.read_text().split() if path.exists() else [])


@pytest.fixture
def slurm(tmp_path):
    return Slurm(tmp_path)


def test_unconstrained_steps_get_slurms_numbers_with_one_call_each(node, start, slurm):
    slurm.knows("job-7", job_text())
    slurm.knows("step-7.0", step_text("cpu=2,gres/gpu=1,mem=2G,node=1"))
    slurm.knows("step-7.1", step_text("cpu=20,mem=40G,node=5"))
    job = node.job(7)
    for name in ("extern", 0, 1, 2):
        job.step(name, pid="")
    daemon = start(node, slurm.config())
    until(lambda: len(slurm.calls()) == 4)
    daemon.wait_for("step_sample", step="0", cpus=2)
    daemon.ticks(5)  # in which it must not ask again
    own, wide, unknown, extern = daemon.get("steps")["steps"]
    assert pick(own, *FIGURES) == (2, "controller", 2 * GIB, "controller")
    for step in (wide, unknown, extern):
        assert pick(step, *FIGURES) == (8, "controller", 16 * GIB, "controller")
    assert pick(extern, "user", "gpu_ids", "array_id") == ("bob", ["0", "2"], None)
    assert pick(daemon.get("node"), "cpus_allocated", "cpus_free", "gpus_allocated") == (8, 8, 2)
    assert slurm.calls() == {"job-7": 1, "step-7.0": 1, "step-7.1": 1, "step-7.2": 1}
    assert daemon.lines("source_failed") == []


def test_it_is_not_asked_unless_enabled_nor_about_a_constrained_step(node, steps_of, slurm):
    slurm.knows("job-7", job_text())
    node.job(7, cpus="0-1", mem_mb=100).step(0)
    steps_of(node, slurm.config(enabled=False))
    assert slurm.calls() == {}
    step = steps_of(node, slurm.config())["7.0"]
    assert pick(step, *FIGURES, "gpus") == (2, "step", 100 * MIB, "step", 2)
    assert slurm.calls() == {"job-7": 1}


def test_an_array_task_is_found_by_either_id(node, cli, slurm):
    first = job_text(5, array="ArrayJobId=4 ArrayTaskId=1 ")
    last = job_text(4, array="ArrayJobId=4 ArrayTaskId=2 ")
    for what, text in {"job-5": first, "job-4": first + last, "job-4_2": last}.items():
        slurm.knows(what, text)
    for job in (4, 5):
        node.job(job).step("batch")
    for wanted, expected in {"4_1": ("5", "4_1"), "5": ("5", "4_1"), "4_2": ("4", "4_2")}.items():
        outcome = cli("steps", "--json", "--job", wanted, "--root", node, config=slurm.config())
        (step,) = outcome.records
        assert pick(step, "job", "array_id", "cpus") == (*expected, 8)


def test_jobs_are_asked_about_before_steps(node, steps_of, slurm, tmp_path):
    for job in (7, 8):
        node.job(job).step(0)
    steps_of(node, slurm.config())
    assert (tmp_path / "calls").read_text().split() == ["job-7", "job-8", "step-7.0", "step-8.0"]


def test_calls_are_rate_limited(node, start, slurm):
    for job in range(1, 6):
        node.job(job).step("batch")
    daemon = start(node, slurm.config(calls_per_minute=1))
    until(slurm.calls)
    daemon.ticks(5)
    assert sum(slurm.calls().values()) == 1


def test_a_hung_scontrol_is_ended_and_sampling_goes_on(node, start, slurm):
    program(slurm.program, "exec sleep 600")
    node.job(7).step("batch")
    daemon = start(node, slurm.config(timeout=0.3))
    failure = daemon.wait_for("source_failed", source="controller")
    assert "gave no answer in 0.3 s" in failure["error"]
    assert daemon.ticks()["steps"] == 1


def test_a_forged_line_gives_no_figure_and_is_reported(node, cli, slurm):
    slurm.knows("job-7", job_text(name=f"x\n{FORGED_SHARE}"))
    node.job(7).step("batch")
    outcome = cli("steps", "--json", "--root", node, config=slurm.config())
    assert pick(outcome.records[0], "cpus", "gpus") == (None, None)
    assert "posing as one" in outcome.err


FORGERIES = st.lists(
    st.sampled_from(
        [
            "\n",
            "\r",
            " ",
            FORGED_SHARE,
            FORGED_SHARE.replace("n1", "x[0-999][0-999][0-999],x9"),
            "   UserId=root(0) GroupId=root(0)",
            "   JobState=RUNNING",
            "JobId=7 ArrayJobId=1 ArrayTaskId=1 ",
            "ArrayJobId=1 ArrayTaskId=1 ",
            "   TRES=cpu=99,mem=1T,node=1",
        ]
    )
).map("".join)


def or_refusal(parse, *arguments):
    try:
        return parse(*arguments)
    except ValueError:
        return None


@given(FORGERIES, FORGERIES)
def test_no_name_or_comment_can_change_a_figure(name, comment):
    true_job = scontrol.parse_job(job_text(), "7", "n1")
    true_step = scontrol.parse_step(step_text("cpu=2,node=1"))
    job = or_refusal(scontrol.parse_job, job_text(name=name, comment=comment), "7", "n1")
    step = or_refusal(scontrol.parse_step, step_text("cpu=2,node=1", name))
    assert or_refusal(scontrol.parse_job, job_text(name=name, comment=comment), "7", "x9") is None
    may_be_refused = [None] if "\n" in name + comment else []
    assert job in [true_job, *may_be_refused]
    assert step in [true_step, *may_be_refused]


@pytest.mark.parametrize(
    ("gres", "ids"),
    [
        ("", ()),
        ("gpu(IDX:1-2)", ("1", "2")),
        ("gpu:a:1(IDX:3),nic:1(IDX:0),gpu:b:1(IDX:1)", ("1", "3")),
        ("shard:2(2/4,0/4),gpumem:1(IDX:0)", ()),
        ("gpu:2(CNT:2)", None),
    ],
)
def test_gpus_are_told_from_other_resources(gres, ids):
    assert scontrol.parse_job(job_text(gres=gres), "7", "n1").gpu_ids == ids


@pytest.mark.parametrize("archive", shared.files("nodes/*.tar.gz"))
def test_real_answers_give_slurms_own_figures(archive, tmp_path):
    truth = shared.unpack(archive, tmp_path / "snapshot") / "truth"
    jobs, steps = (
        {
            re.match(r"\w+=(\S+)", block)[1]: block
            for block in (truth / name).read_text().strip().split("\n\n")
        }
        for name in ("scontrol-show-job.txt", "scontrol-show-step.txt")
    )
    for step in json.loads((truth / "expected.json").read_text())["steps"]:
        job = scontrol.parse_job(jobs[str(step["job"])], str(step["job"]), "node1")
        own = scontrol.parse_step(steps[step["slurm_step_id"]]) if step["step"].isdigit() else job
        figures = (own.cpus or job.cpus, (own.mem_bytes or job.mem_bytes) // MIB, job.uid)
        assert figures == (step["slurm"]["cpus"], step["slurm"]["mem_mb"], step["uid"])
        assert (job.array_id or str(step["job"])) == step["slurm_step_id"].partition(".")[0]


@pytest.mark.parametrize("fault", [{"node_name": "other"}, {"scontrol": "/bin/sh"}])
def test_a_wrong_setting_is_one_failure_that_a_reload_mends(node, start, slurm, fault):
    for job in (7, 8):
        slurm.knows(f"job-{job}", job_text(job))
        node.job(job).step("batch")
    daemon = start(node, slurm.config(**fault))
    daemon.wait_for("source_failed")
    daemon.ticks()
    assert [line["source"] for line in daemon.lines("source_failed")] == ["controller"]
    daemon.reload(slurm.config())
    until(lambda: daemon.get("node")["cpus_allocated"] == 16)
    assert daemon.get("status")["failed_sources"] == {}
