"""What is declared from a Slurm Prolog's environment."""

import json

import pytest

from agent.node.root import Root
from agent.schedulers.slurm import prolog
from tests.support.shared import GPU_NODE


def declared(counts, nodes, host, cores=64, threads=64, root=GPU_NODE, **more):
    env = {"SLURM_JOB_CPUS_PER_NODE": counts, "SLURM_JOB_NODELIST": nodes, "SLURMD_NODENAME": host}
    env |= {"SLURM_JOB_UID": "1001", "SLURM_JOB_GPUS": "1"} | more
    return prolog.declaration(env, Root(str(root)), cores=cores, threads=threads)


@pytest.mark.parametrize(("host", "cpus"), [("n1", 24), ("n2", 24), ("n3", 12), ("n10", 6)])
def test_the_count_of_cpus_is_the_one_at_this_nodes_place(host, cpus):
    found = declared("24(x2),12,6", "n[1-3,10]", host)
    assert (found.cpus, found.gpus, found.uid) == (cpus, ("1",), 1001)


@pytest.mark.parametrize(
    ("counts", "nodes", "cpus"),
    [
        ("2,24", "n2", 0),
        ("2,24", "n2,n1", 0),
        ("2,24", "n2,n2", 0),
        ("2,24", "n[3-4]", 0),
        ("2,24", "n[1-", 0),
        ("24(x3)", "n2", 24),
        ("2,lots", "n[1-2]", 0),
        ("", "n2", 0),
    ],
)
def test_a_list_of_nodes_that_may_be_a_steps_gives_nothing_that_depends_on_it(counts, nodes, cpus):
    found = declared(counts, nodes, "n2")
    assert (found.cpus, found.gpus, found.uid) == (cpus, None, 1001)


@pytest.mark.parametrize(("flags", "cpus"), [("Serial,contain", 2), ("Alloc", 2), ("Serial", 0)])
def test_a_list_in_another_order_is_the_jobs_if_the_prolog_runs_at_allocation(node, flags, cpus):
    node.write("etc/slurm/slurm.conf", f"PrologFlags={flags}")
    assert declared("2,24", "n[3,1]", "n3", root=node.path).cpus == cpus


@pytest.mark.parametrize("siblings", ["0-2", "garbage"])
def test_a_topology_that_is_in_doubt_costs_only_the_cpus(node, cli, monkeypatch, siblings):
    node.processors(1, 8, 2).write("sys/devices/system/cpu/cpu0/topology/core_cpus_list", siblings)
    env = {"SLURM_JOB_CPUS_PER_NODE": "8", "SLURM_NODELIST": "n1", "SLURMD_NODENAME": "n1"}
    for name, value in (env | {"SLURM_JOB_UID": "1001"}).items():
        monkeypatch.setenv(name, value)
    assert cli("declare", "--job", 7, "--slurm-prolog", "--root", node).status == 0
    found = json.loads((node.path / "run/node-agent-steps/7.json").read_text())
    assert (found["cpus"], found["uid"], found["gpus"]) == (0, 1001, [])


@pytest.mark.parametrize(
    ("cores", "threads", "count", "cpus"),
    [
        (8, 8, 1, 1),
        (0, 8, 8, 0),
        (0, 0, 8, 0),
        (8, 16, 8, 0),
        (8, 16, 10, 10),
        (8, 32, 24, 0),
        (8, 32, 28, 28),
        (16, 24, 16, 0),
        (16, 24, 18, 18),
    ],
)
def test_a_count_that_may_leave_out_threads_is_not_declared(cores, threads, count, cpus):
    assert declared(str(count), "n1", "n1", cores, threads).cpus == cpus


@pytest.mark.parametrize(
    ("indexes", "visible", "gpus", "uuids"),
    [
        ("", "", (), ()),
        ("0,3", "0,3", ("0", "3"), ()),
        ("0,3", "GPU-1,GPU-2", ("0", "3"), ("GPU-1", "GPU-2")),
        ("0,3", "0,MIG-2", ("0", "3"), ("0", "MIG-2")),
        ("0,3", "GPU-1", ("0", "3"), ()),
        ("0,3", "MIG-2", None, ()),
        ("a b", "", None, ()),
    ],
)
def test_gpus_are_declared_by_index_and_by_uuid_if_each_has_one(indexes, visible, gpus, uuids):
    found = declared("4", "n1", "n1", SLURM_JOB_GPUS=indexes, CUDA_VISIBLE_DEVICES=visible)
    assert (found.gpus, found.gpu_uuids) == (gpus, uuids)


@pytest.mark.parametrize(
    ("lines", "driver", "gpus"),
    [
        ("NodeName=n1 CPUs=8\nNodeName=n2 Gres=gpu:2", "nvidia", None),
        ("NodeName=n[1-2] Gres=nvme:1", "amdgpu", None),
        ("NodeName=n1 CPUs=8", "ast", ()),
        ("NodeName=n1 CPUs=8 Gres=gpu:2", "nvidia", ()),
        ("NodeName=DEFAULT Gres=gpu:2\nNodeName=DEFAULT CPUs=8\nNodeName=n1", "nvidia", ()),
        ("MaxNodeCount=9", "nvidia", ()),
    ],
)
def test_a_job_has_no_gpu_only_if_slurm_manages_the_nodes(node, lines, driver, gpus):
    node.write("etc/slurm/slurm.conf", lines)
    node.pci("0000:17:00.0", driver=driver)
    assert declared("4", "n1", "n1", root=node.path, SLURM_JOB_GPUS="").gpus == gpus


@pytest.mark.parametrize("flags", [["--step", "0"], ["--cpus", "2"], ["--gpus", ""]])
def test_the_flag_goes_with_no_figure_of_its_own(node, cli, flags):
    outcome = cli("declare", "--job", 7, "--slurm-prolog", "--root", node, *flags)
    assert (outcome.status, "cannot go with" in outcome.err) == (2, True)
