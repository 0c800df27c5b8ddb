"""Changes a copy of the bundled node as a kernel and Slurm would. The daemon only reads it."""

import math
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, cycle
from pathlib import Path
from typing import NamedTuple

from agent.node.cpus import parse_cpu_list
from agent.node.root import Root
from agent.schedulers.declared import files, outcomes
from agent.schedulers.reported import Outcome

MIB = 1024 * 1024
SCOPE = "sys/fs/cgroup/system.slice/slurmstepd.scope"
CPUS = 32
UPTIME_SECONDS = 86400
PAUSE_SECONDS = 5  # between a job's end and the next on its CPUs

_TICKS, _PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")


class Work(NamedTuple):
    """What a step's one process does."""

    program: str
    threads: int = 0  # those that work
    mebibytes: int = 1


class Submission(NamedTuple):
    name: str
    uid: int
    work: Work
    mebibytes: int
    seconds: int


# The bundled node's own jobs, which go on: each one's name, and the work of each step.
_LASTING = {
    "4711": ("train", {"0": Work("python3", 11, 62_000), "1": Work("loader", 3, 14_000)}),
    "4712": ("interactive", {"interactive": Work("jupyter-lab", 0, 880)}),
    "4715": ("convert", {"batch": Work("xz", 1, 400)}),
}
# The jobs that take turns on each set of the other CPUs.
_QUEUES = {
    "13-14,29-30": (
        Submission("prepare", 1001, Work("sort", 4, 1500), 2048, 20),
        Submission("fit", 1001, Work("R", 1, 900), 16384, 70),
    ),
    "15,31": (Submission("align", 1002, Work("bwa", 2, 5000), 6144, 40),),
}
_ACCOUNTS = {1001: "physics", 1002: "biology"}


def write(path: Path, text: object) -> None:
    """In place and never empty, since the daemon keeps a cgroup's files open."""
    path.parent.mkdir(parents=True, exist_ok=True)
    data = f"{text}\n".encode()
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "wb", buffering=0) as file:
        file.write(data.ljust(os.fstat(file.fileno()).st_size, b"\n"))
        file.truncate(len(data))


@dataclass
class Step:
    cgroup: Path
    pid: int
    uid: int
    work: Work
    cpu_seconds: float = 0.0
    mem_bytes: int = 0


@dataclass
class Job:
    id: str
    cgroup: Path
    steps: list[Step]
    started: float = field(default_factory=time.time)
    ends: float = math.inf


