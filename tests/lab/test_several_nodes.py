"""The controller and the Prolog, with two slurmds in one guest.

One agent sees the cgroups of both nodes, so a step that is on both has two records.
"""

import json
from pathlib import Path

import pytest
from guest import EXAMPLES, MIB, calls, configure, get, lines, sh, submit, until

NODES = ("n1", "n2")
# Both nodes would write the same file, so each one's declaration is moved aside.
PROLOG = f"""#!/bin/sh
export PATH=/usr/bin
exec 9>/run/prolog.lock && flock 9 && sh {EXAMPLES}/prolog.sh
mv /run/node-agent-steps/$SLURM_JOB_ID.json /tmp/declared-$SLURM_JOB_ID-$SLURMD_NODENAME
"""


@pytest.fixture
def cluster(slurm):
    def start(*settings, **options):
        slurm.change(*settings, **({"nodes": NODES, "constrain": False} | options))
        configure("interval: 2s\ncontroller: {enabled: true, timeout: 60s}")

    return start


@pytest.fixture
def prolog():
    Path("/etc/slurm/prolog.sh").write_text(PROLOG)
    Path("/etc/slurm/prolog.sh").chmod(0o755)
    return "Prolog=/etc/slurm/prolog.sh"


def expect(job, step, *expected, fields=("cpus", "mem_allocated_bytes")):
    """Wait until the records of this step, on all its nodes, have these figures."""

    def figures():
        steps = get(f"steps?job={job}")["steps"]
        found = (each for each in steps if (each["step"] or "").partition("+")[0] == step)
        return sorted((tuple(each[field] for field in fields) for each in found), key=str)

    try:
        until(lambda: figures() == sorted(expected, key=str), "Slurm's figures", 120)
    except AssertionError:
        pytest.fail(f"{figures()}\n{sh(f'scontrol -d show job {job}; scontrol show step')}")


def declared(job, node):
    path = Path(f"/tmp/declared-{job}-{node}")
    found = json.loads(until(lambda: path.exists() and path.read_text(), f"the Prolog on {node}"))
    return found["cpus"], found["gpus"]


def occupy_n1(options):
    job = submit("bob", f"-w n1 --mem=50 {options}", "sleep 900")
    until(lambda: sh(f"squeue -h -j {job} -o %T") == "RUNNING", "the job that fills n1")
    return job


def test_a_job_with_unequal_shares_has_each_nodes_own(cluster):
    cluster()
    occupy_n1("-c6")
    srun = "srun --exact -c2"
    script = f"{srun} -N1 -n1 -w n2 sleep 900 & sleep 5; {srun} -N2 -n2 sleep 900"
    job = submit("alice", "-N2 -n5 -c2 --mem-per-cpu=30", script)
    shares = (2, 60 * MIB), (8, 240 * MIB)
    expect(job, "extern", *shares)
    expect(job, "0", (2, 60 * MIB))
    expect(job, "1", *shares)


def test_each_component_of_a_heterogeneous_job_has_its_own(cluster):
    cluster()
    components = "-w n1 -c4 --mem=200 : -w n2 -c6 --mem=300"
    step = (
        "srun --het-group=0 -n1 -c2 --mem=70 sleep 900 : --het-group=1 -n1 -c4 --mem=90 sleep 900"
    )
    script = Path("/tmp/het.sh")
    script.write_text(f"#!/bin/sh\n{step}\n")
    leader = int(sh(f"sbatch --parsable -o /tmp/job-%j.out {components} {script}", "alice"))
    expect(leader, "extern", (4, 200 * MIB))
    expect(leader + 1, "extern", (6, 300 * MIB))
    expect(leader, "0", (2, 70 * MIB))
    expect(leader + 1, "0", (4, 90 * MIB))


