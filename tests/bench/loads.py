"""The kinds of node that the daemon is measured on."""

import os
from typing import NamedTuple

from tests.support.nodes import Node, move_counter, write
from tests.support.tracking import declare

# As long as a real one, with the three that are needed where a 6.x kernel has them.
MEMORY_STAT = (
    "{1}{2} 4225433{0}\n{1}{3} 81920{0}\n"
    + "kernel_counter 503808\n" * 7
    + "{1}shmem 409{0}\n"
    + "another_counter 0\n" * 55
)


class Kind(NamedTuple):
    steps: int = 256
    names: tuple[str, ...] = ("0", "1")  # of each job's steps; only the numbered ones work
    cgroup: str = "v2"
    has_every_file: bool = True  # or the kernel has no pressure, peak or swap
    is_declared: bool = False
    uid: int = 1001


KINDS = {
    "idle": Kind(steps=0),
    "busy": Kind(),
    "typical": Kind(names=("0", "batch", "extern")),
    "cgroup v1": Kind(cgroup="v1"),
    "missing files": Kind(has_every_file=False),
    "declared jobs": Kind(is_declared=True),
    "root's jobs": Kind(uid=0),
    "large": Kind(steps=2560, names=("0", "batch", "extern")),
}


class Load:
    def __init__(self, path, kind):
        self.node = node = Node(path, mem_kb=2**30, cgroup=kind.cgroup).processors(2, 8, 2)
        self.steps, self._working, self._kind = [], [], kind
        task = node.process(kind.uid, pid=os.getpid())  # a live one, which a pidfd can be had for
        for number in range(kind.steps):
            name = kind.names[number % len(kind.names)]
            if name == kind.names[0]:
                cpus = f"{number % 28}-{number % 28 + 3}"
                job = node.job(1000 + number, uid=kind.uid, cpus=cpus, mem_mb=400)
                self._working.append(job)
                if kind.is_declared:
                    declare(node, job.id, uid=kind.uid, gpus=(), account="a", partition="p")
            self.steps.append(step := job.step(name, pid=task))
            self._working += [step] * name.isdigit()
        for cgroup in {*self.steps, *self._working}:
            self._move(cgroup, 0)
            cgroup.set(oom_kills=0, frozen=False)
            if kind.cgroup == "v2":
                cgroup.set(effective="0-3")
        node.oom_kills(0)
        move_node(node, 0)

    def work(self, turn):
        move_node(self.node, turn)
        for cgroup in self._working:
            self._move(cgroup, turn)

    def _move(self, cgroup, turn):
        is_v2 = self._kind.cgroup == "v2"
        move, move_file = (cgroup.move, move_counter) if turn else (cgroup.set, write)
        move(cpu_seconds=turn + 1.5, used=42_000_000 + turn)
        keys = ("", "anon", "file") if is_v2 else ("total_", "rss", "cache")
        move_file(cgroup.file("memory.stat"), MEMORY_STAT.format(turn, *keys))
        if self._kind.has_every_file:
            move(peak=2**28 + turn, **({"waited": (turn,) * 3, "swap": 0} if is_v2 else {}))


def move_node(node, turn):
    node.memory(2**30, 2**29 + turn, swapped_kb=0)
    node.write("proc/stat", f"cpu  {100 * turn} 0 100 {700 * turn} 100 0 0 0 0 0")
