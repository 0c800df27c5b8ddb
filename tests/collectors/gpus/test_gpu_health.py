import os

import pytest

from tests.support.gpus import gpu_job, process_in
from tests.support.nodes import GIB, write
from tests.support.nvml import ADDRESSES, instances, working
from tests.support.running import pick, until

GPU = ADDRESSES[0]


def healthy(agent):
    return [gpu["healthy"] for gpu in agent.tick().gpus]


def test_a_lost_gpu_is_named_from_memory_and_the_others_still_report(node, nvidia, watch):
    gpus, job = nvidia(4), gpu_job(node, 7, [0, 1])
    work = working(0, {process_in(job.step(0)): (80, GIB)})
    gpus.set(*work)
    agent = watch().read(2).tick()
    gpus.set("1 * !15", *work)
    agent.stop()  # so that a new reader cannot learn what it is
    assert healthy(agent.read(2)) == [True, False, True, True]
    assert agent.problems == [f"expected GPU {ADDRESSES[1]} to work, found that it is lost"]
    assert pick(agent.gpus[1], "uuid", "busy_percent", "power_watts") == ("GPU-1", None, None)
    assert [use["busy_percent"] for use in agent.jobs["7"]["gpu_use"]] == [80.0, None]
    assert pick(agent.jobs["7"], "gpu_busy_percent", "gpus_idle") == (None, None)


def test_a_gpu_that_is_lost_from_the_start_is_named_by_the_bus(nvidia, watch):
    nvidia(2).set("0 * !15")
    assert watch().read().problems == [f"expected GPU {GPU} to work, found that it is lost"]


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("* !16", "that it needs a reset"),
        ("field93 1", "that it needs a reset to retire a page with a double-bit error"),
        ("field145 1", "that it failed to remap a row of its memory"),
        ("fabric 3 10", "that it failed to join the NVLink fabric"),
        ("old_fabric 3 10", "that it failed to join the NVLink fabric"),
        ("field230 4", "that its driver asks for a drain and a reset"),
        ("field230 6", "that its driver asks for a bus reset"),
        ("rows 0 9 0 1", "that it failed to remap a row of its memory"),
        ("field230 1", "that its driver asks for a reset"),
        ("field230 2", "that its driver asks for a reboot"),
    ],
)
def test_a_fault_fails_that_gpu(nvidia, watch, line, found):
    nvidia(2).set(f"0 {line}")
    agent = watch().read()
    assert agent.problems == [f"expected GPU {GPU} to work, found {found}"]
    assert healthy(agent) == [False, True]


def test_a_fault_that_comes_later_is_found_within_a_minute(nvidia, watch):
    gpus = nvidia(1)
    gpus.set("0 rows 0 0 0 0")
    agent = watch().read()
    gpus.set("0 rows 0 1 0 1")
    assert healthy(agent.read(12)) == [False]


def test_past_and_corrected_errors_are_only_reported(nvidia, watch):
    nvidia(1).set("0 ecc 7 0 9 1", "0 rows 2 1 0 0", "0 field230 0")
    agent = watch().read()
    assert (healthy(agent), agent.problems) == ([True], [])
    counts = ("ecc_corrected", "ecc_uncorrected", "ecc_uncorrected_lifetime")
    assert pick(agent.gpus[0], *counts) == (7, 0, 1)


@pytest.mark.parametrize(
    ("line", "note"),
    [("rows 0 1 1 0", "at its next reset"), ("field230 3", "peer-to-peer traffic")],
)
def test_what_lets_work_go_on_is_only_noted(node, nvidia, cli, gpu_config, line, note):
    nvidia(1).set(f"0 {line}")
    assert cli("health", "--root", node, config=gpu_config()).out == "healthy\n"
    assert note in cli("doctor", "--json", "--root", node, config=gpu_config()).out


@pytest.mark.parametrize(("action", "named"), [(5, "nvidia-imex"), (9, "unknown recovery action")])
def test_an_action_that_is_no_gpus_fault_is_one_line_and_no_verdict(nvidia, watch, action, named):
    nvidia(2).set(f"0 field230 {action}", f"1 field230 {action}")
    (problem,) = watch().read().problems
    assert problem.startswith("cannot ")
    assert named in problem


