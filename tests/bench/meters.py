"""A tick's energy and I/O, on generated files in memory.

A kernel first has to write such files, which costs the agent and a plain loop alike.
"""

import asyncio
import itertools
import time

from agent.collectors.energy.collector import EnergyCollector
from agent.collectors.interface import Context, NodeFacts
from agent.collectors.io.collector import IoCollector
from agent.config import Config
from agent.jobs.identity.allocation import Allocation
from agent.jobs.snapshot import JobsSnapshot, LiveJob
from agent.node.root import Root
from agent.records import discard
from agent.runtime.sources import Sources
from tests.bench.measure import Report
from tests.support import meters
from tests.support.nodes import Node
from tests.support.records import record

TURNS = 200
JOBS = 8
FACTS = NodeFacts(name="n1", online=frozenset(range(16)))


class NotingRoot(Root):
    """As for `/`, it does not check where links lead."""

    def __init__(self, path):
        super().__init__(path)
        self.is_real, self.paths = True, []

    def content(self, path, **options):
        data = super().content(path, **options)
        self.paths.append(self.full(path))
        return data


def only_read(paths):
    for path in paths:
        with open(path) as file:
            file.read()


def read_and_split(paths):
    """The least that a script would do to get at the figures."""
    for path in paths:
        with open(path) as file:
            for line in file:
                line.split()


async def least_seconds(node, before_each):
    """Of a tick with its jobs' fields, and of each loop over the files that it read."""
    root, held = NotingRoot(str(node.path)), Allocation(cpus=2, millicpus=2000)
    context = Context(root, Sources(discard), discard, watch=True)
    collectors = [kind(context, Config()) for kind in (EnergyCollector, IoCollector)]
    samples = [record("job_sample", number) for number in range(JOBS)]
    jobs = [LiveJob(each.job_key, each.job, None, held, (), True, held) for each in samples]
    rounds = []
    for turn in range(1, TURNS):
        before_each(node, turn)
        root.paths.clear()
        marks = [time.process_time()]
        for each in collectors:
            await each.measure(FACTS)
            each.node_fields(FACTS, JobsSnapshot())
            if each.follows_jobs:
                each.follow(jobs)
                list(map(each.job_fields, samples))
        marks.append(time.process_time())
        for loop in (only_read, read_and_split):
            loop(root.paths)
            marks.append(time.process_time())
        rounds.append([later - earlier for earlier, later in itertools.pairwise(marks)])
    assert not context.sources.failures
    return map(min, zip(*rounds[2:], strict=True))


def run(directory, report: Report):
    ours, read, split = asyncio.run(least_seconds(Node(directory / "all"), meters.everything))
    measure, detail = "Energy and I/O with 20 busy mounts", f"{ours * 1000:.2f} ms"
    report.at_most(f"{measure} against a plain loop that reads the files", ours / read, 2, detail)
    report.add("The same against a loop that also splits their lines", ours / split, detail)
    none, _, _ = asyncio.run(least_seconds(Node(directory / "none"), lambda node, turn: None))
    report.add(
        "The same on a node with no source, against all", none / ours, f"{none * 1e6:.0f} µs"
    )
