"""usage: python -m tests.soak [JOBS]   With every collector, a hub, restarts and clients.

The restarts come in the first fifth. One process then takes the rest, so that a leak can show.
"""

import json
import math
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.support import descriptors, meters, nvml
from tests.support.gpus import exit_process, gpu_job, nvidia_node, process_in
from tests.support.hubs import hub_for
from tests.support.nodes import GIB, MIB, Node, write
from tests.support.procfs import Process, boot
from tests.support.running import COMMAND, ENV, Daemon, exchange, serving, until
from tests.support.tracking import withdraw

JOBS_AT_ONCE, GPUS = 250, 4
ROUNDS_A_RESTART = 4
HISTORY_MIB = 32
ROUTES = ("/v1/jobs", "/v1/ended", "/v1/history", "/v1/gpus", "/v1/status", "/metrics", "/nowhere")
FAULTS = ("internal_error", "lines_dropped", "source_failed", "config_rejected")
COLLECTED = ("gpu_mem_peak_bytes", "programs", "energy_joules", "io_read_bytes", "node_io")
MAX_GROWTH = 1.05


class Log:
    """The lines of every run so far: counted, and checked for one end to each start."""

    def __init__(self):
        self.events = Counter()  # a start or an end that a later run repeats counts once
        self.running = set()
        self.ended = set()
        self.ended_jobs = []
        self.joules = 0
        self._file = None
        self._seq = 0
        self._repeats_left = 0

    def follow(self, file):
        self._file, self._seq = file, 0
        self._repeats_left = 2 * JOBS_AT_ONCE  # one round's ends, and none after the first tick

    def await_count(self, event, count):
        until(lambda: self.read() or self.events[event] >= count, f"{count} of {event}")

    def await_more(self, event, count=1):
        self.read()
        self.await_count(event, self.events[event] + count)

    def read(self):
        whole, _, rest = self._file.read().rpartition(b"\n")
        self._file.seek(-len(rest), 1)
        for line in map(json.loads, whole.splitlines()):
            self._seq += 1
            assert line["seq"] == self._seq, line
            assert line["event"] not in FAULTS, line
            if line["event"] == "node_sample":
                self._repeats_left = 0
            self.events[line["event"]] += self._is_new(line)

    def _is_new(self, line):
        event, key = line["event"], line.get("step_key") or line.get("job_key")
        if key and event.endswith("_started"):
            assert key not in self.ended, line
            assert line["already_running"] == (key in self.running), line
            self.running.add(key)
            return not line["already_running"]
        if key and event.endswith("_ended"):
            if key in self.ended:  # a run begins with the ends that the last may not have written
                assert self._repeats_left, line
                self._repeats_left -= 1
                return False
            self.running.remove(key)
            self.ended.add(key)
        if event == "job_ended":
            self.ended_jobs.append(key)
            self.joules += line["energy_joules"] or 0
            self.events.update(f"with {field}" for field in COLLECTED if line[field])
        return True