@pytest.mark.parametrize("line", ["fabric 0 0", "fabric 3 0", "fabric 3 3"])
def test_a_gpu_in_the_fabric_or_without_one_is_healthy(nvidia, watch, line):
    nvidia(1).set(f"0 {line}")
    assert healthy(watch().read()) == [True]


def test_waiting_for_the_fabric_manager_is_a_verdict_only_if_it_lasts(nvidia, watch):
    gpus, agent, seen = nvidia(1), watch(), []
    for state in (2, 3, 1, 2, 2, 3):
        gpus.set(f"0 fabric {state} 0")
        agent.read(seconds=301)
        seen.append((*healthy(agent), *(problem.split()[0] for problem in agent.problems)))
        agent.stop()
    waiting = (None, "cannot")
    assert seen == [waiting, (True,), waiting, waiting, (False, "expected"), (True,)]


class TestAGpuThatNvmlLeavesOut:
    MISSING = (
        f"expected GPU {ADDRESSES[1]} to work, found that it is on the bus, but missing from NVML"
    )

    @pytest.fixture
    def gpus(self, node, nvidia):
        gpus = nvidia(2)
        gpus.set("sys count 1")
        for minor, address in enumerate(ADDRESSES[:2]):
            node.write(
                f"proc/driver/nvidia/gpus/{address}/information", f"Device Minor: \t {minor}"
            )
            node.write(f"dev/nvidia{minor}", "")
        return gpus

    def test_has_failed(self, gpus, watch):
        agent = watch().read()
        assert (agent.problems, healthy(agent)) == ([self.MISSING], [True, False])

    def test_has_failed_though_there_is_no_other(self, gpus, watch):
        gpus.set("sys count 0")
        assert healthy(watch().read()) == [False, False]

    def test_is_spared_if_it_has_another_driver(self, node, gpus, watch):
        node.pci(ADDRESSES[2], driver="vfio-pci"), node.pci(ADDRESSES[3], driver=None)
        assert watch().read().problems == [self.MISSING]

    def test_is_spared_if_the_driver_was_told_to_exclude_it(self, node, gpus, watch):
        node.write(f"proc/driver/nvidia/gpus/{ADDRESSES[1]}/information", "GPU Excluded:\t Yes")
        assert watch().read().problems == []

    def test_is_spared_if_a_container_hides_it(self, node, gpus, watch):
        (node.path / "proc/driver/nvidia/gpus" / ADDRESSES[1]).rename(node.path / "hidden")
        assert watch().read().problems == []

    def test_is_spared_if_a_cgroup_denies_it(self, gpus, watch, monkeypatch):
        monkeypatch.setattr(os, "access", lambda path, _: not str(path).endswith("nvidia1"))
        assert watch().read().problems == []

    def test_gets_no_verdict_without_its_device_file(self, node, gpus, watch):
        (file := node.path / "dev/nvidia1").unlink()
        assert watch().read().problems == [f"cannot read GPU {ADDRESSES[1]}: {file} is missing"]


class TestAGpuThatGivesOnlyUnknownErrors:
    OFF = f"expected GPU {GPU} to work, found that it has fallen off the bus"

    @pytest.fixture
    def device(self, node, nvidia):
        self.gpus = nvidia(2)
        device = node.path / "sys/bus/pci/devices" / GPU
        (device / "config").write_bytes(b"\xff" * 64)
        return device

    @pytest.mark.parametrize("line", ["0 * !999", "sys init !999"])
    def test_has_failed_if_it_does_not_answer_on_the_bus(self, node, device, watch, line):
        node.pci(ADDRESSES[2], driver="vfio-pci")
        self.gpus.set(line)
        assert watch().read().problems == [self.OFF]

    def test_has_failed_at_the_next_reading_if_a_job_was_running(self, device, watch):
        agent = watch().read()
        assert agent.problems == []
        self.gpus.set("0 * !999")
        assert agent.read().problems == [self.OFF]

    @pytest.mark.parametrize("file", ["config", "power/runtime_status"])
    def test_gets_no_verdict_if_it_answers_there_or_is_asleep(self, device, watch, file):
        write(device / file, "suspended")
        self.gpus.set("0 * !999")
        (problem,) = watch().read(4).problems
        assert problem.startswith(f"cannot read GPU {GPU}: ")


