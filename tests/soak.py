"""usage: python -m tests.soak [STEPS]   Steps through one daemon, with clients and reloads."""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import psutil

from tests.support.nodes import Node
from tests.support.running import Daemon, exchange, until

JOBS_AT_ONCE, STEPS_A_JOB = 25, 4
MOST_GROWTH = 1.05


def holdings(pid):
    watches = sum(
        info.read_text().count("inotify wd:") for info in Path(f"/proc/{pid}/fdinfo").iterdir()
    )
    process = psutil.Process(pid)
    return {"descriptors": process.num_fds(), "watches": watches, "RSS": process.memory_info().rss}


def soak(directory, total):
    node = Node(directory / "root")
    pid = node.process(1001)
    daemon = Daemon(directory, node, "", 0.5)
    events, marks = Counter(), []

    def await_count(event, count):
        def is_reached():
            whole, _, rest = output.read().rpartition(b"\n")
            output.seek(-len(rest), 1)
            events.update(json.loads(line)["event"] for line in whole.splitlines())
            return events[event] >= count

        until(is_reached, f"{count} of {event}")

    def quiet_holdings():
        await_count("node_sample", events["node_sample"] + 3)
        return holdings(daemon.process.pid)

    try:
        daemon.wait_until_serving()
        rounds = total // (JOBS_AT_ONCE * STEPS_A_JOB)
        with daemon.output.open("rb") as output:
            for turn in range(1, rounds + 1):
                jobs = [node.job(turn * JOBS_AT_ONCE + n, cpus="0-3") for n in range(JOBS_AT_ONCE)]
                steps = [job.step(n, pid=pid) for job in jobs for n in range(STEPS_A_JOB)]
                await_count("step_started", turn * len(steps))
                for route in ("/v1/steps", "/v1/status", "/v1/node", "/metrics", "/nowhere"):
                    exchange(daemon.socket, f"GET {route} HTTP/1.0\r\n\r\n".encode())
                daemon.reload(f"scaling: {{min: {1 + turn % 2}}}")
                for step in steps:
                    step.finish()
                await_count("step_ended", turn * len(steps))
                for job in jobs:
                    job.remove()
                if turn in (rounds // 5, rounds):
                    marks.append(quiet_holdings())
    finally:
        daemon.stop()
    warm, last = marks
    print(f"{events['step_started']:,} starts, {events['step_ended']:,} ends")
    for name in warm:
        print(f"{name}: {warm[name]:,} after a fifth, {last[name]:,} at the end")
    is_flat = all(last[name] <= warm[name] * MOST_GROWTH for name in warm)
    return is_flat and events["step_started"] == events["step_ended"] == rounds * len(steps)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        sys.exit(not soak(Path(directory), int(sys.argv[1]) if sys.argv[1:] else 100_000))
