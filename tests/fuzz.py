"""usage: python -m tests.fuzz [SECONDS]   Mutated input for each parser, under a memory cap.

A parser may refuse it. Any other exception, or taking ten seconds, is a finding.
"""

import random
import resource
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from agent import hostlist
from agent.cluster.slurm_conf import read_slurm_conf
from agent.cluster.switches import read_switches
from agent.config.settings import GpuSettings
from agent.errors import SourceError
from agent.lsf.framing import Framer
from agent.lsf.jobs import Accounting, parse_job
from agent.node.cpus import parse_cpu_list
from agent.node.meminfo import parse_meminfo
from agent.steps.cgroup_files import File
from agent.steps.declarations import parse_declaration
from agent.topology.files import read_file
from tests.support.lsf import record

MEMORY_CAP = 2**30
ODD = [*"0[]{}<>\"'\\\n\r\0 ,-*=#&%:é²٣", "-1", "1e999", "nan", "9" * 30, "9" * 5000, "[" * 3000]
HWLOC = """<topology version="2.0"><object type="Machine" cpuset="0x3">
<object type="Package" os_index="0" cpuset="0x3"><object type="NUMANode" os_index="0" cpuset="0x3"/>
<object type="Core" cpuset="0x3"><object type="PU" os_index="0" cpuset="0x1"/></object></object>
<object type="PCIDevice" pci_busid="0000:01:00.0" pci_type="0302 [10de:2330] [10de:16c1] a1">
<object type="OSDev" name="cuda0" osdev_type="5"/></object></object></topology>"""
SLURM_CONF = """NodeName=DEFAULT Weight=2\nNodeName=n[1-4] Features=a\nNodeSet=s Feature=a
PartitionName=p \\\n Nodes=s,n1 # all\nTreeWidth=4\nTopologyParam=RoutePart"""
SWITCHES = "SwitchName=a Nodes=n[1-4]\nSwitchName=b Nodes=n5\nSwitchName=top Switches=a,b"
SWITCHES_YAML = "- topology: t\n  tree:\n    switches:\n      - {switch: a, nodes: 'n[1-4]'}\n"
CGROUP = "some avg10=1.50 total=1\nusage_usec 12\nanon 1\nfile 2\nshmem 1\noom_kill 0\npopulated 1"


def cgroup_files(text):
    for file in File.all:
        with suppress(ValueError):
            file.parse(text)


def accounting(text):
    framer = Framer()
    for _, piece in framer.feed(text.encode()) + framer.finish():
        with suppress(ValueError):
            parse_job(piece, Accounting(scale_host_factor=True))
    assert framer.offset == len(text.encode())


def targets(directory):
    def from_file(name, read, *more):
        def parse(text):
            (directory / name).write_text(text)
            with suppress(SourceError):
                read(str(directory / name), *more)

        return parse

    def from_text(read):
        def parse(text):
            with suppress(ValueError):
                read(text)

        return parse

    return {
        "CPU lists": (from_text(parse_cpu_list), "0-3,8,10-15\n"),
        "meminfo": (from_text(parse_meminfo), "MemTotal: 1024 kB\nMemAvailable: 512 kB\n"),
        "cgroup files": (cgroup_files, CGROUP),
        "topology files": (from_file("node.xml", read_file, GpuSettings()), HWLOC),
        "lsb.acct": (accounting, record(1) + record(2, command='a\n"b"', hosts=["4*n1", "n2"])),
        "hostlists": (from_text(hostlist.expand), "n[01-04,7],r[1-2]g[1-3],login"),
        "slurm.conf": (from_file("slurm.conf", read_slurm_conf), SLURM_CONF),
        "topology.conf": (from_file("topology.conf", read_switches), SWITCHES),
        "topology.yaml": (from_file("topology.yaml", read_switches), SWITCHES_YAML),
        "declared steps": (from_text(parse_declaration), '{"version": 1, "cpus": 4, "uid": 1001}'),
    }


def mutated(text, chance):
    for _ in range(chance.randint(1, 4)):
        start, other = (chance.randint(0, len(text)) for _ in range(2))
        new = chance.choice(["", chance.choice(ODD), text[other : other + chance.randint(1, 80)]])
        text = text[:start] + new + text[start + chance.choice([0, 1, 1, 8]) :]
    return text


def too_slow(*_):
    raise RuntimeError("took ten seconds")


def fuzz(name, parse, seed, seconds):
    chance, end, tries = random.Random(name), time.monotonic() + seconds, 0
    while time.monotonic() < end:
        text, tries = mutated(seed, chance), tries + 1
        signal.alarm(10)
        try:
            parse(text)
        except Exception as error:
            print(f"{name}: {error!r:.200} on try {tries}: {text!r:.1000}")
            return False
    print(f"{name}: nothing in {tries:,} tries")
    return True


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    signal.signal(signal.SIGALRM, too_slow)
    seconds = float(sys.argv[1]) if sys.argv[1:] else 120
    with tempfile.TemporaryDirectory() as directory:
        results = [fuzz(name, *each, seconds) for name, each in targets(Path(directory)).items()]
    sys.exit(not all(results))