class TestXids:
    @pytest.fixture
    def agent(self, node, nvidia, watch):
        self.gpus = nvidia(2)
        gpu_job(node, 7, [0]).step(0), gpu_job(node, 8, [1]).step(0)
        return watch().read(2)

    def lines(self, agent):
        lines = agent.tracking.lines("gpu_error")
        return [(*pick(line, "address", "xid", "hardware"), *line["jobs"]) for line in lines]

    @pytest.mark.parametrize("xid", [13, 31, 43, 45, 63, 68, 92, 94, 145, 154])
    def test_an_applications_or_a_notice_names_the_job_and_fails_nothing(self, agent, xid):
        self.gpus.set(f"sys xid 0 {xid}")
        assert self.lines(agent.read()) == [(GPU, xid, False, "7")]
        assert (healthy(agent), agent.problems) == ([True, True], [])
        assert [list(agent.jobs[job]["gpu_use"][0]["xids"]) for job in "78"] == [[xid], []]

    @pytest.mark.parametrize(
        "xid", [46, 48, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158]
    )
    def test_the_hardwares_names_the_job_and_fails_the_gpu_for_good(self, agent, xid):
        self.gpus.set(f"sys xid 0 {xid}")
        assert self.lines(agent.read()) == [(GPU, xid, True, "7")]
        agent.stop()
        assert healthy(agent.read(2)) == [False, True]
        (problem,) = agent.problems
        assert problem.startswith(f"expected no hardware error on GPU {GPU}, found Xid {xid} (")

    @pytest.mark.parametrize(
        ("up", "down"), [("field230 1", "field230 0"), ("rows 0 1 1 0", "rows 0 1 0 0")]
    )
    def test_a_flag_that_only_a_reset_takes_down_clears_it(self, nvidia, watch, up, down):
        gpus = nvidia(1)
        gpus.set(f"0 {down}")
        agent = watch().read()
        gpus.set("sys xid 0 48", f"0 {up}")
        assert healthy(agent.read()) == [False]
        agent.stop()
        gpus.set(f"0 {down}")
        assert healthy(agent.read()) == [True]

    def test_a_reset_before_the_error_does_not_clear_it(self, nvidia, watch):
        gpus = nvidia(1)
        gpus.set("0 rows 0 1 1 0")
        agent = watch().read()
        agent.stop()
        gpus.set("0 rows 0 1 0 0")
        agent.read()
        gpus.set("0 rows 0 1 0 0", "sys xid 0 74")
        assert healthy(agent.read(2)) == [False]

    def test_a_job_that_has_just_taken_the_gpu_is_named_too(self, node, agent):
        gpu_job(node, 9, [0]).step(0)
        self.gpus.set("sys xid 0 31")
        assert self.lines(agent.read()) == [(GPU, 31, False, "7", "9")]
        assert not any(job["gpu_use"][0]["xids"] for job in agent.tick().jobs.values())

    @pytest.mark.parametrize(("event", "jobs"), [("0 31", ("7", "8")), ("0 31 8 3", ("7",))])
    def test_under_mig_it_is_not_in_a_neighbours_report(self, node, nvidia, watch, event, jobs):
        gpus, divided = nvidia(1), instances(0, {0: 3, 1: 5})
        pid = process_in(gpu_job(node, 7, [0], gpu_uuids=("MIG-0-3",)).step(0))
        gpu_job(node, 8, [1], gpu_uuids=("MIG-0-5",)).step(0)
        gpus.set(*divided, f"100 proc {pid} {GIB}")
        agent = watch().read(2)
        gpus.set(*divided, f"sys xid {event}")
        assert self.lines(agent.read()) == [(GPU, 31, False, *jobs)]
        assert [list(job["gpu_use"][0]["xids"]) for job in agent.tick().jobs.values()] == [[31], []]

    def test_one_that_repeats_gets_one_line(self, agent):
        for count in (50, 100):
            self.gpus.set(*["sys xid 0 13"] * count)
            agent.read()
        assert self.lines(agent) == [(GPU, 13, False, "7")]

    def test_only_the_events_that_a_gpu_has_are_asked_for(self, nvidia, watch):
        gpus, types = nvidia(2), ("0 events 8", f"1 events {0x4008}")
        gpus.set(*types)
        agent = watch().read()
        gpus.set(*types, "sys xid 0 31", f"sys xid 1 0 {0x4000}")
        assert self.lines(agent.read()) == [(GPU, 31, False), (ADDRESSES[1], None, True)]


