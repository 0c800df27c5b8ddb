"""The real daemon and its child, on the fake library."""

import os
import signal
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.gpus import AmdGpu, gpu_job, process_in
from tests.support.nodes import GIB
from tests.support.nvml import ADDRESSES, is_open, working
from tests.support.running import HOUR, node_agent, pick, until
from tests.support.tracking import withdraw


class Busy:
    """A node of two GPUs. Job 7 has the first, and keeps it 80% busy."""

    def __init__(self, node, scenario):
        self.scenario = scenario
        self.device = node.path.parent / "nvidiactl"
        self.device.touch()
        self.job = gpu_job(node, 7, [0]).set(cpu_seconds=1, used=GIB)
        self.step = self.job.step(0)
        self._lines = [f"sys device {self.device}", *working(0, {process_in(self.step): (80, GIB)})]
        self.set()

    def set(self, *lines):
        self.scenario.set(*lines, *self._lines)


@pytest.fixture
def busy(node, nvidia):
    return Busy(node, nvidia(2))


@pytest.fixture
def run(node, start, gpu_config):
    def run(interval=0.05, more="", **settings):
        config = f"topology: {{source: sysfs}}\n{gpu_config(**settings)}\n{more}"
        env = {"FAKE_NVML": os.environ.get("FAKE_NVML", "")}
        return start(node, config, interval, env=env)

    return run


def children_of(daemon):
    lists = Path(f"/proc/{daemon.process.pid}/task").glob("*/children")
    with suppress(FileNotFoundError, ProcessLookupError):  # a thread has just ended
        return [int(pid) for path in lists for pid in path.read_text().split()]
    return children_of(daemon)


def wait_for_use(daemon):
    """A new sample of the job. Time adds up only under a reader that stays, unlike a check's."""

    def samples():
        lines = daemon.lines("job_sample", gpu_busy_percent=80.0)
        return [line for line in lines if line["gpu_seconds"]]

    seen = len(samples())
    return until(lambda: samples()[seen:], "the job's use")[-1]


def problems(daemon):
    return daemon.get("health")["problems"]


def test_use_reaches_the_lines_and_only_the_child_has_the_library(busy, run, nvml_library):
    daemon = run()
    assert wait_for_use(daemon)["gpu_mem_used_bytes"] == GIB
    daemon.wait_for("step_sample", gpu_busy_percent=80.0)
    daemon.wait_for("gpu_sample", address=ADDRESSES[0], busy_percent=80.0, allocated=True)
    (child,) = children_of(daemon)
    assert (is_open(busy.device), daemon.get("gpus")["reader_pid"]) == (True, child)
    has_library = [
        str(nvml_library) in Path(f"/proc/{pid}/maps").read_text()
        for pid in (daemon.process.pid, child)
    ]
    assert has_library == [False, True]


def test_the_devices_are_closed_when_the_last_task_leaves_and_not_at_a_tick(node, busy, run):
    """The job's cgroup and its declaration are still there, as they are when the Epilog starts."""
    gpu_job(node, 8, []).step(0)
    daemon = run(HOUR)
    until(lambda: daemon.get("gpus")["gpus"] and is_open(busy.device))
    daemon.wait_for("step_started", job="7")
    busy.step.finish()
    until(lambda: not is_open(busy.device) and daemon.get("gpus")["mode"] == "idle")
    assert len(daemon.lines("node_sample")) == 1


def test_a_reader_that_hangs_is_killed_when_the_last_job_ends(busy, run):
    daemon = run(timeout=HOUR)
    wait_for_use(daemon)
    (child,) = children_of(daemon)
    os.kill(child, signal.SIGSTOP)
    busy.step.finish()
    until(lambda: not is_open(busy.device))


def test_an_idle_node_gets_one_reading_for_its_health(node, nvidia, run):
    nvidia(2).set("1 rows 0 1 0 1")
    daemon = run()
    until(lambda: problems(daemon) and daemon.get("gpus")["mode"] == "idle")
    daemon.ticks(5)
    assert children_of(daemon) == []
    assert [gpu["healthy"] for gpu in daemon.get("gpus")["gpus"]] == [True, False]
    assert len(daemon.lines("health", healthy=False)) == 1


