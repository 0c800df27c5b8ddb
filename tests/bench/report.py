"""`report --from` of one job on 5,000 nodes, against only decoding its lines."""

import os
import random
import sys

from agent.formats.lines import Lines
from tests.bench.measure import Report, best_of
from tests.support.records import START, record
from tests.support.running import COMMAND

NODES = 5000
SAMPLES, SECONDS_A_SAMPLE = 3, 300
BASELINE = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"


def lines_of_a_node(host, chance):
    """The job's start, samples and end, and the start and end of its one step."""
    line, start, used = Lines(lambda: host).line, START + chance.random(), 0
    for tick, event in enumerate(("started", *["sample"] * SAMPLES, "ended")):
        figures = {"seconds": tick * SECONDS_A_SAMPLE, "cpu_seconds": used, "nodes": NODES}
        for unit in ("job",) if event == "sample" else ("job", "step"):
            yield line(record(f"{unit}_{event}", host=host, start=start, **figures))
        used += SECONDS_A_SAMPLE * chance.uniform(4, 8)


def run(directory, report: Report):
    chance = random.Random(1)
    with (path := directory / "lines").open("wb") as log:
        for node in range(NODES):
            log.writelines(lines_of_a_node(f"cn{node:04}", chance))
    ours, baseline = best_of(
        [*COMMAND, "report", "7", "--config", os.devnull, "--from", path],
        [sys.executable, "-c", BASELINE, path],
    )
    report.at_most(
        f"report: a job on {NODES:,} nodes against decoding its lines",
        ours.seconds / baseline.seconds,
        1.5,
        f"{ours.seconds:.2f} and {baseline.seconds:.2f} CPU-seconds",
    )