def test_a_gpu_that_hangs_costs_only_itself_and_may_come_back(node, nvidia, watch):
    gpus = nvidia(2)
    pids = [process_in(gpu_job(node, 7 + gpu, [gpu]).step(0)) for gpu in (0, 1)]
    work = [line for gpu in (0, 1) for line in working(gpu, {pids[gpu]: (50, GIB)})]
    gpus.set(*work)
    agent = watch(timeout=1).read(2).tick()
    gpus.set("0 power hang", *work)
    try:
        assert healthy(agent.read(3)) == [None, True]
        assert [agent.jobs[job]["gpu_busy_percent"] for job in "78"] == [None, 50.0]
        hung = "nvmlDeviceGetPowerUsage gave no answer in 1 s"
        assert agent.problems == [f"cannot read GPU {GPU}: {hung}"]
    finally:
        gpus.set(*work)
    until(lambda: healthy(agent.read()) == [True, True])


@pytest.mark.parametrize("call", ["power", "gpm", "ecc", "rows", "mig", "sample", "proc_busy"])
def test_a_call_that_keeps_failing_is_named_and_costs_only_its_figure(node, nvidia, watch, call):
    pid = process_in(gpu_job(node, 7, [0]).step(0))
    nvidia(1).set(f"0 {call} !999", *working(0, {pid: (90, GIB)}))
    agent = watch().read(2)
    assert agent.tracking.lines("source_failed") == []
    assert (agent.read(14).problems, healthy(agent)) == ([], [True])
    assert agent.gpus[0]["busy_percent"] == agent.jobs["7"]["gpu_busy_percent"] == 90.0
    (failure,) = agent.tracking.lines("source_failed")
    assert failure["error"].startswith("NVML keeps giving an unknown error for nvml")
    assert agent.tracking.lines("source_recovered") == []


@pytest.mark.parametrize("code", [4, 17])
def test_a_denied_gpu_is_no_verdict_and_says_what_to_check(nvidia, watch, code):
    nvidia(2).set(f"0 * !{code}")
    agent = watch().read()
    (problem,) = agent.problems
    assert problem.startswith(f"cannot read GPU {GPU}: ")
    assert "DeviceAllow=char-195" in problem
    assert healthy(agent) == [None, True]


def test_a_gpu_that_the_driver_no_longer_has_is_not_called_healthy(node, nvidia, watch):
    gpus = nvidia(2)
    agent = watch().read()
    agent.stop()
    gpus.set("sys count 1")
    (node.path / "sys/bus/pci/devices" / ADDRESSES[1] / "driver").unlink()
    assert healthy(agent.read()) == [True, None]
    assert agent.problems == [f"cannot read GPU {ADDRESSES[1]}: its driver no longer lists it"]


def test_unknown_errors_that_have_passed_leave_no_problem(nvidia, watch):
    gpus = nvidia(1)
    gpus.set("0 clocks 0")
    agent = watch().read()
    gpus.set("0 * !999")
    assert agent.read(3).problems
    gpus.set("0 clocks 0")
    assert agent.read().problems == []


@pytest.mark.parametrize("worse", ["1 * !999", "sys count 1", "1 rows !999"])
def test_a_fault_stands_until_a_reading_clears_it(nvidia, watch, worse):
    gpus = nvidia(2)
    gpus.set("1 rows 0 9 0 1")
    agent = watch().read()
    for lines, expected in (([worse], [True, False]), ([], [True, True])):
        agent.stop()
        gpus.set(*lines)
        assert healthy(agent.read(2)) == expected
