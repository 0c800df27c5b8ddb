"""The GPUs' reader under the real daemon, with 8 GPUs and 64 processes on the fake library."""

import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import datetime
from itertools import pairwise

import psutil

from tests.bench.daemon import cpu_seconds
from tests.bench.measure import Report
from tests.support import nvml
from tests.support.gpus import gpu_job, nvidia_node, process_in
from tests.support.nodes import GIB, MIB, Node
from tests.support.running import ENV, HOUR, Daemon, serving, until

GPUS, PROCESSES_ON_EACH = 8, 8
INTERVAL = 0.25
READINGS = TICKS = 48
# The calls that any monitor by process must make, and nothing else.
PLAIN = """
import ctypes, sys, time, pynvml as nv
nv.nvmlLib = ctypes.CDLL(sys.argv[1])
nv.nvmlInit()
gpus = [nv.nvmlDeviceGetHandleByIndex(index) for index in range(nv.nvmlDeviceGetCount())]
began = time.process_time()
for _ in range(int(sys.argv[2])):
    time.sleep(float(sys.argv[3]))
    for gpu in gpus:
        nv.nvmlDeviceGetUtilizationRates(gpu), nv.nvmlDeviceGetPowerUsage(gpu)
        nv.nvmlDeviceGetMemoryInfo(gpu, nv.nvmlMemory_v2)
        nv.nvmlDeviceGetProcessUtilization(gpu, 0)
        for process in nv.nvmlDeviceGetComputeRunningProcesses_v2(gpu):
            with open(f"{sys.argv[4]}/proc/{process.pid}/cgroup") as file:
                file.read()
print((time.process_time() - began) / int(sys.argv[2]), flush=True)
"""


class Busy:
    """A job on each GPU."""

    def __init__(self, directory, library):
        directory.mkdir()
        self.directory, self.library = directory, library
        self.node = Node(directory / "root").processors(2, 8, 2)
        self.scenario = nvidia_node(self.node, GPUS)
        self.device = directory / "nvidiactl"
        self.device.touch()
        self.steps = [gpu_job(self.node, 100 + gpu, [gpu]).step(0) for gpu in range(GPUS)]
        self.lines = [f"sys device {self.device}"]
        for gpu, step in enumerate(self.steps):
            own = {process_in(step): (10, GIB) for _ in range(PROCESSES_ON_EACH)}
            self.lines += [*nvml.working(gpu, own), f"{gpu} sample 0 80", f"{gpu} energy 1"]
        self.scenario.set(*self.lines)

    @contextmanager
    def daemon(self, interval):
        config = f"gpus: {{nvml_library: {self.library}, interval: {INTERVAL}, timeout: 2}}"
        daemon = Daemon(self.directory, self.node, config, interval, env=self.scenario.env)
        try:
            daemon.wait_until_serving().probed()
            until(lambda: daemon.get("gpus")["gpus"][0]["processes"] == PROCESSES_ON_EACH)
            time.sleep(2)
            yield daemon
        finally:
            daemon.stop()

    def hang(self):
        self.scenario.set(*(f"{gpu} * hang" for gpu in range(GPUS)), *self.lines)

    def seconds_to_close(self):
        for step in self.steps:
            began = time.monotonic()
            step.finish()
        until(lambda: not nvml.is_open(self.device))
        return time.monotonic() - began


def costs(busy, report):
    with busy.daemon(HOUR) as daemon:
        pids = daemon.get("gpus")["reader_pid"], daemon.process.pid
        argv = [sys.executable, "-c", PLAIN, *map(str, (busy.library, READINGS, INTERVAL))]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        began, before = time.monotonic(), [cpu_seconds(pid) for pid in pids]
        with serving([*argv, busy.node], env=ENV | busy.scenario.env, **pipes) as plain:
            of_plain = float(plain.stdout.readline())
            readings = (time.monotonic() - began) / INTERVAL
            child, parent = (
                (cpu_seconds(pid) - then) / readings for pid, then in zip(pids, before, strict=True)
            )
            rss = psutil.Process(pids[0]).memory_info().rss
    detail = f"{child * 1000:.1f} + {parent * 1000:.1f} and {of_plain * 1000:.1f} ms"
    measure = "GPUs: CPU a reading, of the reader and the daemon, against a plain loop"
    report.add(
        measure, (child + parent) / of_plain, f"{detail}; the reader has {rss / MIB:.0f} MiB"
    )


def longest_gap(daemon):
    seen = len(daemon.lines("node_sample"))
    time.sleep(TICKS * INTERVAL)
    stamps = (line["timestamp"].removesuffix("Z") for line in daemon.lines("node_sample")[seen:])
    return max(b - a for a, b in pairwise(map(datetime.fromisoformat, stamps))).total_seconds()


def run(directory, report: Report):
    library = nvml.build(directory)
    costs(Busy(directory / "costs", library), report)
    sound, hanging = (Busy(directory / name, library) for name in ("sound", "hanging"))
    with sound.daemon(INTERVAL) as daemon:
        usual, closing = longest_gap(daemon), sound.seconds_to_close()
    with hanging.daemon(INTERVAL) as daemon:
        hanging.hang()
        hung = longest_gap(daemon)
        assert len(daemon.get("gpus")["health_problems"]) == GPUS
        closing_hung = hanging.seconds_to_close()
    detail = f"{hung * 1000:.0f} and {usual * 1000:.0f} ms"
    measure = "GPUs: the longest time between ticks, all hung against none"
    report.at_most(measure, hung / usual, 1.1, detail)
    measure = "GPUs: seconds from the last task's exit until they are closed, hung or not"
    report.at_most(measure, max(closing, closing_hung), 1)
