"""The readers of a node's files, of the history and of a request, with inputs to start from."""

import asyncio
import math
import shutil
import sqlite3
from contextlib import closing, redirect_stdout, suppress
from io import StringIO

import msgspec

from agent.advice.report import report_of
from agent.cgroups.reader import Cgroup
from agent.cli.render.report import show_report
from agent.collectors.energy.collector import METERS
from agent.collectors.gpus import saved
from agent.collectors.gpus.driver.amd import VENDOR
from agent.collectors.gpus.driver.poller import GpuPoller
from agent.collectors.gpus.messages import Reading, Request
from agent.collectors.interface import Context
from agent.config import Config
from agent.daemon.http.routes import Routes
from agent.errors import SourceError
from agent.history.store import Entry, Search, Store
from agent.monitor.monitor import Monitor
from agent.node import meminfo, processes
from agent.node.root import Root
from agent.records import IoRates, JobRecord, Program, ThreadUse, Viewer
from agent.runs.document import Document, pack, unpack
from agent.runs.run import record_of, run_of
from agent.schedulers import htcondor
from agent.schedulers.declared import outcomes
from agent.schedulers.slurm import config_files, gres
from tests.support import meters
from tests.support.gpus import AmdGpu, GpuTracking
from tests.support.nodes import Node, write
from tests.support.procfs import Process, boot
from tests.support.records import run
from tests.support.shared import PROJECT
from tests.support.tracking import Tracking

GPU_NODE = PROJECT / "fake_sysfs/gpu-node"
SLOT = "htcondor/condor_execute_slot1_1@n1"


def one_file_of(path, read, *patterns):
    """An input's first character chooses one of the node's files, and the rest is its content."""
    found = sorted(file for pattern in patterns or ["**/*"] for file in path.glob(pattern))
    files = [(file, file.read_bytes()) for file in found if file.is_file()]

    def parse(text):
        file, valid = files[ord(text[:1] or "\0") % len(files)]
        file.write_text(text[1:])
        try:
            read(Root(str(path)))
        finally:
            file.write_bytes(valid)

    return parse, [chr(n) + valid.decode(errors="replace") for n, (_, valid) in enumerate(files)]


def amd(directory):
    node = Node(directory)
    gpu = AmdGpu(node, 0, partitions=2)
    gpu.energy(1000)
    gpu.open(node.process(1001), 4096)
    gpu.set(**{"ras/umc_err_count": "ue: 0\nce: 1"})
    request = Request(
        root=str(directory), addresses={VENDOR: (gpu.address,)}, interval=5, timeout=5
    )

    def read(_):
        """A reading that the daemon cannot decode would cost every GPU its figures."""
        with closing(GpuPoller(request)) as poller:
            for reading in (poller.read(), poller.read()):
                assert "internal error" not in repr(reading), reading
                try:
                    msgspec.json.decode(msgspec.json.encode(reading), type=Reading)
                except msgspec.ValidationError as error:
                    raise AssertionError(error) from None

    return one_file_of(directory, read, "sys/[bc]*/**/*")


def saved_gpus(directory):
    shutil.copytree(GPU_NODE, directory)
    node = Node(directory)
    gpus = GpuTracking(Tracking(node), node, {})
    gpus.tick()

    def read(root):
        gpus.state.add_reading(saved.replay(root, 5))
        gpus.tick().stop()
        assert not gpus.tracking.lines("internal_error"), gpus.tracking.lines("internal_error")

    return one_file_of(directory, read, saved.FILE)


def condor(directory):
    node = Node(directory)
    node.write(f"sys/fs/cgroup/{SLOT}/cgroup.procs", 9)
    node.write("proc/9/status", "Name:\tapp\nPPid:\t8\nUid:\t1001\t1001")
    node.write("execute/dir_8/htcondor/.update.ad", 'Name = "slot1_2@n1"\nJobId = "5.0"')
    node.write("var/log/condor/StartLog", "12/25/26 10:00:00 (pid:1) slot1_1: Remote job ID is 5.0")
    mounts = {"unified": "sys/fs/cgroup"}
    return one_file_of(directory, lambda r: htcondor.SCHEDULER.identify(Cgroup(r, mounts, SLOT)))


def proc(directory):
    node = Node(directory)
    pid = node.process(1001, started=10, title="slurmstepd: [7.0]")
    node.write(f"proc/{pid}/cgroup", "4:memory:/slurm/uid_1\n0::/system.slice/a.scope")
    node.write(f"proc/{pid}/task/{pid}/stat", f"{pid} (a) R{' 0' * 10} 70 7 0")
    node.write("proc/stat", "cpu  1 0 1 1 1 0 0 0 0 0\nbtime 1700000000")

    def read(root):
        for of_process in (processes.process, processes.state, processes.cgroups, processes.title):
            of_process(root, pid)
        processes.footprint(root, pid)
        processes.thread_seconds(root, pid, 2, 8)
        return processes.earliest_start(root, [pid]), meminfo.page_cache(root)

    return one_file_of(directory, read, "proc/**/*")


