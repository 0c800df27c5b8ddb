"""The real daemon on generated nodes, against a C program, node_exporter and bare Python."""

import http.client
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from tests.bench.measure import Report, best_of
from tests.support.nodes import Node, write
from tests.support.running import Daemon, exchange, free_port, serving, until

TICKS = 9
SCRAPES = 40
INTERVAL = 0.5
STEPS_PER_JOB = 2
LIBRARIES = """
import sys; sys.modules["rich"] = None
import apscheduler.schedulers.asyncio, apscheduler.triggers.cron, apscheduler.triggers.interval
import psutil, structlog, yaml
print(flush=True); input()
"""
PRESSURE = """some avg10={0}.25 avg60=0.04 avg300=0.02 total=129342{0}
full avg10=0.00 avg60=0.02 avg300=0.01 total=85028"""
# As long as a real one, with the three that are needed where a 6.x kernel has them.
MEMORY_STAT = (
    "anon 4225433{0}\nfile 81920{0}\n"
    + "kernel_counter 503808\n" * 7
    + "shmem 409{0}\n"
    + "another_counter 0\n" * 55
)


class Run(NamedTuple):
    tick: float  # CPU-seconds
    baseline: float
    wakeups: float  # a tick
    rss: int
    query: float


def cpu_seconds(pid):
    """Of all its threads, dead ones too, by the process's own CPU clock."""
    return time.clock_gettime(~pid << 3 | 2)


def wakeups(pid):
    return sum(
        psutil.Process(thread.id).num_ctx_switches().voluntary
        for thread in psutil.Process(pid).threads()
    )


def build(path, count):
    node = Node(path, mem_kb=2**30).processors(2, 8, 2)
    move_node(node, 0)
    steps = []
    for number in range(count):
        if number % STEPS_PER_JOB == 0:
            job = node.job(1000 + number, cpus=f"{number % 28}-{number % 28 + 3}", mem_mb=400)
        steps.append(job.step(number % STEPS_PER_JOB, effective="0-3", peak=2**28))
    directories = [step.file("x").parent for step in steps]
    work(directories, 0)
    return node, directories


def move_node(node, turn):
    node.memory(2**30, 2**29 + turn)
    node.write("proc/stat", f"cpu  {100 * turn} 0 100 {700 * turn} 100 0 0 0 0 0")


def work(directories, turn):
    """Every counter moves between ticks, as on a busy node."""
    files = {
        "cpu.stat": f"usage_usec {turn + 1}573818\nuser_usec 122562\nsystem_usec 2451256",
        "memory.current": 42_000_000 + turn,
        "memory.peak": 2**28 + turn,
        "memory.stat": MEMORY_STAT.format(turn),
        "cpu.pressure": PRESSURE.format(turn),
        "memory.pressure": PRESSURE.format(turn),
    }
    for directory in directories:
        for name, text in files.items():
            write(directory / name, text)


def await_tick(daemon):
    """Without a word to the daemon: its output grows, and then it rests."""
    size, pid = daemon.output.stat().st_size, daemon.process.pid
    until(lambda: daemon.output.stat().st_size > size)
    before = None
    while before != (before := cpu_seconds(pid)):
        time.sleep(0.03)
    return before, wakeups(pid)


def measure(directory, count, baseline):
    directory.mkdir()
    node, directories = build(directory / "root", count)
    listing = "\n".join(map(str, directories))
    daemon = Daemon(directory, node, "", INTERVAL * min(10, max(1, count // 128)))
    try:
        pid = daemon.wait_until_serving().process.pid
        await_tick(daemon)
        marks, baselines = [await_tick(daemon)], []
        for turn in range(1, TICKS + 1):
            move_node(node, turn)
            work(directories, turn)
            baselines.append(float(subprocess.check_output([baseline], input=listing, text=True)))
            marks.append(await_tick(daemon))
        rss = psutil.Process(pid).memory_info().rss
        assert len(daemon.lines("node_sample")) <= TICKS + 4, (
            "a tick was missed, so two were counted as one"
        )
        assert all(
            None not in (step["cpu_used_percent"], step["mem_cache_bytes"])
            for step in daemon.get("steps")["steps"]
        )
        costs = [later[0] - earlier[0] for earlier, later in pairwise(marks)]
        return Run(
            median(costs),
            median(baselines),
            (marks[-1][1] - marks[0][1]) / TICKS,
            rss,
            query_cost(daemon),
        )
    finally:
        daemon.stop()


def query_cost(daemon):
    costs = []
    for _ in range(100):
        before = cpu_seconds(daemon.process.pid)
        exchange(daemon.socket, b"GET /v1/steps HTTP/1.0\r\n\r\n")
        time.sleep(0.002)
        costs.append(cpu_seconds(daemon.process.pid) - before)
    return median(costs)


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
    runs = {
        count: measure(directory / str(count), count, baseline) for count in (0, 1, 64, 256, 2560)
    }
    for count in (1, 64, 256, 2560):
        each = runs[count]
        row = f"CPU a tick against C, steps: {count:,}", each.tick / each.baseline
        if count < 256:
            report.add(*row, ms(each.tick, each.baseline))
        else:
            report.at_most(*row, 1.25, ms(each.tick, each.baseline))
    large, usual, idle = runs[2560], runs[256], runs[0]
    report.at_most("CPU a step at 2,560 against 256", large.tick / 10 / usual.tick, 1.2)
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
    for name, each in (("idle", idle), ("2,560 steps", large)):
        report.add(
            f"RSS against the four libraries, {name}",
            each.rss / bare,
            f"{each.rss / 2**20:.1f} and {bare / 2**20:.1f} MiB",
        )
    report.add(
        "CPU of `/v1/steps` against C, 256 steps",
        usual.query / usual.baseline,
        ms(usual.query, usual.baseline),
    )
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
