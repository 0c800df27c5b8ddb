"""Processes and threads under a fake root, with their files as the kernel writes them."""

import os
import re
import shutil
import time

from tests.support.nodes import MIB, write

TICKS = os.sysconf("SC_CLK_TCK")
PAGE = os.sysconf("SC_PAGE_SIZE")
TELLS_EXIT_STATUS = [*map(int, re.findall(r"\d+", os.uname().release))] >= [6, 15]  # by a pidfd
UPTIME = 100_000  # of a node that `boot` has started


def boot(node, busy_seconds=(0,) * 16):
    """Also sets how long each CPU has been busy."""
    node.booted = getattr(node, "booted", int(time.time()) - UPTIME)
    lines = (f"cpu{n} {round(s * TICKS)} 0 0 9000 0 0 0 0" for n, s in enumerate(busy_seconds))
    node.write("proc/stat", "\n".join(["cpu  1 0 0 9 0 0 0 0", *lines, f"btime {node.booted}"]))
    return node


def stat_line(pid, name, *, state="S", parent=1, tty=0, cpu=0, threads=1, start=0, resident=0):
    times = f"{round(cpu * TICKS)} 0 7777 7777"  # then its children's, which must not count
    sizes = f"{round(start * TICKS)} 99999999 {resident // PAGE}"
    rest = f"{state} {parent} {pid} {pid} {tty} -1 4194304 9 0 0 0 {times} 20 0 {threads} 0 {sizes}"
    return f"{pid} ({name}) {rest} 18446744073709551615 94000000000000 94000000001000{' 0' * 25}"


class Process:
    """Its threads are numbered from its own id on. It began `age` seconds before `UPTIME`."""

    def __init__(self, node, pid, name="app", *, threads=1, age=0, cpus="0-3", mib=10, **more):
        self.node, self.pid, self.name, self.cpus, self.mib = node, pid, name, cpus, mib
        self.start, self.state, self.has_schedstat, self.more = UPTIME - age, "S", True, more
        self.cpu, self.waited = [0] * threads, [0] * threads
        self.save()

    def work(self, *cpu_seconds, wait=0, **changes):
        """Each of its first threads works so much longer, and waits for a CPU for `wait`."""
        for index, seconds in enumerate(cpu_seconds):
            self.cpu[index] += seconds
            self.waited[index] += wait
        vars(self).update(changes)
        return self.save()

    def save(self):
        directory = self.node.path / f"proc/{self.pid}"
        common = {"threads": len(self.cpu), "start": self.start, "resident": self.mib * MIB}
        common |= {"state": self.state} | self.more
        for index, (cpu, waited) in enumerate(zip(self.cpu, self.waited, strict=True)):
            thread, name = self.pid + index, f"SECRET-{index}" if index else self.name
            write(directory / f"task/{thread}/stat", stat_line(thread, name, cpu=cpu, **common))
            write(directory / f"task/{thread}/status", self._status(index))
            if self.has_schedstat:
                counts = f"{round(cpu * 1e9)} {round(waited * 1e9)} 9"
                write(directory / f"task/{thread}/schedstat", counts)
        write(directory / "status", self._status(0))
        write(directory / "stat", stat_line(self.pid, self.name, cpu=sum(self.cpu), **common))
        return self

    def exit(self):
        shutil.rmtree(self.node.path / f"proc/{self.pid}")

    def _status(self, index):
        cpus = self.cpus if isinstance(self.cpus, str) else self.cpus[index]
        return (
            f"Name:\tapp\nUid:\t1001\t1001\t1001\t1001\nVmHWM:\t{self.mib * 1024:8} kB\n"
            f"RssFile:\t    2048 kB\nRssShmem:\t       0 kB\nThreads:\t{len(self.cpu)}\n"
            f"Cpus_allowed:\tf\nCpus_allowed_list:\t{cpus}"
        )


def pids(*processes):
    """For a cgroup's `pid`."""
    return "\n".join(str(each.pid) for each in processes)