def test_a_component_of_a_heterogeneous_step_never_has_anothers_figures(cluster):
    cluster()
    step = "srun -N1 -n1 -c2 --mem=70 sleep 900 : -N1 -n1 -c4 --mem=90 sleep 900"
    job = submit("alice", "-N2 -n2 -c6 --mem=300", step)
    expect(job, "0", (2, 70 * MIB), (6, 300 * MIB))  # Slurm gives only the first component's own


def test_a_step_in_a_restricted_partition_has_its_own(cluster):
    cluster("PartitionName=main Nodes=ALL Default=YES AllowGroups=alice")
    job = submit("alice", "-c4 --mem=200", "srun -n1 -c2 --mem=70 sleep 900")
    expect(job, "0", (2, 70 * MIB))


def test_private_data_is_reported(cluster, may_fail):
    cluster("PrivateData=jobs")
    may_fail.add("controller")
    job = submit("alice", "-c2 --mem=100", "sleep 900")
    (failure,) = until(lambda: lines("source_failed", source="controller"), "the report")
    assert "PrivateData=jobs" in failure["error"]
    expect(job, "batch", (None, None))


def test_a_shard_names_its_gpu_as_the_prolog_does(cluster, prolog):
    shards = {"hardware": "Gres=gpu:2,shard:4", "gres": "Name=shard Count=4\n"}
    cluster("GresTypes=gpu,shard", prolog, **shards)
    whole = occupy_n1("-c2 --gres=gpu:1")
    job = submit("alice", "-w n1 -c2 --mem=100 --gres=shard:1", "sleep 900")
    for each, gpus in ((whole, ["0"]), (job, ["1"])):
        expect(each, "batch", (gpus,), fields=["gpu_ids"])
        assert declared(each, "n1")[1] == gpus


@pytest.mark.parametrize(("hardware", "hint"), [("CPUs=4", ""), ("", "--hint=nomultithread")])
def test_a_full_node_is_not_half_full_when_slurm_counts_cores(cluster, prolog, hardware, hint):
    cluster(prolog, hardware=hardware)
    script = f"srun -n4 {hint} --overlap sleep 900 & sleep 5; srun -n1 --exact --overlap sleep 900"
    job = submit("alice", f"-N1 -w n1 -n4 --mem=100 {hint}", script)
    for step, percent in (("batch", 100), ("0", 100), ("1", 25)):
        expect(job, step, (percent,), fields=["cpu_scaling"])
    assert declared(job, "n1") == (0, [])


def test_the_prolog_declares_each_nodes_share(cluster, prolog):
    cluster(prolog)
    occupy_n1("-c2 --gres=gpu:1")
    job = submit("alice", "-N2 -n7 -c2 --mem=100 --gres=gpu:1", "sleep 900")
    assert [declared(job, node) for node in NODES] == [(6, ["1"]), (8, ["0"])]


def test_a_prolog_that_a_steps_launch_runs_declares_nothing_of_another_node(cluster, prolog):
    cluster(prolog, "PrologFlags=")
    occupy_n1("-c2 --gres=gpu:1")
    job = submit("alice", "-N2 -n7 -c2 --mem=100 --gres=gpu:1", "srun -N1 -n1 -w n2 sleep 900")
    assert [declared(job, node) for node in NODES] == [(6, ["1"]), (0, None)]


@pytest.mark.parametrize(
    ("constrain", "expected"),
    [
        (True, {"JOB_INFO_SINGLE": 2}),
        (False, {"JOB_INFO_SINGLE": 4, "NODE_INFO": 2, "JOB_STEP_INFO": 1}),
    ],
)
def test_what_a_job_on_two_nodes_costs_the_controller(cluster, constrain, expected):
    cluster(constrain=constrain)
    before = calls()
    job = submit("alice", "-N2 -n2 -c4 --mem=200", "srun -N1 -n1 -c2 --mem=70 sleep 900")
    expect(job, "extern", *[(4, 200 * MIB, 0)] * 2, fields=["cpus", "mem_allocated_bytes", "gpus"])
    expect(job, "0", (2, 70 * MIB))
    assert calls() - before == expected
