import random
import shutil
from contextlib import closing
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.collectors.gpus.driver import amd, kfd
from agent.collectors.gpus.driver.poller import GpuPoller
from agent.collectors.gpus.messages import Request
from agent.errors import SourceError
from agent.node.root import Root
from tests.support.gpus import KFD, AmdGpu, gpu_job, process_in
from tests.support.nodes import GIB, write
from tests.support.nvml import ADDRESSES
from tests.support.running import pick

USE = ("gpu_busy_percent", "gpu_mem_used_bytes")


@pytest.fixture
def read(watch):
    return lambda times=3: watch(vendor="amd").read(times).tick()


def test_a_job_uses_only_the_gpu_on_which_it_has_memory(node, read):
    gpus = [AmdGpu(node, index) for index in range(8)]
    pid = process_in(gpu_job(node, 7).step(0))
    for gpu in gpus:
        gpu.open(pid, 0)
    gpus[5].open(pid, 3 * GIB)
    gpus[5].set(gpu_busy_percent=65)
    job = read().jobs["7"]
    assert pick(job, *USE) == (65.0, 3 * GIB)
    assert [use["address"] for use in job["gpu_use"]] == [ADDRESSES[5]]


def test_a_queue_shows_use_without_memory(node, read):
    gpu, pid = AmdGpu(node, 0), process_in(gpu_job(node, 7, [0]).step(0))
    gpu.open(pid, 0)
    node.write(f"{KFD}/proc/{pid}/queues/0/gpuid", gpu.ids[0])
    assert pick(read().jobs["7"]["gpu_use"][0], "opened", "idle") == (True, True)


def test_sharers_have_their_memory_and_no_share_of_the_work(node, read):
    gpu = AmdGpu(node, 0)
    gpu.set(gpu_busy_percent=65)
    for job in (7, 8):
        gpu.open(process_in(gpu_job(node, job, [0]).step(0)), job * GIB)
    agent = read()
    assert [pick(job, *USE) for job in agent.jobs.values()] == [(None, 7 * GIB), (None, 8 * GIB)]
    assert pick(agent.gpus[0], "busy_percent", "shared") == (65.0, True)


def test_a_partition_is_not_a_pci_function(node, read):
    gpu = AmdGpu(node, 0, "0000:0a:00.0", partitions=8)
    assert "location_id 2563\n" in (node.path / KFD / "topology/nodes/4/properties").read_text()
    gpu.set(gpu_busy_percent=65)
    gpu.open(process_in(gpu_job(node, 7, [3]).step(0)), GIB, partition=3)
    agent = read()
    (use,) = agent.jobs["7"]["gpu_use"]
    assert pick(use, "address", "instance", "given") == ("0000:0a:00.0", 3, True)
    assert pick(use, "mem_used_bytes", "busy_percent") == (GIB, None)
    assert agent.gpus_held == 1


def test_a_denied_topology_leaves_the_gpus_own_figures(node, cli, monkeypatch, read):
    gpu = AmdGpu(node, 0)
    gpu.set(gpu_busy_percent=65)
    gpu.open(process_in(gpu_job(node, 7, [0]).step(0)), GIB)
    # No file mode gives root EPERM, so another error of the read stands in for it.
    properties = node.path / KFD / "topology/nodes/1/properties"
    properties.unlink()
    properties.mkdir()
    agent = read()
    assert pick(agent.gpus[0], "busy_percent", "processes", "healthy") == (65.0, None, True)
    assert pick(agent.jobs["7"], *USE, "gpus_idle") == (None, None, None)
    assert "DeviceAllow=char-drm rw" in " ".join(cli("doctor", "--root", node).out.split())


@pytest.mark.parametrize(
    ("version", "at"), [((1, 3), 24), ((1, 5), 88), ((1, 6), 16), ((1, 8), 24)]
)
def test_energy_is_where_each_version_has_it(node, watch, version, at):
    gpu, agent = AmdGpu(node, 0), watch(vendor="amd")
    for joules in (5000, 8000):
        gpu.energy(joules, version, at)
        agent.read()
    assert agent.tick().gpus[0]["energy_joules"] == 3000.0


@pytest.mark.parametrize(
    "readings", [[(5000, (1, 9)), (8000, (1, 9))], [(65000, (1, 1)), (9, (1, 1))]]
)
def test_an_unknown_version_or_a_wrap_gives_energy_from_power(node, watch, readings):
    gpu, agent = AmdGpu(node, 0), watch(vendor="amd")
    gpu.power(300)
    for joules, version in readings:
        gpu.energy(joules, version)
        agent.read()
    assert agent.tick().gpus[0]["energy_joules"] == 300 * 5