class Soak:
    def __init__(self, directory, hub):
        self.directory, self.hub, self.log = directory, hub, Log()
        self.node = boot(Node(directory / "root").processors(2, 4, 2))
        self.largest_history = 0
        self._scenario = nvidia_node(self.node, GPUS)
        self._task = Process(self.node, 900).work(5).pid
        self._config = (
            f"history: {{file: {directory}/history.db, max_size: {HISTORY_MIB}M}}\n"
            f"gpus: {{nvml_library: {nvml.build(directory)}, interval: 0.2}}\n"
            "topology: {source: sysfs}\noutput: {step_samples_every: 20}\n"
        )
        self._run = ExitStack()

    def start(self):
        env = self._scenario.env
        self.daemon = Daemon(self.directory, self.node, self._config, 0.5, env=env)
        self._run.callback(self.daemon.stop)
        follow = [*COMMAND, "events", "--socket", self.daemon.wait_until_serving().socket]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.follower = self._run.enter_context(serving(follow, env=ENV, **quiet))
        self.log.follow(self._run.enter_context(self.daemon.output.open("rb")))

    def stop(self):
        self._run.close()

    def restart(self, *, kill):
        self.daemon.process.kill() if kill else self.daemon.process.terminate()
        self.daemon.process.wait()
        self.log.read()
        self.stop()
        self.start()
        self.log.events["restarts"] += 1

    def round(self, turn, *, restarts):
        node, log = self.node, self.log
        ids = range(turn * JOBS_AT_ONCE, (turn + 1) * JOBS_AT_ONCE)
        gpus = {job: [gpu] for gpu, job in enumerate(ids[:GPUS])}
        jobs = [gpu_job(node, job, gpus.get(job)) for job in ids]
        for job in jobs:
            write(
                job.set(cpus="0", cpu_seconds=1, used=MIB).file("io.stat"), "8:0 rbytes=1 wbytes=2"
            )
        steps = [job.step("batch", pid=self._task) for job in jobs]
        pids = [process_in(step) for step in steps[:GPUS]]
        working = (nvml.working(gpu, {pid: (80, GIB)}) for gpu, pid in enumerate(pids))
        self._scenario.set(*(line for lines in working for line in lines))
        log.await_count("step_started", turn * JOBS_AT_ONCE)
        if restarts:
            self.restart(kill=turn // ROUNDS_A_RESTART % 2)
        until(lambda: self.daemon.get(f"jobs?job={ids[0]}")["jobs"][0]["gpu_mem_used_bytes"])
        log.await_more("node_sample", 2)  # the second keeps their files open
        for route in (*ROUTES, f"/v1/runs?job={ids[0]},{ids[0] - 1}"):
            exchange(self.daemon.socket, f"GET {route} HTTP/1.0\r\n\r\n".encode())
        self.daemon.reload(f"{self._config}scaling: {{min: {1 + turn % 2}}}")
        self._scenario.set()
        for pid in pids:
            exit_process(node, pid)
        for job, step in zip(jobs, steps, strict=True):
            step.finish()
            job.remove()
        for job in gpus:
            withdraw(node, job)
        log.await_count("job_ended", turn * JOBS_AT_ONCE)
        size = sum(file.stat().st_size for file in self.directory.glob("history.db*"))
        self.largest_history = max(self.largest_history, size)

    def check_history(self):
        """It has the latest jobs, each once and in order. Returns how many."""
        page = self.daemon.get("history")
        stored = [job["job_key"] for job in page["jobs"]]
        while page["next"]:
            page = self.daemon.get(f"history?after={page['next']}")
            stored += (job["job_key"] for job in page["jobs"])
        assert stored == self.log.ended_jobs[-len(stored) :]
        return len(stored)

    def check_hub(self):
        """It has every job once, with the energy of its line."""
        until(lambda: not self.daemon.get("status")["daemon"]["upload"]["unsent"], "the upload")
        assert sorted(job["job_key"] for job in self.hub.ends()) == sorted(self.log.ended_jobs)

        def sums():
            groups = self.hub.get("usage?ended=yes")["groups"]
            return [sum(group[field] or 0 for group in groups) for field in ("runs", "energy_kwh")]

        until(lambda: sums()[0] == len(self.log.ended_jobs), "the hub's sums", timeout=300)
        assert math.isclose(sums()[1], self.log.joules / 3.6e6, abs_tol=1e-5)
        assert "Traceback" not in self.hub.errors.read_text()

    def holdings(self):
        process = psutil.Process(self.daemon.process.pid)
        until(lambda: not process.children(), "the GPUs' reader to leave")
        self.log.await_more("node_sample", 3)
        watches = len(descriptors.watches(process.pid))
        rss = process.memory_info().rss
        own = {"descriptors": process.num_fds(), "watches": watches, "RSS": rss}
        return own | {"the hub's RSS": psutil.Process(self.hub.process.pid).memory_info().rss}


def is_sound(directory, total):
    rounds, marks = total // JOBS_AT_ONCE, []
    with ExitStack() as undo:
        soak = Soak(directory, undo.enter_context(hub_for(directory)))
        undo.enter_context(meters.moving(soak.node))
        undo.callback(soak.stop)
        soak.start()
        for turn in range(1, rounds + 1):
            soak.round(turn, restarts=turn <= rounds // 5 and turn % ROUNDS_A_RESTART == 0)
            if turn % (rounds // 5) == 0:
                stored = soak.check_history()
                marks.append(soak.holdings())
                print(f"{turn * JOBS_AT_ONCE:,} jobs, {stored:,} stored: {marks[-1]}", flush=True)
        assert soak.follower.poll() is None, "the follower was cut off"
        soak.check_hub()
        assert all(soak.log.events[f"with {field}"] for field in COLLECTED), soak.log.events
    print(*(f"{event}: {count:,}" for event, count in sorted(soak.log.events.items())), sep="\n")
    print(f"the history at its largest: {soak.largest_history / MIB:.1f} of {HISTORY_MIB} MiB")
    warm, last = marks[1], marks[-1]
    is_flat = all(last[name] <= warm[name] * MAX_GROWTH for name in warm)
    return is_flat and not soak.log.running and soak.largest_history <= HISTORY_MIB * MIB


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        sys.exit(not is_sound(Path(directory), int(sys.argv[1]) if sys.argv[1:] else 100_000))
