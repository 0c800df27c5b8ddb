import pytest

from tests.support.gpus import gpu_job, process_in
from tests.support.nodes import GIB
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
        ("rows 0 1 1 0", "that it needs a reset to remap a row of its memory"),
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
    gpus.set("0 rows 0 1 1 0")
    assert healthy(agent.read(12)) == [False]


def test_past_and_corrected_errors_are_only_reported(nvidia, watch):
    nvidia(1).set("0 ecc 7 0 9 1", "0 rows 2 1 0 0", "0 field230 0")
    agent = watch().read()
    assert (healthy(agent), agent.problems) == ([True], [])
    counts = ("ecc_corrected", "ecc_uncorrected", "ecc_uncorrected_lifetime")
    assert pick(agent.gpus[0], *counts) == (7, 0, 1)


class TestXids:
    @pytest.fixture
    def agent(self, node, nvidia, watch):
        self.gpus = nvidia(2)
        gpu_job(node, 7, [0]).step(0), gpu_job(node, 8, [1]).step(0)
        return watch().read(2)

    def lines(self, agent):
        lines = agent.tracking.lines("gpu_error")
        return [(*pick(line, "address", "xid", "hardware"), *line["jobs"]) for line in lines]

    @pytest.mark.parametrize("xid", [13, 31, 43, 45, 63, 68, 92, 94, 109, 154])
    def test_an_applications_or_a_notice_names_the_job_and_fails_nothing(self, agent, xid):
        self.gpus.set(f"sys xid 0 {xid}")
        assert self.lines(agent.read()) == [(GPU, xid, False, "7")]
        assert (healthy(agent), agent.problems) == ([True, True], [])
        assert [list(agent.jobs[job]["gpu_use"][0]["xids"]) for job in "78"] == [[xid], []]

    @pytest.mark.parametrize("xid", [48, 62, 64, 74, 79, 95, 119, 120, 140])
    def test_the_hardwares_names_the_job_and_fails_the_gpu_for_good(self, agent, xid):
        self.gpus.set(f"sys xid 0 {xid}")
        assert self.lines(agent.read()) == [(GPU, xid, True, "7")]
        agent.stop()
        assert healthy(agent.read(2)) == [False, True]
        (problem,) = agent.problems
        assert problem.startswith(f"expected no hardware error on GPU {GPU}, found Xid {xid} (")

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


def test_an_unknown_error_is_a_problem_only_if_it_lasts(nvidia, watch):
    nvidia(1).set("0 power !999")
    agent = watch().read(2)
    assert (agent.problems, agent.tick().gpus[0]["power_watts"]) == ([], None)
    lasting = "nvmlDeviceGetPowerUsage keeps giving an unknown error"
    assert agent.read().problems == [f"cannot read GPU {GPU}: {lasting}"]


@pytest.mark.parametrize("code", [4, 17])
def test_a_denied_gpu_is_no_verdict_and_says_what_to_check(nvidia, watch, code):
    nvidia(2).set(f"0 * !{code}")
    agent = watch().read()
    (problem,) = agent.problems
    assert problem.startswith(f"cannot read GPU {GPU}: ")
    assert "DeviceAllow=char-195" in problem
    assert healthy(agent) == [None, True]


def test_a_gpu_that_the_driver_no_longer_lists_is_not_called_healthy(nvidia, watch):
    gpus = nvidia(2)
    agent = watch().read()
    agent.stop()
    gpus.set("sys count 1")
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


@pytest.mark.parametrize("worse", ["1 * !999", "sys count 1"])
def test_a_fault_stands_until_a_reading_clears_it(nvidia, watch, worse):
    gpus = nvidia(2)
    gpus.set("1 rows 0 9 0 1")
    agent = watch().read()
    for lines, expected in (([worse], [True, False]), ([], [True, True])):
        agent.stop()
        gpus.set(*lines)
        assert healthy(agent.read(2)) == expected
