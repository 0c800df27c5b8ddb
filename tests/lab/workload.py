"""A dozen kinds of job on two slurmds. They take turns: the emulated CPUs share few cores."""

import shutil
import time
from pathlib import Path

from guest import MIB, get, lines, main_pid, sh, submit, until

NODES = ("n1", "n2")
PARTITIONS = ("PartitionName=main Nodes=ALL Default=YES", "PartitionName=short Nodes=ALL")

_FLAGS = Path("/var/tmp/workload")  # on a disk: a copy in tmpfs would be needed memory
_WORK = f"python3 -IS {_FLAGS}/work.py"
_HALF = "srun --exact -n1 -c2 --mem=200"

# Each kind's options and script. `touch` and `wait` name flags, by which a job and its driver meet.
KINDS = {
    "time limit": ("-t1", f"srun {_WORK} burn=2 wait=never"),
    "suspension": ("", f"srun {_WORK} burn=2 touch=suspend wait=resumed burn=1"),
    "parallel steps": (
        "-n2 --mem=400",
        f"for mib in 80 120; do {_HALF} {_WORK} hold=$mib burn=4 wait=summed & done; wait",
    ),
    "sequential steps": ("", f"for i in 1 2 3 4 5; do srun {_WORK} burn=0.5; done"),
    "requeue": ("--requeue", f"{_WORK} burn=1 touch=requeue wait=requeued"),
    "cancel": ("", f"{_WORK} burn=2 touch=cancel wait=never; true"),
    "two nodes": ("-N2 -n2", f"srun {_WORK} burn=2"),
    "array": ("--array=1-2%1", f"{_WORK} burn=$SLURM_ARRAY_TASK_ID"),
    "failure": ("", f"{_WORK} burn=1; exit 3"),
    "OOM kill": ("--mem=60", f"exec {_WORK} burn=1 hold=200"),
    "file copy": ("--mem=60", "cp --sparse=never big copy"),
    "agent restarted": ("", f"srun {_WORK} hold=50 burn=2 touch=restart wait=restarted burn=1"),
    "OOM kill, agent down": ("--mem=60", f"exec {_WORK} burn=1 touch=stop wait=stopped hold=200"),
}
_BOBS = ("cancel", "array", "failure", "file copy")


class Workload:
    """`jobs` has each kind's id. The rest is what could be seen only while the jobs ran."""

    def __init__(self):
        self.jobs = {}
        self.cpus_allocated = []  # of the node: before the suspension, and during it
        self.suspension = None  # the least and the most that it can have lasted, in seconds

    def run(self):
        shutil.rmtree(_FLAGS, ignore_errors=True)
        sh(f"install -d -m 777 {_FLAGS} && cp {Path(__file__).with_name('work.py')} {_FLAGS}")
        sh(f"truncate -s 100M {_FLAGS}/big")
        self._run("agent restarted", self._restart)
        self._run("suspension", self._suspend)
        self._submit("time limit")  # it waits for its limit beside the others
        self._run("requeue", self._requeue)
        self._run("cancel", self._cancel)
        self._run("parallel steps", self._await_sum)
        for kind in KINDS:
            if kind not in self.jobs:
                self._run(kind)
        until(lambda: not sh("squeue -ah"), "the time limit")
        until(lambda: not get("jobs")["jobs"], "the agent to see that")

    def _submit(self, kind):
        options, script = KINDS[kind]
        user, account, partition = (
            ("bob", "biology", "short") if kind in _BOBS else ("alice", "physics", "main")
        )
        common = f"-D {_FLAGS} -A {account} -p {partition} -c2 --mem=200"
        self.jobs[kind] = submit(user, f"{common} {options}", script)
        return self.jobs[kind]

    def _run(self, kind, drive=None):
        job = self._submit(kind)
        if drive:
            drive(job)
        until(lambda: not sh(f"squeue -h -j {job}"), f"the end of the {kind} job")

    def _restart(self, survivor):
        """One job lives through a stop and a `kill -9`, and another dies during the stop."""
        _await("restart")
        victim = self._submit("OOM kill, agent down")
        _await("stop")
        until(lambda: (self._sample(victim).get("cpu_seconds") or 0) >= 1, "a reading of the job")
        sh("systemctl stop node-agent")
        try:
            _raise("stopped")
            until(lambda: victim not in sh("squeue -ah -o %A").split(), "the OOM kill")
        finally:
            sh("systemctl start node-agent")
        until(lambda: lines("job_ended", job=victim), "the end that the agent missed")
        killed = main_pid()
        sh(f"kill -9 {killed}")
        until(lambda: len(lines("job_started", job=survivor)) == 3, "a third agent")
        _raise("restarted")

    def _suspend(self, job):
        _await("suspend")
        self._note_cpus_allocated()
        asked = time.time()
        sh(f"scontrol suspend {job}")
        until(lambda: self._sample(job).get("suspended"), "the suspension")
        seen = time.time()
        self._note_cpus_allocated()
        held = time.time() - seen
        sh(f"scontrol resume {job}")
        until(lambda: self._sample(job).get("suspended") is False, "the job to go on")
        self.suspension = held, time.time() - asked
        _raise("resumed")

    def _note_cpus_allocated(self):
        before = len(lines("node_sample"))
        (node, *_) = until(lambda: lines("node_sample")[before + 1 :], "a whole tick")
        self.cpus_allocated.append(node["cpus_allocated"])

    def _cancel(self, job):
        _await("cancel")
        sh(f"scancel {job}", "bob")

    def _requeue(self, job):
        _await("requeue")
        sh(f"scontrol requeue {job}")
        until(lambda: sh(f"squeue -h -j {job} -o %T") == "PENDING", "the requeue")
        _raise("requeued")
        sh(f"scontrol update job={job} StartTime=now")

    def _await_sum(self, job):
        """Needed memory is only sampled, so the steps hold theirs until it has been."""
        until(lambda: (self._sample(job).get("mem_anon_bytes") or 0) >= 200 * MIB, "both steps")
        _raise("summed")

    def _sample(self, job):
        return next(iter(get(f"jobs?job={job}")["jobs"]), {})


def _await(flag):
    until((_FLAGS / flag).exists, f"the flag {flag}")


def _raise(flag):
    (_FLAGS / flag).touch()