def test_the_second_die_of_an_mi250_has_no_power_or_energy(node, read):
    gpu = AmdGpu(node, 0)
    gpu.power(0), gpu.energy(0)
    assert pick(read().gpus[0], "power_watts", "energy_joules") == (None, None)


class TestMi250:
    @pytest.fixture
    def dies(self, node):
        """Two cards, of 500 W and 300 W."""
        dies = [AmdGpu(node, index, pci_id="1002:740c") for index in range(4)]
        for die, watts in zip(dies, (500, 0, 300, 0), strict=True):
            die.power(watts)
        return dies

    @pytest.mark.parametrize(
        ("given", "joules"),
        [
            ([[0], [1]], [None, None]),
            ([[0], [2, 3]], [None, 3000]),
            ([[1, 2]], [None]),
            ([[0, 1], [1]], [None, None]),
            ([[0, 1, 2, 3]], [8000]),
        ],
    )
    def test_only_a_job_with_whole_cards_has_energy(self, node, dies, read, given, joules):
        for job, indexes in enumerate(given, 7):
            dies[indexes[0]].open(process_in(gpu_job(node, job, indexes).step(0)), GIB)
        agent = read()
        assert [job["gpu_energy_joules"] for job in agent.jobs.values()] == joules
        assert [gpu["energy_joules"] for gpu in agent.gpus] == [5000, None, 3000, None]

    def test_dies_that_cannot_be_paired_give_no_job_energy(self, node, dies, read):
        shutil.rmtree(dies[0].path)
        pid = process_in(gpu_job(node, 7).step(0))
        dies[1].open(pid, GIB), dies[2].open(pid, GIB)
        assert read().jobs["7"]["gpu_energy_joules"] is None


class TestMi300a:
    @pytest.fixture(params=["with VRAM files", "without"])
    def apu(self, request, node):
        apu = AmdGpu(node, 0, pci_id="1002:74a0")
        apu.set(gpu_busy_percent=90, mem_info_vram_total=0, mem_info_vram_used=0)
        node.write(f"{KFD}/topology/nodes/1/mem_banks/0/properties", f"size_in_bytes {96 * GIB}")
        if request.param == "without":
            for file in list(apu.path.glob("mem_info_vram_*")):
                file.unlink()
        return apu

    def test_its_memory_is_kfds_and_the_use_of_vram_is_never_read(self, node, cli, apu, read):
        fields = ("busy_percent", "mem_total_bytes", "mem_used_bytes")
        assert pick(read().gpus[0], *fields) == (90.0, 96 * GIB, None)
        assert "mem_info_vram_used" not in cli("gpus", "--check", "--root", node).out

    def test_a_count_of_memory_below_zero_costs_only_that_figure(self, node, apu, read):
        pid = process_in(gpu_job(node, 7).step(0))
        apu.open(pid, 2**64 - GIB)
        node.write(f"{KFD}/proc/{pid}/queues/0/gpuid", apu.ids[0])
        assert pick(read().jobs["7"], *USE) == (90.0, None)


def test_the_readings_do_not_fall_in_step_with_work_that_repeats_at_their_interval(node):
    addresses = {"amd": (AmdGpu(node, 0).address,)}
    request = Request(root=str(node.path), addresses=addresses, interval=5, timeout=5)
    random.seed(1)
    with closing(GpuPoller(request)) as poller:
        moments = list(accumulate(poller.next_interval() for _ in range(2000)))
    assert moments[-1] == pytest.approx(5 * 2000, rel=0.02)
    assert sum(moment % 5 < 1 for moment in moments) == pytest.approx(2000 / 5, rel=0.25)


def test_a_suspended_gpu_is_idle_and_is_not_woken(node, cli, read):
    gpu = AmdGpu(node, 0)
    gpu.set(gpu_busy_percent=65), gpu.energy(5000)
    write(gpu.path / "ras/umc_err_count", "ue: 0\nce: 0")
    write(gpu.path / "power/runtime_status", "suspended")
    assert read().gpus[0]["busy_percent"] == 0.0
    calls = cli("gpus", "--check", "--json", "--root", node).records
    assert {call["name"] for call in calls if call.get("gpu")} == {
        *("power/runtime_status", "unique_id", "product_name"),
        *("mem_info_vram_total", "mem_info_vram_used"),
    }


