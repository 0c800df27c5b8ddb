"""Builds a node's filesystem root, and changes it as a kernel and a scheduler would."""

import os
import shutil
from itertools import count
from pathlib import Path

from agent.node.cpus import format_cpu_list

MIB = 1024 * 1024
GIB = 1024 * MIB
V1_UNLIMITED = 9223372036854771712
V1_CONTROLLERS = ("freezer", "cpu,cpuacct", "cpuset", "memory")
SCOPE = "system.slice/slurmstepd.scope"
USERS = {0: "root", 1001: "alice", 1002: "bob"}


def write(path, text):
    """In place and never empty in between, as the kernel's files are."""
    path.parent.mkdir(parents=True, exist_ok=True)
    data = f"{text}\n".encode()
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "wb", buffering=0) as file:
        file.write(data.ljust(os.fstat(file.fileno()).st_size, b"\n"))
        file.truncate(len(data))


def move_counter(path, text):
    """As `write`, but whoever watches the file's directory is not told: the kernel tells no one."""
    link = next(each for each in path.parents if each.name == "sys").parent / "unwatched/counter"
    link.parent.mkdir(exist_ok=True)
    link.hardlink_to(path)
    write(link, text)
    link.unlink()


class Node:
    def __init__(self, path, *, cpus=16, mem_kb=64 * 1024 * 1024, cgroup="v2", host="n1"):
        self.path = Path(path)
        self.cgroup = cgroup
        self.mount = self.path / "sys/fs/cgroup"
        self._pids = count(4000)
        self.online(f"0-{cpus - 1}")
        self.memory(mem_kb)
        self.write("proc/sys/kernel/hostname", host)
        self.write("etc/passwd", "\n".join(f"{USERS[uid]}:x:{uid}:{uid}:::" for uid in USERS))
        if cgroup == "v2":
            self.write("sys/fs/cgroup/cgroup.controllers", "cpuset cpu io memory pids")
        elif cgroup:
            for name in (*V1_CONTROLLERS, *(["unified"] if cgroup == "hybrid" else [])):
                self.write(f"sys/fs/cgroup/{name}/cgroup.procs", 1)

    def __fspath__(self):
        return str(self.path)

    def write(self, path, text):
        write(self.path / path, text)

    def online(self, cpu_list):
        self.write("sys/devices/system/cpu/online", cpu_list)

    def memory(self, total_kb, available_kb=None, swapped_kb=None):
        lines = {"MemTotal": total_kb, "MemAvailable": total_kb // 2}
        if available_kb is not None:
            lines["MemAvailable"] = available_kb
        if swapped_kb is not None:
            lines |= {"SwapTotal": total_kb, "SwapFree": total_kb - swapped_kb}
        self.write("proc/meminfo", "\n".join(f"{key}: {kb:>14} kB" for key, kb in lines.items()))

    def oom_kills(self, count):
        self.write("proc/vmstat", f"pgfault 4096\noom_kill {count}\nnuma_pte_updates 0")

    def processors(self, sockets, cores, threads):
        """Numbered as on x86: every core's first thread, then every core's second."""
        total = sockets * cores
        self.online(f"0-{total * threads - 1}")
        for socket in range(sockets):
            own = range(socket * cores, (socket + 1) * cores)
            package = [core + thread * total for core in own for thread in range(threads)]
            mask = f"{sum(1 << cpu for cpu in package):08x}"
            self.write(f"sys/devices/system/node/node{socket}/cpumap", mask)
            for cpu in package:
                directory = f"sys/devices/system/cpu/cpu{cpu}/topology"
                siblings = range(cpu % total, total * threads, total)
                self.write(f"{directory}/package_cpus_list", format_cpu_list(package))
                self.write(f"{directory}/core_cpus_list", format_cpu_list(siblings))
        return self

    def pci(self, address, pci_id="10de:2330", class_id="0302", numa_node=0, driver="nvidia"):
        directory = f"sys/bus/pci/devices/{address}"
        vendor, device = pci_id.split(":")
        self.write(f"{directory}/class", f"0x{class_id}00")
        self.write(f"{directory}/vendor", f"0x{vendor}")
        self.write(f"{directory}/device", f"0x{device}")
        self.write(f"{directory}/numa_node", numa_node)
        if driver:
            (self.path / directory / "driver").symlink_to(f"../../drivers/{driver}")
            self.write(f"sys/bus/pci/drivers/{driver}/new_id", "")
        return self.path / directory

    def gpus(self, count):
        return [self.pci(f"0000:0{slot}:00.0") for slot in range(count)]

    def process(self, uid, name="app", title=None, pid=None, started=None):
        pid = pid or next(self._pids)
        self.write(f"proc/{pid}/status", f"Name:\t{name}\nUid:" + f"\t{uid}" * 4)
        if started is not None:  # in seconds since the boot
            ticks = round(started * os.sysconf("SC_CLK_TCK"))
            self.write(f"proc/{pid}/stat", f"{pid} ({name}) S{' 0' * 18} {ticks} 4096 12")
        if title:
            (self.path / f"proc/{pid}/cmdline").write_bytes(title.encode() + b"\0  \0")
        return pid

    def job(self, job, *, uid=1001, scope=None, directory=None, **limits):
        return SlurmJob(self, job, uid, scope, directory, limits)

    def cgroup_at(self, path, **figures):
        """A cgroup with tasks and figures, at any path."""
        cgroup = Cgroup(self, path)
        cgroup.stage().set(**(Cgroup.RUNNING | figures)).publish()
        return cgroup


class Cgroup:
    LIMITS = {"cpus": "", "mem_mb": None}  # noqa: RUF012
    RUNNING = LIMITS | {"cpu_seconds": 1, "used": 100 * MIB, "oom_kills": 0, "populated": True}

    def __init__(self, node, path, workload=""):
        self.node, self.path, self._workload = node, path, workload
        self._mounts = {name: node.mount / name for name in V1_CONTROLLERS}
        if node.cgroup == "v2":
            self._mounts = dict.fromkeys(V1_CONTROLLERS, node.mount)
        self._place = path

    def file(self, name, controller="memory"):
        return self._mounts[controller] / (self._place + self._workload) / name

    def stage(self):
        """Build under a name that is no job's, until `publish`."""
        self._place = "staging"
        return self

    def publish(self):
        for mount in dict.fromkeys(self._mounts.values()):
            if (mount / self._place).exists():
                (mount / self.path).parent.mkdir(parents=True, exist_ok=True)
                (mount / self._place).rename(mount / self.path)
        self._place = self.path
        return self

    def set(self, **figures):
        """Write these figures; whether it is `populated` comes last, as in the kernel."""
        for name in sorted(figures, key=lambda name: name == "populated"):
            for path, text in self._files(name, figures[name]):
                write(path, text)
        return self

    def move(self, **counters):
        """Change counters that it already has, with no event for a watcher."""
        for name, value in counters.items():
            for path, text in self._files(name, value):
                move_counter(path, text)
        return self

    def remove(self):
        for mount in dict.fromkeys(self._mounts.values()):
            if (mount / self.path).exists():
                (mount / self.path).rename(mount / "removed")
                shutil.rmtree(mount / "removed")

    def finish(self, **figures):
        """The last task leaves."""
        return self.set(populated=False, **figures)

    def _files(self, name, value):
        files = self._v2_files if self.node.cgroup == "v2" else self._v1_files
        return [(self.file(file, of), text) for (of, file), text in files(name, value).items()]

    @staticmethod
    def _v2_files(name, value):
        match name:
            case "cpus":
                files = {"cpuset.cpus": value}
            case "weight":
                files = {"cpu.weight": value}
            case "quota":
                files = {"cpu.max": f"{value or 'max'} 100000"}
            case "effective":
                files = {"cpuset.cpus.effective": value}
            case "mem_mb":
                files = dict.fromkeys(
                    ("memory.max", "memory.high"), value * MIB if value else "max"
                )
            case "cpu_seconds":
                files = {"cpu.stat": f"usage_usec {round(value * 1e6)}"}
            case "used":
                files = {"memory.current": value}
            case "peak":
                files = {"memory.peak": value}
            case "kinds":
                anon, shared, cache = value
                files = {"memory.stat": f"anon {anon}\nfile {shared + cache}\nshmem {shared}"}
            case "pressure":
                line = "some avg10={:.2f} avg60=0.00 avg300=0.00 total=1"
                files = {
                    "cpu.pressure": line.format(value[0]),
                    "memory.pressure": line.format(value[1]),
                }
            case "waited":
                line = "some avg10=0.00 avg60=0.00 avg300=0.00 total={}"
                names = ("cpu.pressure", "memory.pressure", "io.pressure")
                files = {name: line.format(s * 10**6) for name, s in zip(names, value, strict=True)}
            case "swap":
                files = {"memory.swap.current": value}
            case "frozen":
                files = {"cgroup.events": f"populated 1\nfrozen {int(value)}"}
            case "oom_kills":
                files = {"memory.events": f"oom {value}\noom_kill {value}"}
            case "populated":
                files = {"cgroup.events": f"populated {int(value)}\nfrozen 0"}
            case "pid":
                files = {"task_0/cgroup.procs": value}
        return {("memory", file): text for file, text in files.items()}

    @staticmethod
    def _v1_files(name, value):
        match name:
            case "cpus":
                return {("cpuset", "cpuset.cpus"): value} if value else {}
            case "weight":
                return {("cpu,cpuacct", "cpu.shares"): value}
            case "quota":
                files = {"cpu.cfs_quota_us": value or -1, "cpu.cfs_period_us": 100_000}
                return {("cpu,cpuacct", file): text for file, text in files.items()}
            case "mem_mb":
                files = ("memory.limit_in_bytes", "memory.soft_limit_in_bytes")
                return {("memory", file): value * MIB if value else V1_UNLIMITED for file in files}
            case "cpu_seconds":
                return {("cpu,cpuacct", "cpuacct.usage"): round(value * 1e9)}
            case "used":
                return {("memory", "memory.usage_in_bytes"): value}
            case "peak":
                return {("memory", "memory.max_usage_in_bytes"): value}
            case "kinds":
                anon, shared, cache = value
                text = f"total_cache {shared + cache}\ntotal_rss {anon}\ntotal_shmem {shared}"
                return {("memory", "memory.stat"): text}
            case "oom_kills":
                return {("memory", "memory.oom_control"): f"oom_kill_disable 0\noom_kill {value}"}
            case "frozen":
                return {("freezer", "freezer.state"): "FROZEN" if value else "THAWED"}
            case "pid":
                return {("freezer", "cgroup.procs"): value}
            case "populated":
                return {}
        raise KeyError(name)


class SlurmJob(Cgroup):
    def __init__(self, node, job, uid, scope, directory, limits):
        parent = (scope or SCOPE) if node.cgroup == "v2" else f"{scope or 'slurm'}/uid_{uid}"
        super().__init__(node, f"{parent}/{directory or f'job_{job}'}")
        self.id, self.uid, self._is_sluid = job, uid, directory is not None
        self._limits = self.LIMITS | limits
        self.stage().set(**self._limits).publish()

    def step(self, step, **figures):
        """A running step. It has its job's limits unless it is given its own."""
        node = self.node
        cgroup = Cgroup(node, f"{self.path}/step_{step}", "/user" if node.cgroup == "v2" else "")
        if node.cgroup == "v2" and "pid" not in figures:
            figures["pid"] = (
                node.process(0, "sleep") if step == "extern" else node.process(self.uid)
            )
        cgroup.stage().set(**(self.RUNNING | self._limits | figures))
        if self._is_sluid:
            stepd = node.process(0, "slurmstepd", f"slurmstepd: [{self.id}.{step}]")
            write(cgroup.file("x").parent.parent / "slurm/cgroup.procs", stepd)
        return cgroup.publish()

    def steps(self, count, **figures):
        return [self.step(number, **figures) for number in range(count)]

    def unborn_step(self, step):
        """A step as Slurm first makes it: no limits, no tasks and no CPU time."""
        return self.step(step, cpus="", mem_mb=None, cpu_seconds=0, used=0, populated=False, pid="")
