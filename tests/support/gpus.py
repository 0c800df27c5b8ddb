"""Nodes with GPUs, and the reader, the tracker and the GPUs' state on a clock that a test moves."""

import shutil
from pathlib import Path

import msgspec

from agent.collectors.gpus.driver.poller import GpuPoller
from agent.collectors.gpus.messages import Request
from agent.collectors.gpus.state import GpuState
from agent.collectors.interface import Collector
from tests.support.nodes import GIB, V1_CONTROLLERS, write
from tests.support.nvml import ADDRESSES, Scenario
from tests.support.running import pick
from tests.support.tracking import declare

KFD = "sys/class/kfd/kfd"


def nvidia_node(node, count, minors=None, addresses=ADDRESSES):
    for address in addresses[:count]:
        node.pci(address)
    return Scenario(node.path.parent / "scenario", count, minors, addresses)


def gpu_job(node, job, gpus=None, **figures):
    """A Slurm job, with the GPUs that a Prolog would declare."""
    if gpus is not None:
        declare(node, job, gpus=tuple(map(str, gpus)), **figures)
    return node.job(job)


def process_in(cgroup, started=10):
    """A new process in a step's cgroup."""
    node = cgroup.node
    pid = node.process(1001, started=started)
    place(node, pid, cgroup.path + ("/user/task_0" if node.cgroup == "v2" else "/task_0"))
    return pid


def stranger(node):
    pid = node.process(0, "Xorg", started=1)
    place(node, pid, "system.slice/display.service")
    return pid


def place(node, pid, path):
    lines = [f"0::/{path}"]
    if node.cgroup != "v2":
        own = (f"{number}:{name}:/{path}" for number, name in enumerate(V1_CONTROLLERS, 2))
        lines = [*own, "1:name=systemd:/system.slice/slurmd.service"]
    node.write(f"proc/{pid}/cgroup", "\n".join(lines))


def exit_process(node, pid):
    shutil.rmtree(node.path / f"proc/{pid}")


def states(job):
    return [pick(use, "address", "given", "opened", "idle") for use in job["gpu_use"]]


class AmdGpu:
    """An idle MI210, with a node of KFD's for each of its partitions."""

    def __init__(self, node, index, address=None, partitions=1, pci_id="1002:740f"):
        self.node, self.address = node, address or ADDRESSES[index]
        self.path = node.pci(self.address, pci_id, "0380", driver="amdgpu")
        self.ids = [1000 * (index + 1) + partition for partition in range(partitions)]
        self.set(
            gpu_busy_percent=0,
            mem_info_gtt_total=128 * GIB,
            mem_info_vram_total=64 * GIB,
            mem_info_vram_used=10 * 1024**2,
            product_name="Instinct MI210",
            unique_id=f"{0xA1D0 + index:016x}",
        )
        write(self.path / "power/runtime_status", "active")
        self.power(42)
        node.write(f"{KFD}/topology/nodes/0/properties", "cpu_cores_count 8\nsimd_count 0")
        node.write(f"{KFD}/topology/nodes/0/gpu_id", 0)
        for partition, gpu_id in enumerate(self.ids):
            number = index * partitions + partition
            location = int(self.address[5:7], 16) << 8 | partition
            node.write(f"{KFD}/topology/nodes/{number + 1}/gpu_id", gpu_id)
            node.write(
                f"{KFD}/topology/nodes/{number + 1}/properties",
                f"simd_count 416\nlocation_id {location}\ndrm_render_minor {128 + number}",
            )

    def set(self, **files):
        for name, value in files.items():
            write(self.path / name, value)

    def power(self, watts):
        write(self.path / "hwmon/hwmon3/power1_average", watts * 10**6)

    def energy(self, joules, version=(1, 3), at=24):
        data = bytearray(b"\xff" * 120)
        data[:4] = (120).to_bytes(2, "little") + bytes(version)
        data[at : at + 8] = round(joules * 2**16).to_bytes(8, "little")
        (self.path / "gpu_metrics").write_bytes(data)

    def open(self, pid, vram, partition=0):
        self.node.write(f"{KFD}/proc/{pid}/vram_{self.ids[partition]}", vram)


class GpuTracking(Collector):
    """The real reader in this process, whose readings go to a `Tracking` as the daemon's do."""

    name, follows_jobs = "gpu_collector", True

    def __init__(self, tracking, node, addresses, library=None, timeout=30):
        self.tracking = tracking
        tracking.collectors.append(self)
        self.state = GpuState(tracking.sources, tracking.emit, clock=lambda: tracking.now)
        self.job_fields, self.restore = self.state.meters.fields, self.state.meters.restore
        self.state.on_bus = sum(map(len, addresses.values()))
        self._request = Request(
            root=str(node.path),
            addresses=addresses,
            nvml_library=library and str(library),
            interval=5,
            timeout=timeout,
        )
        self._poller = None

    def follow(self, jobs):
        self.state.meters.follow(jobs, self.tracking.now)

    def read(self, times=1, seconds=5):
        """So many readings, each that long after the last."""
        for _ in range(times):
            self.tracking.wait(seconds)
            self._poller = self._poller or GpuPoller(self._request, clock=lambda: self.tracking.now)
            for xid in self._poller.xids():
                self.state.add_xid(xid)
            self.state.add_reading(self._poller.read())
        return self

    def stop(self):
        if self._poller:
            self._poller.close()
        self._poller = None
        self.state.go_stale()

    def tick(self):
        """Sets `steps` and `jobs`, by name, and `gpus`: the samples of this tick."""
        self.steps = self.tracking.tick()
        workload = self.tracking.tracker.snapshot()
        self.jobs = {job["job"]: job for job in msgspec.to_builtins(workload.job_samples)}
        self.gpus = msgspec.to_builtins(self.state.samples(workload.allocations, ()))
        self.gpus_held = self.state.inventory.count_held(workload.allocations, self.state.on_bus)
        self.state.tick()
        return self

    def end(self, job, *steps):
        """Returns the job's closing line."""
        for step in steps:
            step.finish()
        self.tracking.wait(1)
        for cgroup in (*steps, job):
            cgroup.remove()
        Path(job.node.path, f"run/node-agent-steps/{job.id}.json").unlink(missing_ok=True)
        self.tracking.wait(2)
        (line,) = self.tracking.lines("job_ended", job=str(job.id))
        return line

    @property
    def problems(self):
        return list(self.state.problems())
