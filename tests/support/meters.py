"""The files of power meters, file systems and networks, and their collectors on a test's clock."""

import asyncio
import itertools
import threading
from contextlib import contextmanager

import msgspec

from agent.collectors.energy.collector import EnergyCollector
from agent.collectors.interface import Context, NodeFacts
from agent.collectors.io.collector import IoCollector
from agent.config import Config
from tests.support.nodes import write

RANGE = 262_143_328_850
NFS_OPERATIONS = ("NULL", "READ", "WRITE", *(f"OPERATION_{n}" for n in range(66)))  # as in NFS 4.2
_OPTIONS = "rw,vers=4.2,rsize=1048576,wsize=1048576,namlen=255,hard,proto=tcp,timeo=600,retrans=2"


def rapl(node, zone="0", joules=0, name=None, wraps_at=RANGE):
    directory = node.path / f"sys/class/powercap/intel-rapl:{zone}"
    write(directory / "name", name or ("dram" if ":" in zone else f"package-{zone}"))
    write(directory / "max_energy_range_uj", wraps_at)
    write(directory / "energy_uj", round(joules * 1e6) % wraps_at)
    return directory / "energy_uj"


def cray(node, joules, freshness=None, startup=1732789744304569):
    files = {"energy": f"{joules} J 1734094386309238 us", "startup": startup}
    for name, text in (files | {"freshness": freshness or joules}).items():
        node.write(f"sys/cray/pm_counters/{name}", text)


def acpi(node, watts, place="hwmon2/device"):
    node.write(f"sys/class/hwmon/{place}/name", "power_meter")
    node.write(f"sys/class/hwmon/{place}/power1_average", round(watts * 1e6))