class MovingNode:
    def __init__(self, original: Path, root: Path) -> None:
        self.root = Path(shutil.copytree(original, root, symlinks=True))
        (root / "node-agent-snapshot.json").unlink()  # with which its time would stand still
        self._moved_at = time.time()
        self._booted = int(self._moved_at) - UPTIME_SECONDS
        self._busy_seconds = [0.0] * CPUS
        self._jobs = [self._adopt(job, *_LASTING[job]) for job in _LASTING]
        self._ids = count(4716)
        self._queues: dict[str, Iterator[Submission]] = {c: cycle(_QUEUES[c]) for c in _QUEUES}
        self._free_at = dict.fromkeys(_QUEUES, self._moved_at + PAUSE_SECONDS)
        self.move(self._moved_at)

    def move(self, now: float) -> None:
        seconds, self._moved_at = now - self._moved_at, now
        for job in list(self._jobs):
            if job.ends < now - 1:  # a moment after its last task, as with Slurm
                self._remove(job)
            elif job.ends < now:
                write(job.steps[0].cgroup / "cgroup.events", "populated 0\nfrozen 0")
            else:
                self._advance(job, seconds, now)
        for cpus in (cpus for cpus, free_at in self._free_at.items() if free_at <= now):
            self._start(next(self._queues[cpus]), cpus, now)
        self._write_node(now)

    def _adopt(self, job: str, name: str, works: dict[str, Work]) -> Job:
        steps, cgroup = [], self.root / SCOPE / f"job_{job}"
        for directory in sorted(cgroup.glob("step_*")):
            pid = int((directory / "user/task_0/cgroup.procs").read_text())
            uid = int((self.root / f"proc/{pid}/status").read_text().split()[-1])
            step = directory.name.removeprefix("step_")
            work = works.get(step, Work("sleep" if step == "extern" else "bash"))
            steps.append(Step(directory / "user", pid, uid, work))
        for events in cgroup.rglob("memory.events"):  # the jobs begin anew
            write(events, "oom 0\noom_kill 0")
        declared = files.parse_declaration(
            (self.root / files.DIRECTORY / f"{job}.json").read_text()
        )
        self._declare(job, name, max(step.uid for step in steps), declared.gpus or ())
        return Job(job, cgroup, steps)

    def _start(self, submission: Submission, cpus: str, now: float) -> None:
        """Its cgroup is made under another name, so that it appears whole."""
        number, staged = next(self._ids), self.root / "staged"
        step = Step(staged / "step_batch/user", number, submission.uid, submission.work)
        for cgroup in (staged, step.cgroup):
            write(cgroup / "cpuset.cpus", cpus)
            write(cgroup / "memory.max", submission.mebibytes * MIB)
            write(cgroup / "memory.events", "oom 0\noom_kill 0")
            write(cgroup / "cgroup.events", "populated 1\nfrozen 0")
        write(step.cgroup / "task_0/cgroup.procs", step.pid)
        job = Job(str(number), staged, [step], now, now + submission.seconds)
        self._advance(job, 0, now)
        self._declare(job.id, submission.name, submission.uid, ())
        job.cgroup = staged.rename(self.root / SCOPE / f"job_{number}")
        step.cgroup = job.cgroup / "step_batch/user"
        self._jobs.append(job)
        self._free_at[cpus] = job.ends + PAUSE_SECONDS

    def _remove(self, job: Job) -> None:
        self._jobs.remove(job)
        shutil.rmtree(job.cgroup.rename(self.root / "removed"))
        shutil.rmtree(self.root / f"proc/{job.steps[0].pid}")
        outcomes.tell(Root(str(self.root)), job.id, Outcome(state="COMPLETED", exit_code=0))
        files.withdraw(Root(str(self.root)), files.Subject(job.id, None))

    def _declare(self, job: str, name: str, uid: int, gpus: tuple[str, ...]) -> None:
        told = files.Declaration(
            uid=uid, gpus=gpus, name=name, account=_ACCOUNTS[uid], partition="gpu", nodes=1
        )
        files.declare(Root(str(self.root)), files.Subject(job, None), told)

    def _advance(self, job: Job, seconds: float, now: float) -> None:
        age = now - job.started
        for step in job.steps:
            cpus = sorted(parse_cpu_list((step.cgroup / "cpuset.cpus").read_text()))
            busy = seconds * (0.93 + 0.06 * math.sin(age / 4 + step.pid))
            for cpu in cpus[: step.work.threads]:
                self._busy_seconds[cpu] += busy
            step.cpu_seconds += busy * step.work.threads
            step.mem_bytes = int(step.work.mebibytes * min(1, 0.3 + age / 15)) * MIB or MIB
            _write_counters(step.cgroup, step.cpu_seconds, step.mem_bytes)
            self._write_process(step, job.started - self._booted)
        cpu_seconds = sum(step.cpu_seconds for step in job.steps)
        _write_counters(job.cgroup, cpu_seconds, sum(step.mem_bytes for step in job.steps))

    def _write_process(self, step: Step, started: float) -> None:
        directory, threads = self.root / f"proc/{step.pid}", max(1, step.work.threads)
        cpus = (step.cgroup / "cpuset.cpus").read_text().strip()
        status = (
            f"Name:\t{step.work.program}\nUid:{f'{chr(9)}{step.uid}' * 4}\n"
            f"VmHWM:\t{step.mem_bytes // 1024} kB\nRssFile:\t0 kB\nRssShmem:\t0 kB\n"
            f"Threads:\t{threads}\nCpus_allowed_list:\t{cpus}"
        )

        def stat(cpu_seconds: float) -> str:
            times = f"{round(cpu_seconds * _TICKS)} 0 0 0 20 0 {threads} 0 {int(started * _TICKS)}"
            sizes = f"{step.mem_bytes} {step.mem_bytes // _PAGE}"
            return f"{step.pid} ({step.work.program}) S 1{' 0' * 9} {times} {sizes}{' 0' * 28}"

        write(directory / "status", status)
        write(directory / "stat", stat(step.cpu_seconds))
        for thread in range(threads):
            task = directory / f"task/{step.pid + 100_000 * thread}"
            write(task / "status", status)
            write(task / "stat", stat(step.cpu_seconds / threads))
            write(task / "schedstat", f"{round(step.cpu_seconds / threads * 1e9)} 0 1")

    def _write_node(self, now: float) -> None:
        def line(name: str, busy: float, cpus: int) -> str:
            idle = cpus * (now - self._booted) - busy
            return f"{name} {round(busy * _TICKS)} 0 0 {round(idle * _TICKS)} 0 0 0 0 0 0"

        of_cpus = (line(f"cpu{cpu}", busy, 1) for cpu, busy in enumerate(self._busy_seconds))
        lines = [line("cpu ", sum(self._busy_seconds), CPUS), *of_cpus, f"btime {self._booted}"]
        write(self.root / "proc/stat", "\n".join(lines))
        total = int((self.root / "proc/meminfo").read_text().split()[1])
        used = sum(step.mem_bytes for job in self._jobs for step in job.steps) // 1024
        write(self.root / "proc/meminfo", f"MemTotal: {total} kB\nMemAvailable: {total - used} kB")


def _write_counters(cgroup: Path, cpu_seconds: float, mem_bytes: int) -> None:
    write(cgroup / "cpu.stat", f"usage_usec {round(cpu_seconds * 1e6)}")
    write(cgroup / "memory.current", mem_bytes)
    write(cgroup / "memory.peak", mem_bytes)
    write(cgroup / "memory.stat", f"anon {mem_bytes}\nfile 0\nshmem 0")
