"""usage: python -m tests.kills [KILLS [SEED]]   `kill -9` at random moments, while jobs churn."""

import random
import sqlite3
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import closing, nullcontext
from itertools import count
from pathlib import Path

from tests.support import meters
from tests.support.gpus import AmdGpu
from tests.support.hubs import hub_for
from tests.support.nodes import MIB, Node
from tests.support.procfs import Process, boot
from tests.support.running import Daemon, pick, until

JOBS_AT_ONCE = 8
ON_THE_HUB = ("job_key", "start_time", "end_time", "cpu_seconds", "energy_joules", "node_io")


def churn(node, chance, stop):
    """Starts and ends jobs and steps until it is stopped, and then ends them all."""
    jobs, ids, task = {}, count(1), Process(node, 900).work(5).pid
    while not stop.wait(chance.uniform(0, 0.03)):
        if len(jobs) < JOBS_AT_ONCE:
            job = node.job(next(ids), cpus="0-3").set(cpu_seconds=1, used=MIB)
            jobs[job] = [job.step("batch", pid=task)]
        elif steps := jobs[job := chance.choice(list(jobs))]:
            if chance.random() < 0.3:
                steps.append(job.step(next(ids), pid=task))
            else:
                steps.pop().finish(cpu_seconds=2).remove()
        else:
            del jobs[job]
            job.remove()
    for job in jobs:
        job.remove()


def lines_under_fire(directory, node, kills, seed):
    """All the lines of all the runs, and the jobs in the history at the end."""
    chance, stop = random.Random(seed), threading.Event()
    config, lines = f"history: {{file: {directory}/history.db}}", []
    churner = threading.Thread(target=churn, args=[node, random.Random(seed + 1), stop])
    churner.start()
    try:
        for _ in range(kills):
            daemon = Daemon(directory, node, config, 0.05)
            try:
                # Half the kills come soon after the first line, while the agent is catching up.
                until(daemon.output.read_bytes, "its first line")
                time.sleep(chance.uniform(0, chance.choice([0.05, 1])))
            finally:
                daemon.process.kill()
                daemon.process.wait()
            lines += daemon.lines()
    finally:
        stop.set()
        churner.join()
    daemon = Daemon(directory, node, config, 0.05)
    try:
        daemon.wait_until_serving().ticks(3)
        until(
            lambda: not (daemon.get("status")["daemon"]["upload"] or {}).get("unsent"), "the upload"
        )
        page = daemon.get("history")
        history = page["jobs"]
        while page["next"]:
            page = daemon.get(f"history?after={page['next']}")
            history += page["jobs"]
    finally:
        daemon.stop()
    return lines + daemon.lines(), history


def check(kills, seed=0):
    """On tmpfs, since the log does not wait for a disk that stalls for seconds."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        node = boot(Node((directory := Path(name)) / "root"))
        AmdGpu(node, 0)
        can_have_hub = sys.version_info >= (3, 11)
        with (
            meters.moving(node, 0.03),
            hub_for(directory) if can_have_hub else nullcontext() as hub,
        ):
            return check_in(directory, node, hub, kills, seed)


def check_in(directory, node, hub, kills, seed):
    """Raises `AssertionError` for a broken promise. Returns what happened, in words."""
    lines, history = lines_under_fire(directory, node, kills, seed)
    starts, ends = defaultdict(list), defaultdict(list)
    for line in lines:
        assert line["event"] != "internal_error", line
        assert line.get("source") != "history", line
        if "job_key" in line and line["event"].endswith(("_started", "_ended")):
            kind = ends if line["event"].endswith("_ended") else starts
            kind[line.get("step_key", line["job_key"])].append(line)
    unended = [starts[key] for key in starts.keys() - ends.keys()]
    assert not unended, f"a start has no end: {unended}"
    for key, own in starts.items():
        known = {line["start_time"] for line in own + ends[key][:1]}
        assert len(known) == 1, f"its start has changed: {own + ends[key]}"

    logged = {key: own[0] for key, own in ends.items() if own[0]["event"] == "job_ended"}
    assert sorted(job["job_key"] for job in history) == sorted(logged)
    assert all(job.items() <= logged[job["job_key"]].items() for job in history)
    assert len({job["job"] for job in history}) == len(history), "a job has two keys"
    if hub:
        kept, sent = (
            sorted(pick(job, *ON_THE_HUB) for job in own) for own in (history, hub.ends())
        )
        assert kept == sent
    with closing(sqlite3.connect(directory / "history.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert db.execute("SELECT key FROM running").fetchall() == []
    return (
        f"{kills} kills: {len(logged):,} jobs and {len(ends) - len(logged):,} steps ended, "
        f"{sum(own[0]['end_time'] is None for own in ends.values()):,} of them unseen; "
        f"{sum(len(own) > 1 for own in ends.values()):,} ends were logged again, and "
        f"{sum(bool(job['energy_joules']) for job in history):,} jobs have energy"
    )


if __name__ == "__main__":
    print(check(*map(int, sys.argv[1:] or ["200"])))