@pytest.mark.parametrize("names", [["umc_err_count"], ["aca_umc"], ["aca_umc", "umc_err_count"]])
def test_only_new_uncorrected_errors_fail_a_gpu(node, watch, names):
    gpu = AmdGpu(node, 0)
    for name in names:
        write(gpu.path / "ras" / name, "ue: 1\nce: 4\nde: 0")
    write(gpu.path / "ras/gfx_err_count", "Query currently inaccessible")
    agent = watch(vendor="amd").read().tick()
    assert pick(agent.gpus[0], "healthy", "ecc_corrected", "ecc_uncorrected") == (True, 4, 1)
    for name in names:
        write(gpu.path / "ras" / name, "ue: 3\nce: 4")
    assert agent.read(12).problems == [
        f"expected no hardware error on GPU {gpu.address}, found 2 new uncorrected errors"
    ]


def test_a_deferred_error_is_only_noted(node, cli, watch):
    gpu, agent = AmdGpu(node, 0), watch(vendor="amd")
    for deferred in (0, 2):
        write(gpu.path / "ras/aca_umc", f"ue: 0\nce: 0\nde: {deferred}")
        assert agent.read(12).problems == []
    assert "has had 2 deferred errors" in cli("doctor", "--json", "--root", node).out


def test_an_old_error_in_a_block_that_was_unreadable_is_not_new(node, watch):
    gpu, agent = AmdGpu(node, 0), watch(vendor="amd")
    write(gpu.path / "ras/gfx_err_count", "ue: 0\nce: 0")
    for text in ("Query currently inaccessible", "ue: 1\nce: 4") * 2:
        write(gpu.path / "ras/umc_err_count", text)
        assert agent.read().problems == []
        agent.stop()


def test_a_gpu_that_has_left_the_bus_fails_and_costs_only_itself(node, watch):
    first, second = AmdGpu(node, 0), AmdGpu(node, 1)
    second.set(gpu_busy_percent=30)
    agent = watch(vendor="amd").read(2).tick()
    shutil.rmtree(first.path)
    gpus = agent.read().tick().gpus
    assert [pick(gpu, "busy_percent", "healthy") for gpu in gpus] == [(None, False), (30.0, True)]


def test_a_garbled_process_costs_only_itself(node, read):
    gpu = AmdGpu(node, 0)
    gpu.open(process_in(gpu_job(node, 7, [0]).step(0)), GIB)
    gpu.open(9999, "many")
    assert read().jobs["7"]["gpu_mem_used_bytes"] == GIB


@given(st.binary(max_size=130), st.integers(0, 10))
def test_any_metrics_give_a_positive_energy_or_none(data, minor):
    joules = amd.parse_energy(data[:2] + bytes([1, minor]) + data[2:])
    assert joules is None or 0 < joules <= 2**48


@given(st.integers(0, 10**9), st.integers(0, 10**9), st.sampled_from(["\n", "\r\n"]))
def test_error_counts_are_read_back(corrected, uncorrected, end):
    text = f"ue: {uncorrected}{end}ce: {corrected}{end}de: 5{end}"
    assert amd.parse_ras(text) == (corrected, uncorrected, 5)


@given(
    st.dictionaries(st.from_regex(r"[a-z_]{1,20}", fullmatch=True), st.integers(0, 2**64 - 1)),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_properties_are_read_back(properties, end):
    text = "".join(f"{name} {value}{end}" for name, value in properties.items())
    assert kfd.parse_properties(text) == properties


@given(st.integers(-(2**48), 2**48))
def test_a_processs_memory_is_read_back_unless_it_is_below_zero(count):
    assert kfd.parse_vram(f"{count % 2**64}\n") == (count if count >= 0 else None)


def test_a_number_that_is_none_names_its_file(node):
    node.write("gpu_id", "-1")
    with pytest.raises(SourceError, match=r"gpu_id: expected a number, found .-1."):
        Root(str(node.path)).read("gpu_id", kfd.parse_number)


def test_the_time_that_their_power_covers_begins_anew_after_a_pause(node, watch):
    AmdGpu(node, 0).power(600)
    gpus = watch(vendor="amd").read(3)
    assert (gpus.state.watts, gpus.state.fresh_seconds) == (600, 10)
    gpus.stop()
    assert gpus.read(2).state.fresh_seconds == 5
