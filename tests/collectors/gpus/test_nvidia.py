"""The figures of NVIDIA's GPUs and MIG instances, and the driver's odd answers."""

import pytest

from tests.support.gpus import gpu_job, process_in
from tests.support.nodes import GIB
from tests.support.nvml import ADDRESSES, instances, working
from tests.support.running import pick

ALL_ONES = 2**64 - 1


@pytest.fixture
def pid(node):
    """A process of job 7, which was given GPU 0."""
    return process_in(gpu_job(node, 7, [0]).step(0))


@pytest.mark.parametrize("phase", [0, 3, 7, 12.5, 24, 29])
def test_work_for_10_seconds_in_every_30_is_a_third_whatever_the_phase(nvidia, watch, pid, phase):
    gpus, agent, means = nvidia(1), watch(), []
    for second in range(0, 61, 5):
        kept = range(second * 6 - 71, second * 6 + 1)  # the driver's 72 samples, six a second
        samples = (f"0 sample {10**6 + n} {100 * ((n / 6 - phase) % 30 < 10)}" for n in kept)
        gpus.set(f"0 proc {pid} {GIB}", *samples)
        agent.read()
        if second % 30 == 0:
            means.append(agent.tick().jobs["7"]["gpu_busy_percent"])
    assert means[1:] == [33.3, 33.3]


def test_a_mean_is_weighted_by_time(nvidia, watch, pid):
    gpus = nvidia(1)
    gpus.set(*working(0, {pid: (100, GIB)}))
    agent = watch().read().read(seconds=9)
    gpus.set(*working(0, {pid: (0, GIB)}))
    assert agent.read(seconds=1).tick().jobs["7"]["gpu_busy_percent"] == 90.0


def test_a_reading_after_a_long_gap_does_not_stand_for_the_gap(nvidia, watch, pid):
    nvidia(1).set(*working(0, {pid: (100, GIB)}))
    agent = watch().read(2).read(seconds=600).read().tick()
    assert agent.jobs["7"]["gpu_seen_seconds"] == 10.0


def test_no_samples_and_a_gpu_at_0_percent_is_0(nvidia, watch, pid):
    nvidia(1).set("0 sample !6", "0 proc_busy !6", "0 busy 0 0", f"0 proc {pid} {GIB}")
    agent = watch().read(3).tick()
    assert (agent.steps["7.0"]["gpu_busy_percent"], agent.gpus[0]["busy_percent"]) == (0.0, 0.0)


def test_impossible_figures_are_null(node, nvidia, watch, pid):
    other = process_in(gpu_job(node, 8, [0]).step(0))
    nvidia(1).set(
        f"0 proc_busy {pid} 0 4000000",
        f"0 proc {pid} {ALL_ONES}",
        "0 sample 0 4000000",
        f"0 memory {ALL_ONES} 0 {ALL_ONES}",
        f"0 power {2**32 - 1}",
        f"0 energy {ALL_ONES}",
        f"0 clocks {ALL_ONES}",
        f"0 ecc {ALL_ONES} {ALL_ONES} 0 {ALL_ONES}",
        *working(0, {other: (20, GIB)}),
    )
    agent = watch().read(3).tick()
    assert pick(agent.jobs["7"], "gpu_busy_percent", "gpu_mem_used_bytes") == (None, None)
    assert agent.jobs["8"]["gpu_busy_percent"] == agent.gpus[0]["busy_percent"] == 20.0
    unknown = ("mem_used_bytes", "mem_total_bytes", "power_watts", "energy_joules", "throttled")
    assert pick(agent.gpus[0], *unknown, "ecc_corrected") == (None,) * 6


def test_a_sample_that_the_driver_gives_again_counts_once(node, nvidia, watch, pid):
    gpu_job(node, 8, [0]).step(0)
    gpus = nvidia(1)
    gpus.set(f"0 proc {pid} {GIB}", f"0 proc_busy {pid} 1000 90 1")
    agent = watch().read().tick().read(2).tick()
    assert agent.jobs["7"]["gpu_busy_percent"] == 0.0


@pytest.mark.parametrize("old_call", ["!3", "!6", "!999", "{pid} 0 0"])
@pytest.mark.parametrize(("new_call", "busy"), [("{pid} 0 70", 70.0), ("!3", None)])
def test_where_one_call_tells_nothing_of_processes_the_other_is_asked(
    node, nvidia, watch, pid, old_call, new_call, busy
):
    gpu_job(node, 8, [0]).step(0)
    calls = (f"0 proc_busy {old_call}", f"0 proc_info {new_call}")
    nvidia(1).set("0 busy 70 0", f"0 proc {pid} {GIB}", *(line.format(pid=pid) for line in calls))
    assert watch().read(3).tick().jobs["7"]["gpu_busy_percent"] == busy


def test_an_energy_counter_that_goes_backwards_leaves_a_gap(nvidia, watch, pid):
    gpus, agent = nvidia(1), watch()
    for joules in (5000, 8000, 100):
        gpus.set(*working(0, {pid: (50, GIB)}), f"0 energy {joules * 1000}")
        agent.read()
    (use,) = agent.tick().jobs["7"]["gpu_use"]
    assert use["energy_joules"] == 3000.0
    assert pick(use["totals"], "energy_seen_seconds", "seen_seconds") == (5.0, 10.0)


def test_the_drivers_reserve_is_not_used_memory(nvidia, watch):
    nvidia(1)
    gpu = watch().read().tick().gpus[0]
    assert pick(gpu, "mem_used_bytes", "mem_total_bytes", "power_watts") == (0, 80 * GIB, 60.0)


