"""The readings of processes and threads, on this machine's real /proc."""

import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from agent.cgroups.mounts import UNIFIED
from agent.cgroups.reader import Cgroup
from agent.collectors.processes.reading import Reading, read_job
from agent.collectors.processes.summary import Summary
from agent.jobs.snapshot import LiveStep
from agent.node.root import Root
from tests.bench.daemon import cpu_seconds
from tests.bench.measure import Report
from tests.support.nodes import Node, write
from tests.support.running import Daemon, until

TURNS = 15
DAEMON_SECONDS = 120
# Each thread's CPU time has to reach a clock tick, for it to count as one that works.
SHAPES = {
    "1,000 working threads": (1, 1000, 0.015),
    "4,000 sleeping threads": (1, 4000, 0),
    "256 ranks of 2 threads": (256, 2, 0.015),
}


class NotingRoot(Root):
    def __init__(self):
        super().__init__("/")
        self.paths = []

    def content(self, path, **options):
        self.paths.append(self.full(path))
        return super().content(path, **options)


def start(program, undo, processes, threads, seconds):
    argv = [program, *map(str, (processes, threads, seconds))]
    child = undo.enter_context(subprocess.Popen(argv, stdin=-1, stdout=-1, text=True))
    return "".join(child.stdout.readline() for _ in range(processes))


def least_seconds(*functions):
    def timed(function):
        began = time.process_time()
        function()
        return time.process_time() - began

    return map(min, zip(*([*map(timed, functions)] for _ in range(TURNS)), strict=True))


def against_a_loop(directory, pids):
    """A whole reading, with its sums, in which every thread is new."""
    write(directory / "step/cgroup.procs", pids)

    def read(root):
        cgroup = Cgroup(root, {UNIFIED: str(directory)[1:]}, "step")
        step = LiveStep("key", "0", cgroup, has_ended=False, is_extern=False, began_at=0)
        return Summary().add(read_job(root, [step], Reading(0, None)), is_suspended=False)

    def loop():
        for path in noting.paths:
            with open(path) as file:
                file.read()

    noting = NotingRoot()
    assert read(noting).shown_programs
    return least_seconds(lambda: read(Root("/")), loop)


def daemon_on(directory, jobs, undo, config):
    """The jobs' cgroups are generated, and list real processes."""
    directory.mkdir()
    node = Node(directory / "root")
    for number, steps in enumerate(jobs):
        job = node.job(number + 1, cpus="0-1", mem_mb=400).set(cpu_seconds=1000)
        for name, pids in steps.items():
            job.step(name, pid=pids)
    config += f"\nsteps: {{cgroup_mount: {node.mount}}}\ncontroller: {{enabled: false}}"
    daemon = Daemon(directory, "/", f"{config}\nhistory: {{on_disk: false}}", None)
    undo.callback(daemon.stop)
    return daemon.wait_until_serving().probed()


def shares_of_a_cpu(directory, nodes, undo):
    """For each node, in percent: the default config's, less that with no readings."""
    daemons = {
        (name, is_on): daemon_on(
            directory / f"{number}{is_on}", jobs, undo, f"processes: {{enabled: {is_on}}}"
        )
        for number, (name, jobs) in enumerate(nodes.items())
        for is_on in (True, False)
    }
    began = time.monotonic()
    before = {key: cpu_seconds(daemon.process.pid) for key, daemon in daemons.items()}
    until(lambda: time.sleep(1) or time.monotonic() > began + DAEMON_SECONDS, timeout=600)
    used = {key: cpu_seconds(each.process.pid) - before[key] for key, each in daemons.items()}
    seconds = time.monotonic() - began
    for name in nodes:
        details = [job["process_detail"] for job in daemons[name, True].get("jobs")["jobs"]]
        assert None not in details
        counts = ", ".join(f"{details.count(each)} {each}" for each in dict.fromkeys(details))
        yield name, 100 * (used[name, True] - used[name, False]) / seconds, counts


def run(directory, report: Report):
    program, source = directory / "threads", Path(__file__).with_name("threads.c")
    subprocess.run(["cc", "-O2", "-pthread", "-o", program, source], check=True)
    with ExitStack() as undo:
        pids = {name: start(program, undo, *shape) for name, shape in SHAPES.items()}
        for name in SHAPES:
            ours, plain = against_a_loop(directory, pids[name])
            detail = f"{ours * 1000:.1f} and {plain * 1000:.1f} ms"
            report.at_most(f"Reading {name} against a plain loop", ours / plain, 2, detail)
        ranks, large = pids["256 ranks of 2 threads"].split(), pids["4,000 sleeping threads"]
        small = [
            dict(zip(("0", "batch", "extern"), ranks[n : n + 3], strict=True)) for n in range(85)
        ]
        nodes = {
            "85 small jobs": small,
            "100,000 threads in 25 jobs, and 8 small ones": [{"0": large}] * 25 + small[:8],
        }
        for name, share, counts in shares_of_a_cpu(directory, nodes, undo):
            report.at_most(f"Percent of a CPU for the readings of {name}", share, 0.5, counts)