def test_where_slurm_manages_no_gpu_a_job_that_was_given_none_is_measured(node, nvidia, run):
    node.write("etc/slurm/slurm.conf", "NodeName=n1 CPUs=16 Gres=nvme:1")
    nvidia(1).set(*working(0, {process_in(step := gpu_job(node, 7, []).step(0)): (80, GIB)}))
    daemon = run()
    wait_for_use(daemon)
    step.finish()
    until(lambda: daemon.get("gpus")["mode"] == "idle")


def test_a_node_without_gpus_starts_no_child_and_says_nothing_of_them(node, run):
    gpu_job(node, 7).step(0)
    daemon = run()
    daemon.ticks(5)
    assert pick(daemon.get("gpus"), "mode", "gpus", "reader_pid") == ("none", [], None)
    assert daemon.lines("gpu_sample") == daemon.lines("source_failed") == children_of(daemon) == []
    page_faults_of_children = Path(f"/proc/{daemon.process.pid}/stat").read_text().split()[10]
    assert int(page_faults_of_children) < 500  # Python alone needs more, to start


def test_while_every_gpu_hangs_the_ticks_go_on_with_null_figures(busy, run):
    daemon = run(timeout=0.5)
    wait_for_use(daemon)
    (child,) = children_of(daemon)
    busy.set("0 * hang", "1 * hang")
    until(lambda: len(problems(daemon)) == 2)
    assert problems(daemon)[1].startswith(f"cannot read GPU {ADDRESSES[1]}: nvml")
    daemon.ticks()
    job = daemon.lines("job_sample")[-1]
    assert pick(job, "gpu_busy_percent", "gpu_mem_used_bytes", "cpu_seconds") == (None, None, 1)
    assert children_of(daemon) == [child]
    busy.set()
    wait_for_use(daemon)
    until(lambda: not problems(daemon))


def test_a_silent_reader_is_replaced_but_never_joined_by_another(busy, run):
    busy.set("sys init hang")
    daemon, seen = run(timeout=0.5), set()
    daemon.wait_for("source_failed")

    def has_had_two():
        children = children_of(daemon)
        assert len(children) <= 1
        seen.update(children)
        return len(seen) > 1

    until(has_had_two)
    assert problems(daemon) == ["cannot read the GPUs: the reader gave no answer in 1.6 s"]
    busy.set()
    wait_for_use(daemon)


def test_a_reader_that_crashes_is_restarted_ever_more_slowly(busy, run):
    busy.set("0 power crash")
    daemon, starts = run(), {}
    daemon.wait_for("source_failed")

    def has_had_four():
        for child in children_of(daemon):
            starts.setdefault(child, time.monotonic())
        return len(starts) == 4

    until(has_had_four)
    *_, last_pause = (later - earlier for earlier, later in pairwise(starts.values()))
    assert last_pause > 0.5  # it is at least 2**3 intervals, and a slow machine only adds to that
    (failure,) = daemon.lines("source_failed")
    assert pick(failure, "source", "error") == ("gpus", "the reader died: Segmentation fault")
    busy.set()
    wait_for_use(daemon)
    daemon.wait_for("source_recovered", source="gpus")


@pytest.mark.parametrize(
    ("line", "error", "problem"),
    [
        ("init !18", "LIB_RM_VERSION_MISMATCH", "expected NVIDIA's driver and library to be of"),
        ("init !4", "DeviceAllow=char-195", "cannot read NVIDIA's GPUs: nvmlInit gave NO_PERM"),
        ("init !9", "NVIDIA's driver is not loaded", None),
    ],
)
def test_a_driver_that_cannot_be_used_is_tried_again(busy, run, line, error, problem):
    busy.set(f"sys {line}")
    daemon = run()
    assert error in daemon.wait_for("source_failed", source="gpus")["error"]
    assert [each[: len(problem)] for each in problems(daemon)] == ([problem] if problem else [])
    busy.set()
    wait_for_use(daemon)
    assert problems(daemon) == []


