"""Which GPU a scheduler's index stands for."""

import pytest

from tests.support.gpus import gpu_job, process_in, states, stranger
from tests.support.nodes import GIB
from tests.support.nvml import ADDRESSES, working
from tests.support.running import pick

MINORS = (2, 3, 1)


def test_an_index_of_unknown_order_has_a_count_but_no_address(node, nvidia, watch):
    gpus = nvidia(3, minors=MINORS)
    gpu_job(node, 7, [0]).step(0)
    gpus.set(*working(2, {process_in(gpu_job(node, 8, [1]).step(0)): (60, GIB)}))
    agent = watch().read(3).tick()
    assert pick(agent.jobs["7"], "gpus", "gpus_idle") == (1, 1)
    assert states(agent.jobs["7"]) == [(None, True, False, True)]
    assert states(agent.jobs["8"]) == [(ADDRESSES[2], None, True, False)]
    assert agent.jobs["8"]["gpu_busy_percent"] == 60.0
    assert agent.gpus_held == 2


def test_the_prologs_uuid_names_the_gpu(node, nvidia, watch):
    nvidia(3, minors=MINORS)
    gpu_job(node, 7, [0], gpu_uuids=("GPU-2",)).step(0)
    job = watch().read(3).tick().jobs["7"]
    assert states(job) == [(ADDRESSES[2], True, False, True)]
    assert list(job["gpu_ids"]) == ["0"]


@pytest.mark.parametrize(
    ("order", "first"),
    [
        (["pci"], 0),
        (["minor"], 2),
        (["/dev/nvidia3", "/dev/nvidia1"], 1),
        (["gpu-1"], 1),
        ([ADDRESSES[2]], 2),
    ],
)
def test_a_configured_order_names_the_gpu(node, nvidia, watch, order, first):
    nvidia(3, minors=MINORS)
    gpu_job(node, 7, [0]).step(0)
    agent = watch()
    agent.state.order_setting = order
    assert agent.read(3).tick().jobs["7"]["gpu_use"][0]["address"] == ADDRESSES[first]


def test_an_index_is_not_trusted_if_slurm_counts_other_gpus(node, nvidia, watch):
    nvidia(3)
    gpu_job(node, 7, [0]).step(0)
    agent = watch()
    agent.state.scheduler_count = 2
    assert states(agent.read(3).tick().jobs["7"]) == [(None, True, False, True)]


def test_a_job_on_another_gpu_drops_the_order_with_one_warning(node, nvidia, watch):
    gpus = nvidia(3)
    gpu_job(node, 8, [2]).step(0)
    pid = process_in(gpu_job(node, 7, [0]).step(0))
    agent = watch().read(2).tick()
    assert agent.jobs["8"]["gpu_use"][0]["address"] == ADDRESSES[2]
    gpus.set(*working(1, {pid: (60, GIB)}))
    agent.read(4).tick()
    assert states(agent.jobs["7"]) == [(ADDRESSES[1], None, True, False)]
    assert agent.jobs["7"]["gpu_busy_percent"] == 60.0
    assert states(agent.jobs["8"]) == [(None, True, False, True)]
    (warning,) = agent.tracking.lines("source_failed", source="gpu_order")
    assert f"job 7 runs on GPU {ADDRESSES[1]}, but its index 0 was taken" in warning["error"]


def test_an_unnamed_gpu_is_not_called_idle_beside_work_of_nobodys(node, nvidia, watch):
    gpus = nvidia(3, minors=MINORS)
    gpu_job(node, 7, [0]).step(0)
    gpus.set(*working(1, {stranger(node): (60, GIB)}))
    job = watch().read(3).tick().jobs["7"]
    assert states(job) == [(None, True, None, None)]
