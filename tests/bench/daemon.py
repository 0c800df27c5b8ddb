"""The real daemon on generated nodes, against a C program, node_exporter and bare Python."""

import http.client
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from tests.bench.loads import KINDS, Load, move_node
from tests.bench.measure import Report, best_of
from tests.support.nodes import MIB, Node
from tests.support.running import Daemon, exchange, free_port, serving, until

TICKS = 15
WARMING_TICKS = 4  # these open the files, and find out which steps are idle
SCRAPES = 40
INTERVAL = 0.5
LIBRARIES = """
import sys; sys.modules["rich"] = None
import apscheduler.schedulers.asyncio, apscheduler.triggers.cron, apscheduler.triggers.interval
import psutil, structlog, yaml
print(flush=True); input()
"""


class Run(NamedTuple):
    tick: float  # CPU-seconds
    baseline: float
    wakeups: float  # a tick
    rss: int
    files: int
    first_scrape: float
    next_scrape: float


def cpu_seconds(pid):
    """Of all its threads, dead ones too, by the process's own CPU clock."""
    return time.clock_gettime(~pid << 3 | 2)


def wakeups(pid):
    return sum(
        psutil.Process(thread.id).num_ctx_switches().voluntary
        for thread in psutil.Process(pid).threads()
    )


def await_tick(daemon, size=None):
    """Without a word to the daemon: its output grows, and then it rests."""
    size, pid = size or daemon.output.stat().st_size, daemon.process.pid
    until(lambda: ticks_since(daemon, size))
    before = None
    while before != (before := cpu_seconds(pid)):
        time.sleep(0.03)
    return before, wakeups(pid)


class Subject:
    """A daemon on one kind of node. It is stopped except during its turns."""

    def __init__(self, directory, kind, undo):
        directory.mkdir()
        self.load = Load(directory / "root", kind)
        self.costs, self.wakes, self.baselines = [], [], []
        config = f"history: {{file: {directory / 'history.db'}}}"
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
        size, before = daemon.output.stat().st_size, (cpu_seconds(pid), wakeups(pid))
        daemon.thaw()
        after = await_tick(daemon, size)
        daemon.freeze()
        ticks = ticks_since(daemon, size)
        self.costs.append((after[0] - before[0]) / ticks)
        self.wakes.append((after[1] - before[1]) / ticks)

    def result(self):
        daemon, process = self.daemon, psutil.Process(self.daemon.process.pid)
        rss, files = process.memory_info().rss, process.num_fds()
        daemon.thaw()
        first, again = map(median, zip(*(scrape_costs(daemon) for _ in range(5)), strict=True))
        assert all(step["cpu_used_percent"] is not None for step in daemon.get("steps")["steps"])
        daemon.stop()
        series = (self.costs, self.baselines, self.wakes)
        return Run(*(median(each[-TICKS:] or [0]) for each in series), rss, files, first, again)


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


def scrape_costs(daemon):
    await_tick(daemon)
    return request_cost(daemon, "/metrics"), request_cost(daemon, "/metrics")


def request_cost(daemon, target):
    before = cpu_seconds(daemon.process.pid)
    exchange(daemon.socket, f"GET {target} HTTP/1.0\r\n\r\n".encode())
    time.sleep(0.002)
    return cpu_seconds(daemon.process.pid) - before


def idle_costs(directory):
    """Of a tick and of a scrape, which take turns, so that both meet the same machine."""

    def scrape():
        with (
            suppress(ConnectionError),
            closing(http.client.HTTPConnection("127.0.0.1", port)) as connection,
        ):
            connection.request("GET", "/metrics")
            return connection.getresponse().read()

    port = free_port()
    command = ["prometheus-node-exporter", f"--web.listen-address=127.0.0.1:{port}"]
    with (
        resting(directory, INTERVAL) as (node, daemon),
        serving(command, stderr=subprocess.DEVNULL) as exporter,
    ):
        until(scrape)
        ticks_before = len(daemon.lines("node_sample")) + 1
        before = await_tick(daemon)[0], cpu_seconds(exporter.pid)
        for turn in range(1, SCRAPES + 1):
            move_node(node, turn)
            scrape()
            after = await_tick(daemon)[0], cpu_seconds(exporter.pid)
        ticks = len(daemon.lines("node_sample")) - ticks_before
        return (after[0] - before[0]) / ticks, (after[1] - before[1]) / SCRAPES


def libraries_rss():
    with serving(
        [sys.executable, "-c", LIBRARIES], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as bare:
        bare.stdout.readline()
        return psutil.Process(bare.pid).memory_info().rss


@contextmanager
def resting(directory, interval=None):
    node = Node(directory / "resting").processors(2, 8, 2)
    move_node(node, 0)
    daemon = Daemon(directory, node, "", interval)
    try:
        yield node, daemon.wait_until_serving().probed()
    finally:
        daemon.stop()


def run(directory, report: Report):
    def ms(*seconds):
        return " and ".join(f"{each * 1000:.2f}" for each in seconds) + " ms"

    baseline = directory / "baseline"
    subprocess.run(
        ["cc", "-O2", "-o", baseline, Path(__file__).with_name("baseline.c")], check=True
    )
    runs = measure(directory, baseline)
    idle, busy, typical, large = (runs[name] for name in ("idle", "busy", "typical", "large"))
    for name, target in (("busy", 1.75), ("typical", 1.0)):
        tick, of_c = runs[name].tick, runs[name].baseline
        report.at_most(
            f"CPU a tick against C, 256 steps, {name}", tick / of_c, target, ms(tick, of_c)
        )
    for name in ("cgroup v1", "missing files", "declared jobs", "root's jobs"):
        tick = runs[name].tick
        report.at_most(
            f"CPU a tick against the busy node's: {name}", tick / busy.tick, 1.3, ms(tick)
        )
    report.at_most(
        "CPU a step at 2,560 against 256, typical",
        large.tick / 10 / typical.tick,
        1.2,
        ms(large.tick),
    )
    report.at_most(
        "Open files a step, typical", (typical.files - idle.files) / KINDS["typical"].steps, 6
    )
    for name, cost, target in (("first", busy.first_scrape, 0.5), ("next", busy.next_scrape, 0.05)):
        report.at_most(
            f"CPU of the {name} scrape against a tick", cost / busy.tick, target, ms(cost)
        )
    tick, scrape = idle_costs(directory)
    report.add(
        "CPU a tick, idle, against a node_exporter scrape",
        tick / scrape,
        ms(tick, scrape),
    )
    report.at_most(
        "Wake-ups a tick, all threads, the most of these",
        max(each.wakeups for each in runs.values()),
        5,
    )
    bare = libraries_rss()
    sizes = f"{idle.rss / MIB:.1f} and {bare / MIB:.1f} MiB"
    report.at_most("RSS against the four libraries, idle", idle.rss / bare, 1.3, sizes)
    report.add("The same at 2,560 steps", large.rss / bare, f"{large.rss / MIB:.1f} MiB")
    with resting(directory) as (_, daemon):
        command = [
            Path(sys.executable).with_name("node-agent"),
            "status",
            "--json",
            "--socket",
            daemon.socket,
        ]
        status, nothing = best_of(command, [sys.executable, "-c", "pass"], turns=15)
        report.at_most(
            "`status --json` against `python -c pass`",
            status.seconds / nothing.seconds,
            4,
            ms(status.seconds, nothing.seconds),
        )
        time.sleep(0.5)
        before = wakeups(daemon.process.pid)
        time.sleep(10)
        report.at_most("Wake-ups in 10 s between ticks", wakeups(daemon.process.pid) - before, 0)
