"""The real daemon on generated nodes, against a C program and bare Python."""

import resource
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from tests.bench.loads import KINDS, Load
from tests.bench.measure import Report, best_of
from tests.support.nodes import MIB
from tests.support.running import Daemon, serving, until

TICKS = 15
WARMING_TICKS = 4  # the first opens the files
LIBRARIES = """
import sys; sys.modules["rich"] = None
import apscheduler.schedulers.asyncio, apscheduler.triggers.cron, apscheduler.triggers.interval
import psutil, structlog, yaml
print(flush=True); input()
"""


class Run(NamedTuple):
    tick: float  # CPU-seconds
    baseline: float
    rss: int


def cpu_seconds(pid):
    """Of all its threads, dead ones too, by the process's own CPU clock."""
    return time.clock_gettime(~pid << 3 | 2)


def await_tick(daemon, size=None):
    """Without a word to the daemon: its output grows, and then it rests."""
    size, pid = size or daemon.output.stat().st_size, daemon.process.pid
    until(lambda: ticks_since(daemon, size))
    before = None
    while before != (before := cpu_seconds(pid)):
        time.sleep(0.03)
    return before


class Subject:
    """A daemon on one kind of node. It is stopped except during its turns."""

    def __init__(self, directory, kind, undo):
        directory.mkdir()
        self.load = Load(directory / "root", kind)
        self.costs, self.baselines = [], []
        config = f"history: {{file: {directory / 'history.db'}}}"
        # Readings of processes go by the clock, also while it is stopped, and have their own rows.
        config += "\nprocesses: {max_cpu_percent: 0.01}"
        self.daemon = daemon = Daemon(directory, self.load.node, config, max(1, kind.steps / 512))
        undo.callback(daemon.stop)
        undo.callback(daemon.thaw)
        daemon.wait_until_serving()
        until(lambda: daemon.get("node")["steps"] == kind.steps, timeout=120)
        await_tick(daemon)
        daemon.freeze()

    def take_turn(self, turn, baseline):
        daemon, pid = self.daemon, self.daemon.process.pid
        self.load.work(turn)
        if baseline:
            listing = "\n".join(str(step.file("x").parent) for step in self.load.steps)
            seconds = subprocess.check_output([baseline], input=listing, text=True)
            self.baselines.append(float(seconds))
        size, before = daemon.output.stat().st_size, cpu_seconds(pid)
        daemon.thaw()
        after = await_tick(daemon, size)
        daemon.freeze()
        self.costs.append((after - before) / ticks_since(daemon, size))

    def result(self):
        daemon, process = self.daemon, psutil.Process(self.daemon.process.pid)
        rss = process.memory_info().rss
        daemon.thaw()
        assert all(step["cpu_used_percent"] is not None for step in daemon.get("steps")["steps"])
        daemon.stop()
        return Run(median(self.costs[-TICKS:]), median(self.baselines[-TICKS:] or [0]), rss)


def measure(directory, baseline):
    """The kinds take turns, since a shared machine's speed comes and goes."""
    with ExitStack() as undo:
        subjects = {name: Subject(directory / name, kind, undo) for name, kind in KINDS.items()}
        for turn in range(1, WARMING_TICKS + TICKS + 1):
            for name, subject in subjects.items():
                subject.take_turn(turn, baseline if name in ("busy", "typical") else None)
        return {name: subject.result() for name, subject in subjects.items()}


def ticks_since(daemon, size):
    with daemon.output.open("rb") as output:
        output.seek(size)
        return output.read().count(b'"event":"node_sample"')


def libraries_rss():
    with serving(
        [sys.executable, "-c", LIBRARIES], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as bare:
        bare.stdout.readline()
        return psutil.Process(bare.pid).memory_info().rss


def status_against_python(directory):
    daemon = Daemon(directory, Load(directory / "resting", KINDS["idle"]).node, "", None)
    try:
        socket = daemon.wait_until_serving().probed().socket
        status = [
            Path(sys.executable).with_name("node-agent"),
            "status",
            "--json",
            "--socket",
            socket,
        ]
        return [cost.seconds for cost in best_of(status, [sys.executable, "-c", "pass"], turns=15)]
    finally:
        daemon.stop()


def run(directory, report: Report):
    def ratio(measure, ours, theirs, target):
        detail = f"{ours * 1000:.1f} and {theirs * 1000:.1f} ms"
        report.at_most(measure, ours / theirs, target, detail)

    baseline, source = directory / "baseline", Path(__file__).with_name("baseline.c")
    subprocess.run(["cc", "-O2", "-o", baseline, source], check=True)
    runs = measure(directory, baseline)
    idle, busy, typical, large = (runs.pop(name) for name in ("idle", "busy", "typical", "large"))
    ratio("CPU a tick against C, 256 steps, busy", busy.tick, busy.baseline, 2.2)
    ratio("The same, typical", typical.tick, typical.baseline, 2.2)
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # 2,560 steps need 49,000
    ratio(
        f"CPU a step at 2,560 against 256, with {files:,} files", large.tick / 10, typical.tick, 1.2
    )
    others = ", ".join(f"{name} {each.tick * 1000:.1f}" for name, each in runs.items())
    worst = max(each.tick for each in runs.values()) / busy.tick
    report.add("CPU a tick on the costliest other node against busy", worst, f"{others} ms")
    bare = libraries_rss()
    sizes = f"{idle.rss / MIB:.1f} and {bare / MIB:.1f} MiB; {busy.rss / MIB:.1f} when busy"
    report.at_most("Idle RSS against the four libraries", idle.rss / bare, 1.35, sizes)
    ratio("`status --json` against `python -c pass`", *status_against_python(directory), 4)