def test_one_vendors_failure_does_not_cost_the_others_gpus(node, busy, run):
    busy.set("sys init !9")
    AmdGpu(node, 4).set(gpu_busy_percent=55)
    run().wait_for("gpu_sample", vendor="amd", busy_percent=55.0)


def test_root_can_pause_the_reading_and_forget_past_errors(node, busy, run):
    daemon = run()
    wait_for_use(daemon)
    busy.set("sys xid 0 79")
    assert pick(daemon.wait_for("gpu_error"), "level", "xid", "jobs") == ("error", 79, ["7"])
    flags = ("--root", node, "--socket", daemon.socket)
    assert node_agent("gpus", "--pause", *flags).returncode == 0
    assert not is_open(busy.device)
    assert problems(daemon)[-1] == "cannot check the GPUs: their reading is paused"
    daemon.ticks()
    assert daemon.lines("job_sample")[-1]["gpu_busy_percent"] is None
    assert node_agent("gpus", "--resume", *flags).returncode == 0
    wait_for_use(daemon)
    assert ["Xid 79" in each for each in problems(daemon)] == [True]
    assert node_agent("gpus", "--forget", *flags).returncode == 0
    until(lambda: not problems(daemon))
    wait_for_use(daemon)


def test_after_a_repair_an_idle_node_is_read_afresh(node, nvidia, run):
    scenario = nvidia(1)
    scenario.set("0 field230 1")
    daemon = run(HOUR)
    until(lambda: problems(daemon) and daemon.get("gpus")["mode"] == "idle")
    scenario.set()
    assert node_agent("gpus", "--forget", "--root", node).returncode == 0
    until(lambda: daemon.get("gpus")["gpus"][0]["healthy"])


def test_a_health_script_that_reads_the_root_hears_of_an_xid_from_the_daemon(node, busy, run):
    daemon = run()
    wait_for_use(daemon)
    busy.set("sys xid 0 79")
    daemon.wait_for("gpu_error")
    flags = ("--root", node, "--socket", daemon.socket, "--config", daemon.config)
    checked = node_agent("health", *flags, env=busy.scenario.env)
    assert (checked.returncode, checked.stdout.count("Xid 79")) == (1, 1)


def test_a_reload_can_turn_the_reading_off_and_on(busy, run, gpu_config):
    daemon = run()
    wait_for_use(daemon)
    daemon.reload(gpu_config(enabled="false"))
    until(lambda: not children_of(daemon))
    assert daemon.get("gpus")["mode"] == "disabled"
    daemon.reload(gpu_config())
    wait_for_use(daemon)


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
def test_the_reader_does_not_outlive_the_daemon(busy, run, end):
    daemon = run(timeout=HOUR)
    wait_for_use(daemon)
    busy.set("0 power hang")
    daemon.process.send_signal(end)
    until(lambda: not is_open(busy.device))


def test_a_jobs_end_and_the_history_have_its_whole_life(node, nvidia, run, tmp_path):
    scenario, history = nvidia(2), f"history: {{file: {tmp_path / 'history.db'}}}"
    daemon = run(more=history).probed()
    busy = Busy(node, scenario)
    until(lambda: wait_for_use(daemon)["gpu_seconds"] > 0.5)
    busy.step.finish()
    daemon.wait_for("step_ended", gpu_mem_peak_bytes=GIB)
    busy.job.remove(), withdraw(node, 7)
    ended = daemon.wait_for("job_ended")
    assert pick(ended, "gpu_mem_peak_bytes", "gpus_idle") == (GIB, 0)
    daemon.stop()
    (stored,) = run(more=history).get("runs?job=7")["runs"]
    assert stored["job"]["gpu_use"] == ended["gpu_use"]
    assert stored["timeline"][-1]["gpu_seconds"] == ended["gpu_seconds"]