def nfs_mount(point, export=None, read=0, written=0, calls=0, milliseconds=0, kinds=1):
    """Its part of mountstats. The calls are spread over so many kinds of operation."""
    counts = [(calls // kinds, milliseconds // kinds)] * kinds
    counts = [(0, 0), *counts, *[(0, 0)] * (len(NFS_OPERATIONS) - kinds - 1)]
    operations = (
        f"\t{name:>12}: {n} {n} 0 {200 * n} {180 * n} {took // 9} {took // 2} {took} 0"
        for name, (n, took) in zip(NFS_OPERATIONS, counts, strict=True)
    )
    lines = (
        f"device {export or f'fs:{point}'} mounted on {point} with fstype nfs4 statvers=1.1",
        f"\topts:\t{_OPTIONS},sec=sys,clientaddr=10.1.2.3,local_lock=none",
        "\tage:\t13968\n\tcaps:\tcaps=0xfffbc0b7,wtmult=512,dtsize=1048576,bsize=0,namlen=255",
        f"\tevents:\t{'52 ' * 27}",
        f"\tbytes:\t{9 * read} {9 * written} 5 6 {read} {written} 7 8 ",
        "\tRPC iostats version: 1.1  p/v: 100003/4 (nfs)",
        "\txprt:\ttcp 832 0 1 0 11 6428 6428 0 12154 0 24 26 5726",
        "\tper-op statistics",
    )
    return "\n".join([*lines, *operations, ""])


def nfs(node, *mounts):
    own = "device proc mounted on /proc with fstype proc"
    node.write("proc/self/mountstats", "\n".join([own, *mounts]))


def lustre(node, name="scratch", calls=(0,), moved=None, place="proc/fs/lustre"):
    """`calls` has those of each metadata target, and `moved` the bytes read and written."""
    head = "snapshot_time             1710759783.271040288 secs.nsecs"
    for target, count in enumerate(calls):
        lines = [f"{call:<25} {count // 2} samples [reqs]" for call in ("close", "intent_lock")]
        path = f"proc/fs/lustre/mdc/{name}-MDT{target:04x}-mdc-ffff88105db50000/md_stats"
        node.write(path, "\n".join([head, *(lines if count else ())]))
    if moved:
        pairs = zip(("read_bytes", "write_bytes"), moved, strict=True)
        lines = [f"{key:<25} 3 samples [bytes] 1 9 {total} 81" for key, total in pairs if total]
        node.write(f"{place}/llite/{name}-ffff88105db50000/stats", "\n".join([head, *lines]))


def infiniband(node, received, sent, device="mlx5_0"):
    """The counters as they are, in units of four bytes."""
    for direction, count in (("rcv", received), ("xmit", sent)):
        node.write(f"sys/class/infiniband/{device}/ports/1/counters/port_{direction}_data", count)


def interfaces(node, **counters):
    """Each has its bytes received and sent. Those named eth or ib are cards."""
    lines = ["Inter-|   Receive", " face |bytes    packets errs drop"]
    for name, (received, sent) in counters.items():
        lines.append(f"{name:>6}:{received:>8} 7{' 0' * 6} {sent:>8} 7{' 0' * 6}")
        node.write(f"sys/class/net/{name}/type", 32 if name.startswith("ib") else 1)
        if name.startswith(("eth", "ib")):
            node.write(f"sys/class/net/{name}/device/vendor", "0x15b3")
    node.write("proc/net/dev", "\n".join(lines))


def everything(node, turn, mounts=20):
    """A node with each kind of source, all of whose counters rise with `turn`."""
    for zone in ("0", "0:0", "1", "1:0"):
        rapl(node, zone, 100 * turn)
    moved = {"read": 10**7 * turn, "written": 10**6 * turn, "kinds": 15}
    moved |= {"calls": 1500 * turn, "milliseconds": 3000 * turn}
    nfs(node, *(nfs_mount(f"/data/{number}", **moved) for number in range(mounts)))
    lustre(node, calls=(2000 * turn,) * 2, moved=(10**7 * turn, 10**6 * turn))
    infiniband(node, 10**7 * turn, 10**7 * turn)
    interfaces(node, lo=(turn, turn), eth0=(10**7 * turn, turn), ib0=(turn, turn))


@contextmanager
def moving(node, seconds=0.1):
    """Every kind of source, whose counters rise so often, for the length of a block."""
    stop = threading.Event()

    def move():
        for turn in itertools.count(2):
            if stop.wait(seconds):
                return
            everything(node, turn, mounts=2)

    everything(node, 1, mounts=2)
    (thread := threading.Thread(target=move)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class Metering:
    """The two collectors, beside a `Tracking` that has not yet ticked. It makes the first tick."""

    def __init__(self, tracking, config=None):
        self.tracking = tracking
        context = Context(tracking.root, tracking.sources, None, False, clock=lambda: tracking.now)
        self.collectors = [
            kind(context, config or Config()) for kind in (EnergyCollector, IoCollector)
        ]
        tracking.collectors += self.collectors
        self.tick(0)
        tracking.round()

    def tick(self, seconds=30, **facts):
        """Sets `node`, with the fields of its sample, and `jobs`, by id."""
        self.tracking.wait(seconds)
        self.tracking.scan()
        self.tracking.wait()
        for collector in self.collectors:
            asyncio.run(
                collector.measure(NodeFacts(name="n1", online=frozenset(range(16)), **facts))
            )
        self.jobs = self.tracking.job_samples()
        self.node = msgspec.to_builtins(dict(self.tracking.node_fields(*self.collectors)))
        return self

    def probe(self):
        for collector in self.collectors:
            asyncio.run(collector.probe(NodeFacts(name="n1")))
        return self

    def end(self, job):
        """Returns its closing line."""
        job.remove()
        self.tracking.wait()
        return self.tracking.lines("job_ended", job=str(job.id))[-1]

    def restarted(self, track, node, after):
        following = track(node, tick=False)
        following.now = self.tracking.now + after
        following.tracker.remember(self.tracking.last_records())
        return Metering(following)
