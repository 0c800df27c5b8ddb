"""Reading scontrol's answers."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from agent.node.cpus import format_cpu_list
from agent.schedulers.reported import UNKNOWN, ReportedAllocation
from agent.schedulers.slurm import scontrol
from tests.support import shared
from tests.support.nodes import GIB, MIB
from tests.support.scontrol import FORGED_SHARE, job_text, share, step_text

USUAL = ReportedAllocation(
    cpus=8, mem_bytes=16 * GIB, uid=1002, gpu_ids=("0", "2"), account="physics", partition="main"
)

FORGERIES = st.lists(
    st.sampled_from(
        [
            "\n",
            "\r",
            " ",
            FORGED_SHARE,
            FORGED_SHARE.replace("n1", "x[0-999][0-999][0-999],x9"),
            "   MinCPUsNode=1",
            "   NumNodes=9 NumCPUs=4",
            "   UserId=root(0) GroupId=root(0)",
            "   JobState=RUNNING",
            "JobId=7 ArrayJobId=1 ArrayTaskId=1 ",
            "ArrayJobId=1 ArrayTaskId=1 ",
            "HetJobId=1 HetJobOffset=1 ",
            "StepId=7.1",
            "   State=RUNNING NodeList=n1",
            "   TRES=cpu=99,mem=1T,node=1",
        ]
    )
).map("".join)


def job_on(node="n1", **text):
    return scontrol.parse_job(job_text(**text), "7", node)


def or_refusal(parse, *arguments, **options):
    try:
        return parse(*arguments, **options)
    except ValueError:
        return None


@given(FORGERIES, FORGERIES, st.sampled_from(["n1", "x9"]), st.sampled_from([None, ""]))
def test_no_name_or_comment_can_change_a_figure_of_a_job(name, comment, node, shares):
    job = or_refusal(job_on, node, name=name, comment=comment, shares=shares)
    assert job == job_on(node, shares=shares) or (job is None and "\n" in name + comment)
    assert scontrol.ids_in_listing(job_text(name=name, comment=comment), "7") is None


@given(FORGERIES, st.sampled_from(["n1", "n2"]))
def test_no_name_can_change_a_figure_of_a_step(name, nodes):
    step = or_refusal(
        scontrol.parse_step, step_text("cpu=2,node=1", name=name, nodes=nodes), "0", "n1", 1
    )
    true = ReportedAllocation(cpus=2) if nodes == "n1" else UNKNOWN
    assert step == true or (step in (None, UNKNOWN) and "\n" in name)


@given(st.sets(st.integers(0, 511), min_size=1, max_size=80))
def test_a_list_of_cpus_that_is_cut_short_is_never_counted(cpus):
    listed = format_cpu_list(cpus)
    reported = job_on(shares=share(cpu_ids=listed[:127])).reported
    assert reported == replace(USUAL, cpus=len(cpus) if len(listed) < 127 else None)


def test_a_long_list_of_cpus_that_is_whole_is_counted():
    assert job_on(shares=share(cpu_ids=format_cpu_list(range(0, 256, 4)))).reported.cpus == 64


@pytest.mark.parametrize(
    ("text", "lost"),
    [
        ({"shares": share(cpu_ids="(null)")}, {"cpus": None}),
        ({"shares": share(mem="lots")}, {"mem_bytes": None}),
        ({"shares": share(mem=0)}, {"mem_bytes": None}),
        ({"shares": share(gres="gpu:2(new:0,2)")}, {"gpu_ids": None}),
        ({"shares": share().replace(" GRES=", " Other=")}, {"gpu_ids": None}),
        ({"shares": share(gres=""), "state": "COMPLETING"}, {"gpu_ids": None}),
        ({"user": "bob"}, {"uid": None}),
        ({"user": "Bob (the) Builder(1002)"}, {}),
        ({"nodes": "?", "cpus": "?"}, {}),
    ],
)
def test_a_figure_that_is_not_understood_costs_only_itself(text, lost):
    assert job_on(**text).reported == replace(USUAL, **lost)


@pytest.mark.parametrize(
    ("gres", "ids"),
    [
        ("", ()),
        ("(null)", ()),
        ("nic:1(IDX:0),gpumem:1(IDX:0)", ()),
        ("gpu(IDX:1-2)", ("1", "2")),
        ("gpu:a:1(IDX:3),nic:1(IDX:0),gpu:b:1(IDX:1)", ("1", "3")),
        ("shard:2(0/4,2/4)", ("1",)),
        ("shard:a100:11(10/20,0/20,1/20)", ("0", "2")),
        ("shard:3(IDX:1)", ("1",)),
        ("mps:50(50/100,0/100)", ("0",)),
        ("mps:50(IDX:1)", ("1",)),
        ("gpu:2(CNT:2)", None),
        ("gpu(CNT:2)", None),
        ("shard:1((null))", None),
        ("gpu:3(IDX:0,2)", None),
        ("gpu:1(IDX:)", None),
        ("gpu:1(IDX:0", None),
        ("gpu:a100:1(IDX:0),gpu:nvidia_a100_3g.20gb:1(IDX:1)", None),
        ("shard:1g.10gb:1(1/2,0/2)", None),
    ],
)
def test_gpus_are_told_from_shares_slices_and_other_resources(gres, ids):
    assert job_on(shares=share(gres=gres)).reported.gpu_ids == ids


@pytest.mark.parametrize(
    ("shares", "cpus", "expected"),
    [
        (share(cpu_ids="0-7"), 8, 1),
        (share(cpu_ids="0-7"), 4, 2),
        (share(cpu_ids="0-3"), 3, 1),
        (share(cpu_ids="0-7") + share("n2", "0,2"), 6, None),
        (share("n[1-3]", "0-3") + share("n4", "0-15"), 14, 2),
        (share("n1", "0-3") + share("n2", "0-3", 1), 6, None),
        (share(cpu_ids=format_cpu_list(range(0, 256, 4))[:127]), 64, 1),
        (share(cpu_ids=",".join(f"{n}-{n + 1}" for n in range(0, 256, 4))[:127]), 64, None),
    ],
)
def test_whether_slurm_counts_cores_or_threads_follows_from_the_job(shares, cpus, expected):
    assert job_on(shares=shares, cpus=cpus).threads_per_cpu == expected


@pytest.mark.parametrize(
    ("text", "threads_per_cpu", "reported"),
    [
        (step_text("cpu=2,mem=1.50G,node=1"), 1, ReportedAllocation(cpus=2, mem_bytes=1536 * MIB)),
        (step_text("cpu=2,mem=1G,node=1"), 2, ReportedAllocation(cpus=4, mem_bytes=GIB)),
        (step_text("cpu=2,mem=1G,node=1"), None, ReportedAllocation(mem_bytes=GIB)),
        (step_text("cpu=two,mem=1G,node=1"), 1, ReportedAllocation(mem_bytes=GIB)),
        (step_text("cpu=2,mem=1X,node=1"), 1, ReportedAllocation(cpus=2)),
        (step_text("cpu=2,node=1", step="7.0+1"), 1, ReportedAllocation(cpus=2)),
        (step_text("cpu=2,node=1", step="7.extern"), 1, UNKNOWN),
        (step_text("(null)"), 1, UNKNOWN),
        (step_text("cpu=2,node=2", nodes="n[1-2]"), 1, UNKNOWN),
        (step_text("cpu=2,node=1", nodes="n2"), 1, UNKNOWN),
        (step_text("cpu=2,node=1") + step_text("cpu=4,node=1", step="7.1"), 1, UNKNOWN),
    ],
)
def test_a_step_has_figures_only_if_all_of_it_is_on_this_node(text, threads_per_cpu, reported):
    assert scontrol.parse_step(text, "0", "n1", threads_per_cpu) == reported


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
        answer = scontrol.parse_job(jobs[str(step["job"])], str(step["job"]), "node1")
        own = job = answer.reported
        if step["step"].isdigit():
            text = steps[step["slurm_step_id"]]
            own = scontrol.parse_step(text, step["step"], "node1", answer.threads_per_cpu)
        figures = (own.cpus or job.cpus, (own.mem_bytes or job.mem_bytes) // MIB, job.uid)
        assert figures == (step["slurm"]["cpus"], step["slurm"]["mem_mb"], step["uid"])
        assert (job.array_id or str(step["job"])) == step["slurm_step_id"].partition(".")[0]
