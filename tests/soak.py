"""usage: python -m tests.soak [STEPS]   Steps through one daemon, with clients and reloads."""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import psutil

from tests.support.nodes import Node
from tests.support.running import COMMAND, ENV, Daemon, exchange, serving, until

JOBS_AT_ONCE, STEPS_A_JOB = 25, 4
ROUTES = ("/v1/steps", "/v1/ended", "/v1/history", "/v1/status", "/v1/node", "/metrics", "/nowhere")
FAULTS = ("internal_error", "lines_dropped", "source_failed", "config_rejected")
MOST_GROWTH = 1.05


class Log:
    """The daemon's lines so far, counted, and the steps that have started and not ended."""

    def __init__(self, file):
        self.events = Counter()
        self.running = set()
        self._file = file

    def await_count(self, event, count):
        until(lambda: self._read() or self.events[event] >= count, f"{count} of {event}")

    def await_ticks(self, count):
        self._read()
        self.await_count("node_sample", self.events["node_sample"] + count)

    def _read(self):
        whole, _, rest = self._file.read().rpartition(b"\n")
        self._file.seek(-len(rest), 1)
        for line in map(json.loads, whole.splitlines()):
            self.events[line["event"]] += 1
            assert line["seq"] == self.events.total(), line
            assert line["event"] not in FAULTS, line
            if line["event"] == "step_started":
                assert line["step_key"] not in self.running, line
                self.running.add(line["step_key"])
            elif line["event"] == "step_ended":
                self.running.remove(line["step_key"])


def holdings(pid):
    infos = Path(f"/proc/{pid}/fdinfo").iterdir()
    watches = sum(info.read_text().count("inotify wd:") for info in infos)
    process = psutil.Process(pid)
    return {"descriptors": process.num_fds(), "watches": watches, "RSS": process.memory_info().rss}


def one_round(turn, node, task, daemon, log):
    jobs = [node.job(turn * JOBS_AT_ONCE + n, cpus="0-3") for n in range(JOBS_AT_ONCE)]
    steps = [job.step(n, pid=task) for job in jobs for n in range(STEPS_A_JOB)]
    log.await_count("step_started", turn * len(steps))
    log.await_ticks(1)  # which opens their files, and keeps them
    for route in ROUTES:
        exchange(daemon.socket, f"GET {route} HTTP/1.0\r\n\r\n".encode())
    daemon.reload(f"scaling: {{min: {1 + turn % 2}}}")
    for step in steps:
        step.finish()
    for step in steps if turn % 10 else ():  # in every tenth round, they end by lingering
        step.remove()
    log.await_count("step_ended", turn * len(steps))
    for job in jobs:
        job.remove()


def soak(directory, total):
    node = Node(directory / "root")
    task, rounds, marks = node.process(1001), total // (JOBS_AT_ONCE * STEPS_A_JOB), []
    daemon = Daemon(directory, node, "", 0.2)
    try:
        follow = [*COMMAND, "events", "--socket", daemon.wait_until_serving().socket]
        with (
            daemon.output.open("rb") as file,
            serving(follow, env=ENV, stdout=subprocess.DEVNULL) as follower,
        ):
            log = Log(file)
            for turn in range(1, rounds + 1):
                one_round(turn, node, task, daemon, log)
                if turn in (rounds // 5, rounds):
                    log.await_ticks(3)
                    marks.append(holdings(daemon.process.pid))
            assert follower.poll() is None, "the follower was cut off"
    finally:
        daemon.stop()
    (warm, last), events = marks, log.events
    print(f"{events['step_started']:,} starts, {events['step_ended']:,} ends")
    print(f"{events['config_reloaded']:,} reloads, {events.total():,} lines")
    for name in warm:
        print(f"{name}: {warm[name]:,} after a fifth, {last[name]:,} at the end")
    return not log.running and all(last[name] <= warm[name] * MOST_GROWTH for name in warm)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        sys.exit(not soak(Path(directory), int(sys.argv[1]) if sys.argv[1:] else 100_000))
