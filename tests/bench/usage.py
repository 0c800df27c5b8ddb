"""`usage --from` on ten million lines of a cluster, which come through a pipe."""

import sys
import threading
from os import mkfifo

from agent.formats.lines import Lines
from tests.bench.measure import Report, cost_of
from tests.support.records import record
from tests.support.running import COMMAND

LINES = 10_000_000
TICKS_A_JOB = 4
BASELINE = "import sys\nfor line in open(sys.argv[1], 'rb', 65536): pass"


def lines_of_a_job():
    """With two steps and a few ticks, a third of the lines are the job's own."""
    line = Lines(lambda: "HOST").line
    events = ("started", *["sample"] * TICKS_A_JOB, "ended")
    made = (
        record(f"{unit}_{event}", "JOB", job_key="KEY", seconds=30 * tick, account="ACCOUNT")
        for tick, event in enumerate(events)
        for unit in ("job", "step", "step")
    )
    return [line(each) for each in made]


def write(path, count):
    lines = lines_of_a_job()
    text = b"".join(lines)
    for name in (b"HOST", b"JOB", b"KEY", b"ACCOUNT"):
        text = text.replace(name, b"%%(%s)s" % name)
    with path.open("wb") as pipe:
        for job in range(-(-count // len(lines))):
            key = b"%016x" % (job * 0x9E3779B97F4A7C15 % 2**64)
            names = {b"HOST": b"cn%04d" % (job % 1000), b"ACCOUNT": b"project%d" % (job % 300)}
            pipe.write(text % (names | {b"JOB": b"%d" % job, b"KEY": key}))


def cost_of_reading(path, count, argv):
    writer = threading.Thread(target=write, args=[path, count], daemon=True)
    writer.start()
    cost = cost_of([*argv, path])
    writer.join()
    return cost


def run(directory, report: Report):
    mkfifo(path := directory / "lines")
    usage = [*COMMAND, "usage", "--json", "--by", "account", "--from"]
    small, large = (cost_of_reading(path, count, usage) for count in (LINES // 10, LINES))
    baseline = cost_of_reading(path, LINES, [sys.executable, "-c", BASELINE])
    lines = lines_of_a_job()
    size = sum(map(len, lines)) / len(lines) * LINES
    jobs = f"{size / 1e9:.1f} GB, {LINES // len(lines):,} jobs"
    report.at_most("usage: CPU-seconds for 10,000,000 lines", large.seconds, 60, jobs)
    report.at_most("usage: MiB for 10,000,000 lines", large.peak / 2**20, 200)
    report.add(
        "usage: CPU against only reading the lines",
        large.seconds / baseline.seconds,
        f"{large.seconds:.1f} and {baseline.seconds:.1f} CPU-seconds",
    )
    report.add(
        "usage: memory at 10,000,000 lines against 1,000,000",
        large.peak / small.peak,
        f"{large.peak / 2**20:.1f} and {small.peak / 2**20:.1f} MiB",
    )
