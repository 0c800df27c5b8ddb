"""What the history writes in a day, and what a report costs once it is full."""

import sys
import time
from contextlib import closing
from itertools import count, islice
from pathlib import Path

import psutil
from msgspec.structs import replace

from agent.config.settings import Config
from agent.history.life import Clocks
from agent.history.pending import PendingWrites
from agent.history.store import Entry, Store
from agent.records import Point
from agent.runs.timeline import MAX_POINTS
from tests.bench.measure import Report, best_of
from tests.support.nodes import GIB, MIB, Node
from tests.support.records import record
from tests.support.running import Daemon

DAY = 86_400
JOBS, STEPS = 128, ("0", "1")
DEFAULTS = Config()


def written_in_a_day(file, *, is_growing):
    """The bytes that the real backlog and store hand to the kernel, on a simulated clock."""
    samples = [record("job_sample", job) for job in range(JOBS)]
    samples += [record("step_sample", job, step=step) for job in range(JOBS) for step in STEPS]
    backlog, before = PendingWrites(), psutil.Process().io_counters().write_chars
    with closing(Store(str(file))) as store:
        for now in range(0, DAY, int(DEFAULTS.interval)):
            moved = {"read_time": samples[0].start_time + now, "cpu_seconds": 8.0 * now}
            moved["mem_needed_peak_bytes"] = GIB + now * is_growing
            for sample in samples:
                backlog.add(replace(sample, **moved), now)
            if entries := backlog.oldest(len(backlog)):
                store.write(entries.values(), None, now)
                store.prune(Clocks(0, 0), DEFAULTS.history.keep, DEFAULTS.history.max_size * MIB)
                backlog.remove(entries)
    return psutil.Process().io_counters().write_chars - before


def fill(file):
    """With short jobs, of which it holds the most. Returns how many, and one with a timeline."""
    start, jobs = int(time.time()) - DAY, count(1)
    points = tuple(Point(start + 30 * n, 240.0 * n, GIB) for n in range(MAX_POINTS))
    job_end, step_end = record(start=start), record("step_ended", start=start)
    with closing(Store(str(file))) as store:
        while not file.exists() or file.stat().st_size < 0.94 * DEFAULTS.history.max_size * MIB:
            entries = []
            for job in islice(jobs, 500):
                ids = {"job": str(job), "job_key": f"{job:016x}"}
                for step in STEPS:
                    key = f"{job:015x}{step}"
                    entries.append(Entry(replace(step_end, **ids, step=step, step_key=f"s{key}")))
                entries.append(Entry(replace(job_end, **ids), points[: 2 if job % 500 else None]))
            store.write((), store.write(entries, None, start), start)
    return job, str(job // 1000 * 500)


def run(directory, report: Report):
    for name, is_growing in (("steady", False), ("with every peak always rising", True)):
        written = written_in_a_day(directory / f"{name}.db", is_growing=is_growing)
        report.add(f"History: GiB written a day at 256 steps, {name}", written / GIB)
    jobs, job = fill(file := directory / "full.db")
    daemon = Daemon(directory, Node(directory / "root"), f"history: {{file: {file}}}", None)
    try:
        command = Path(sys.executable).with_name("node-agent")
        socket = ["--socket", daemon.wait_until_serving().socket]
        commands = [command, "report", job, *socket], [command, "status", *socket]
        before = sum(psutil.Process(daemon.process.pid).cpu_times()[:2])
        of_report, of_status = (cost.seconds for cost in best_of(*commands, turns=10))
        in_daemon = (sum(psutil.Process(daemon.process.pid).cpu_times()[:2]) - before) / 10
    finally:
        daemon.stop()
    report.at_most(
        "`report` in a full history, with the daemon's part, against `status`",
        (of_report + in_daemon) / of_status,
        3,
        f"{of_report:.3f} + {in_daemon:.3f} and {of_status:.3f} CPU-seconds; {jobs:,} jobs",
    )
