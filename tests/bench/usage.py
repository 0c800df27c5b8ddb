"""`usage --from` on ten million lines of a cluster, and on ends alone, all through a pipe."""

import sys
import threading
from os import mkfifo

from agent.formats.lines import Lines
from tests.bench.measure import Report, cost_of
from tests.support.records import record
from tests.support.running import COMMAND

LINES = 10_000_000
TICKS_A_JOB = 4
ENDS, NODES_A_JOB = 400_000, 8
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


def write_ends(path, count):
    """Of 5,000 nodes and as many users."""
    text = Lines(lambda: "HOST").line(record(job="JOB", job_key="KEY", user="USER"))
    for name in (b"HOST", b"JOB", b"KEY", b"USER"):
        text = text.replace(name, b"%%(%s)s" % name)
    with path.open("wb") as pipe:
        for end in range(count):
            job = end // NODES_A_JOB
            names = {b"HOST": b"cn%04d" % (end % 5000), b"USER": b"user%d" % (job % 5000)}
            pipe.write(text % (names | {b"JOB": b"%d" % job, b"KEY": b"%016x" % end}))


def cost_of_reading(path, argv, write=write, count=LINES):
    writer = threading.Thread(target=write, args=[path, count], daemon=True)
    writer.start()
    cost = cost_of([*argv, path])
    writer.join()
    return cost


def run(directory, report: Report):
    mkfifo(path := directory / "lines")
    ours = cost_of_reading(path, [*COMMAND, "usage", "--json", "--by", "account", "--from"])
    baseline = cost_of_reading(path, [sys.executable, "-c", BASELINE])
    report.at_most(
        "usage: CPU against only reading the lines",
        ours.seconds / baseline.seconds,
        3,
        f"{ours.seconds:.1f} and {baseline.seconds:.1f} CPU-seconds for {LINES:,} lines",
    )
    for command in ("usage", "jobs --ended"):
        argv = [*COMMAND, *command.split(), "--json", "--from"]
        peak = cost_of_reading(path, argv, write_ends, ENDS).peak
        report.at_most(f"{command}: MiB at {ENDS:,} ends", peak / 2**20, 100)