def threads(directory):
    """The daemon must be able to read back whatever it makes of a job's processes."""
    node = boot(Node(directory))
    process = Process(node, 100, threads=2, age=600).work(300, 300, wait=300)
    node.job(7, cpus="0-3").set(cpu_seconds=600).step(0, pid=process.pid)

    def read(root):
        monitor = Monitor(Config(root=root.path))
        asyncio.run(monitor.tick())
        assert not monitor.sources.bugs
        for sample in monitor.snapshot().workload.job_samples:
            try:
                msgspec.json.decode(msgspec.json.encode(sample.programs), type=list[Program] | None)
                msgspec.json.decode(
                    msgspec.json.encode(sample.thread_use), type=list[ThreadUse] | None
                )
            except msgspec.ValidationError as error:
                raise AssertionError(error) from None

    return one_file_of(directory, read, "proc/**/*stat*")


def energy_and_io(directory):
    """Whatever the counters say, no collector fails by its own fault, and records read back."""
    node = Node(directory)
    meters.everything(node, 1, mounts=2), meters.cray(node, 5), meters.acpi(node, 300)
    node.write("proc/self/mountinfo", "9 1 0:52 / /data/0 rw shared:7 - nfs4 fs:/data/0 rw")
    job = node.job(7, cpus="0-3").set(cpu_seconds=1)
    job.step(0)
    write(job.file("io.stat"), "8:0 rbytes=1 wbytes=2 rios=3 wios=4\n253:0 ")
    agent = meters.Metering(Tracking(node))
    context = Context(agent.tracking.root, None, None, watch=False)

    def read(_):
        for meter in (kind(context) for kind in METERS):
            with suppress(SourceError):
                assert not meter.find() or math.isfinite(meter.read())
        record = agent.probe().tick().jobs["7"]
        assert not agent.tracking.lines("internal_error"), agent.tracking.lines("internal_error")
        try:
            document = unpack(pack(Document(job=record_of(record))))
            msgspec.convert(agent.node["io"], list[IoRates] | None)
        except ValueError as error:
            raise AssertionError(error) from None
        with redirect_stdout(StringIO()):
            show_report(report_of([document.run("n1")]))

    patterns = ("proc/[fns][set]*/**/*", "sys/c*/**/*", "sys/fs/**/io.stat")
    return one_file_of(directory, read, *patterns)


def slurmd(directory):
    node = Node(directory)
    node.write("etc/slurm/slurm.conf", "ClusterName=c\nInclude nodes.conf\nTaskPlugin=task/cgroup")
    node.write("etc/slurm/nodes.conf", "NodeName=n[1-2] Gres=gpu:a100:2(S:0),shard:8")
    node.write("etc/slurm/cgroup.conf", "ConstrainCores=yes")

    def read(root):
        files = config_files.read_excerpts(root)
        config_files.settings_of("cgroup.conf", files)
        return gres.gpu_count(config_files.gres_of("n1", files) or "")

    return one_file_of(directory, read, "etc/slurm/*")


def outcome_files(directory):
    told = '{"declared_time": 1.5, "state": "FAILED", "exit_code": 1, "exit_signal": null}'
    Node(directory).write(f"{outcomes.DIRECTORY}/7.json", told)
    return one_file_of(directory, lambda root: outcomes.read(root, "7", 2), "run/**/*")


def history(directory):
    """An input is a stored record, and on the next line its timeline."""
    directory.mkdir()
    store, stored = Store(str(file := directory / "history.db")), run(busy=[1, 2, 3])
    store.write([Entry(stored.job, stored.timeline)], None, 0)
    other = sqlite3.connect(file, isolation_level=None)
    other.execute("PRAGMA synchronous = OFF")

    def parse(text):
        other.execute("UPDATE ends SET record = ?, timeline = ?", text.partition("\n")[::2])
        for job, timeline in store.ended_jobs(Search(), 1)[0]:
            if isinstance(job, JobRecord):
                with redirect_stdout(StringIO()):
                    show_report(report_of([run_of("n1", job, (), timeline)]))

    return parse, ["\n".join(row) for row in other.execute("SELECT record, timeline FROM ends")]


def requests(_):
    loop = asyncio.new_event_loop()
    monitor = Monitor(Config(root=str(GPU_NODE)))
    loop.run_until_complete(monitor.once())
    snapshot, viewer = monitor.snapshot(), Viewer("1001", sees_all=False, is_rate_limited=False)
    routes = Routes(lambda: snapshot)
    seeds = ["/v1/runs?job=7,4_1,7%5B3%5D&after=2", "/v1/jobs?user=bob", "/v1/scale?cpus=2&mem=1G"]
    return lambda target: loop.run_until_complete(routes.answer(target, viewer)), seeds


# Each makes its parser and its seeds, in a directory that does not yet exist.
MAKERS = {
    "amd": amd,
    "saved gpus": saved_gpus,
    "htcondor": condor,
    "proc": proc,
    "threads": threads,
    "energy and io": energy_and_io,
    "slurmd": slurmd,
    "outcomes": outcome_files,
    "history": history,
    "requests": requests,
}