@pytest.mark.parametrize(
    ("line", "throttled"),
    [("clocks 4", False), ("clocks 32", True), ("throttle 128", True), ("clocks !3", None)],
)
def test_heat_is_throttling_and_the_power_cap_is_not(nvidia, watch, line, throttled):
    nvidia(1).set(f"0 {line}")
    assert pick(watch().read().tick().gpus[0], "throttled", "healthy") == (throttled, True)


def test_gpm_that_is_denied_midway_leaves_the_samples(nvidia, watch, pid):
    gpus, agent = nvidia(1), watch()
    for counters in ("100 0 0", "200 90 30"):
        gpus.set(f"0 gpm {counters}", *working(0, {pid: (80, GIB)}))
        agent.read()
    assert pick(agent.tick().jobs["7"], "gpu_busy_percent", "gpu_sm_percent") == (90.0, 30.0)
    gpus.set("0 gpm !4", *working(0, {pid: (80, GIB)}))
    assert pick(agent.read().tick().jobs["7"], "gpu_busy_percent", "gpu_sm_percent") == (80.0, None)


def test_more_processes_than_the_limit_cost_only_that_gpu(node, nvidia, watch):
    pid = process_in(gpu_job(node, 7, [1]).step(0))
    crowd = (f"0 proc {10_000 + n} 1" for n in range(1025))
    nvidia(2).set(*working(1, {pid: (50, GIB)}), *crowd)
    agent = watch().read(2).tick()
    assert agent.jobs["7"]["gpu_busy_percent"] == 50.0
    assert agent.problems == [
        f"cannot read GPU {ADDRESSES[0]}: its processes are over the limit of 1024"
    ]


class TestMig:
    def test_every_instance_of_an_a100_has_memory_but_no_use_or_energy(self, node, nvidia, watch):
        gpus = nvidia(2)
        first = process_in(gpu_job(node, 7, [1], gpu_uuids=("MIG-0-1",)).step(0))
        second = process_in(gpu_job(node, 8, [2], gpu_uuids=("MIG-0-9",)).step(0))
        divided = instances(0, {0: 1, 1: 5, 4: 9})
        agent = watch()
        for joules in (1, 2, 3):
            on_them = (f"100 proc {first} {GIB}", f"104 proc {second} {2 * GIB}")
            gpus.set(*divided, *on_them, f"0 energy {joules * 1000}")
            agent.read()
        agent.tick()
        fields = ("gpu_mem_used_bytes", "gpu_busy_percent", "gpu_energy_joules", "gpus_idle")
        assert pick(agent.jobs["7"], *fields) == (GIB, None, None, None)
        assert pick(agent.jobs["8"], *fields) == (2 * GIB, None, None, None)
        assert [pick(gpu, "instance", "allocated", "energy_joules") for gpu in agent.gpus] == [
            (None, True, 2.0),
            (1, True, None),
            (5, False, None),
            (9, True, None),
            (None, False, None),
        ]
        assert agent.gpus_held == 1

    def test_an_instance_with_no_process_is_idle(self, node, nvidia, watch):
        nvidia(1).set(*instances(0, {0: 1}))
        gpu_job(node, 7, [0], gpu_uuids=("MIG-0-1",)).step(0)
        (use,) = watch().read(3).tick().jobs["7"]["gpu_use"]
        assert pick(use, "instance", "opened", "idle") == (1, False, True)

    def test_an_h100_has_use_for_an_instance_from_its_second_sample(self, node, nvidia, watch):
        gpus = nvidia(2)
        part = process_in(gpu_job(node, 7, [1], gpu_uuids=("MIG-0-5",)).step(0))
        whole = process_in(gpu_job(node, 8, [0], gpu_uuids=("GPU-1",)).step(0))
        both = (*instances(0, {0: 5}), f"100 proc {part} {GIB}", f"1 proc {whole} {GIB}")
        gpus.set(*both, "0 gpm5 1000 100 10", "1 gpm 1000 0 0")
        agent = watch().read().tick()
        assert agent.jobs["7"]["gpu_busy_percent"] is None
        gpus.set(*both, "0 gpm5 2000 700 260", "1 gpm 2000 900 800")
        agent.read().tick()
        assert pick(agent.jobs["7"], "gpu_busy_percent", "gpu_sm_percent") == (60.0, 25.0)
        assert pick(agent.jobs["8"], "gpu_busy_percent", "gpu_sm_percent") == (90.0, 80.0)

    def test_new_instances_are_found_and_old_ones_go(self, nvidia, watch):
        gpus = nvidia(1)
        gpus.set(*instances(0, {0: 1}))
        agent = watch().read()
        gpus.set(*instances(0, {0: 3, 1: 4}))
        assert [gpu["instance"] for gpu in agent.read().tick().gpus] == [None, 3, 4]

    def test_the_index_of_an_instance_leaves_the_nodes_count_unknown(self, node, nvidia, watch):
        nvidia(2).set(*instances(0, {0: 1, 1: 2}))
        gpu_job(node, 7, [1, 2]).step(0)
        assert watch().read().tick().gpus_held is None

    def test_an_old_drivers_name_for_an_instance(self, node, nvidia, watch):
        nvidia(1).set(*instances(0, {0: 1, 1: 2}))
        gpu_job(node, 7, [1], gpu_uuids=("MIG-GPU-0/2/0",)).step(0)
        assert watch().read().tick().jobs["7"]["gpu_use"][0]["instance"] == 2
