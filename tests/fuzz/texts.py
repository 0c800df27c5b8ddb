"""The parsers that are given one text or one file, each with valid inputs to start from."""

import re
import zlib
from contextlib import redirect_stdout, suppress
from functools import partial
from io import StringIO
from pathlib import Path

from msgspec.json import Decoder
from msgspec.structs import replace

from agent.advice.report import report_of
from agent.cgroups.files import COUNTERS, CPU_QUOTA, LIMITS
from agent.cgroups.layout import Match, descend, leaf_among
from agent.cgroups.watcher import MAX_DEPTH
from agent.cli.mailer import parse_recipients
from agent.cli.render.report import show_report
from agent.cluster.site import Site
from agent.cluster.switches import read_switches
from agent.collectors.topology.files import read_file
from agent.collectors.topology.pbs_counting import PbsCount
from agent.config import Origin
from agent.config.loader import dump
from agent.config.settings import Config, GpuSettings
from agent.errors import AgentError
from agent.formats import hostlist
from agent.lsf.framing import Framer
from agent.lsf.jobs import Accounting, parse_job
from agent.node.cpus import parse_cpu_list, parse_cpu_mask
from agent.node.meminfo import parse_meminfo
from agent.pages.job import job_page
from agent.records import NodeIoPoint
from agent.runs.counting import jobs_in
from agent.runs.document import pack, unpack
from agent.runs.job_line import JobLine
from agent.runs.log_files import Tally
from agent.runs.log_reader import read_lines
from agent.runs.logs import runs_in
from agent.runs.periods import Period
from agent.runs.usage import usage_of
from agent.schedulers.declared.files import parse_declaration
from agent.schedulers.registry import BUILT_IN
from agent.schedulers.slurm import request, sacct, scontrol, srun
from tests.support.hubs import document_of
from tests.support.hwloc import document, pci
from tests.support.lsf import record
from tests.support.records import lines_of, run, text_of
from tests.support.records import record as job_record

PYTHONS_OWN = re.compile("invalid literal|Exceeds the limit|could not convert|values to unpack")

TOPOLOGIES = [
    document(pci(inside='<info name="GPUModel" value="H100"/><object type="OSDev" name="card0"/>')),
    '<BasilResponse protocol="1.3"><ResponseData method="QUERY"><Node><Socket/>'
    '<Accelerator type="GPU" family="Tesla_K20X"/></Node></ResponseData></BasilResponse>',
    "sockets:2,gpus:1,mics:0",
]
SLURM_CONF = """NodeName=DEFAULT Weight=2\nNodeName=n[1-4] Features=a\nNodeSet=s Feature=a
PartitionName=p \\\n Nodes=s,n1,feature{a} # all\nTreeWidth=4\nTopologyParam=RoutePart
MaxNodeCount=8\nNodeName=m NodeHostname=h Topology=default:top:new
TopologyPlugin=topology/tree\nPartitionName=q Nodes=switch{top},switchwith{m}"""
SWITCHES = "SwitchName=a Nodes=n[1-4]\nSwitchName=b Nodes=n5\nSwitchName=top Switches=a,b"
SWITCHES_YAML = """- topology: t\n  cluster_default: true\n  tree:\n    switches:
      - {switch: a, nodes: 'n[1-4]'}\n      - {switch: top, children: [a]}\n"""
BLOCKS = "BlockName=a Nodes=n[1-4]\nBlockName=b\nBlockSizes=4,8"
TORUS_YAML = """- torus3d:\n    toruses:\n    - {name: t, dims: {x: 2, y: 1, z: 1}, nodes: 'n[1-2]'}
    - {name: u, regions: [{anchor: {x: 1}, dims: {x: 1, y: 1, z: 1}, nodes: n3}]}\n"""
CGROUP = "some avg10=1.50 total=1\nusage_usec 12\nanon 1\nfile 2\nshmem 1\noom_kill 0\npopulated 1"
JOB = """JobId=7 ArrayJobId=4 ArrayTaskId=1 JobName=a\n   UserId=bob(1002) GroupId=bob(1002)
   Priority=1 Nice=0 Account=a QOS=b\n   Requeue=1 Restarts=0 ExitCode=0:0\n   BatchHost=n1
   JobState=RUNNING Reason=None\n   NumNodes=2 NumCPUs=10
     Nodes=n[1-2] CPU_IDs=0-3,8-11 Mem=16384 GRES=gpu:a100:2(IDX:0,2),shard:1(0/4,1/4)
   RunTime=1 TimeLimit=1-02:00:00\n   SubmitTime=2026-12-01T10:00:00\n   TresPerJob=gres/gpu:a:2
   MinCPUsNode=1 MinMemoryCPU=1G\n   State=RUNNING NodeList=n1
   TRES=cpu=2,mem=1G,node=1\n"""
DROP_IN = "hosts: n[1-4],login\nexpect: {gpus: 4}\ngpus: {interval: 5s}\nhistory: {keep: 30d}\n"
CGROUP_PATHS = [
    "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_a.slice/slurmstepd.scope",
    "system.slice/slurmstepd.scope/job_7/step_batch",
    "slurm_n1/uid_1001/job_7/step_0",
    "htcondor/condor_var_lib_condor_execute_slot1_1@n1",
    "user.slice/user-995.slice/user@995.service/app.slice/imp-shell-0-fdLA6E5D.service",
    "pbspro.slice/pbspro-7\\x5b3\\x5d.server.slice",
    "pbs_jobs.service/jobid/7[3].server",
]
DECLARATION = '{"version": 1, "instance": "a", "cpus": 4, "mem_mb": 1, "uid": 1, "gpus": ["0"]}'


def outcome(parse, text, refusals=(ValueError, AgentError)):
    """Raises for a finding: anything but a result, or a refusal in the agent's own words."""
    try:
        parse(text)
    except refusals as refusal:
        if PYTHONS_OWN.search(str(refusal)):
            raise


def accounting(text):
    framer = Framer()
    pieces = framer.feed(text.encode()) + framer.finish()
    assert framer.offset == len(text.encode())
    parse = partial(parse_job, accounting=Accounting(scale_host_factor=True))
    return [outcome(parse, piece) for _, piece in pieces]


def hostlists(text):
    hosts = hostlist.expand(text)
    assert hostlist.expand(hostlist.fold(hosts[:100])) == hosts[:100]
    return all(hostlist.contains(text, host) for host in hosts[:3])


def slurm_conf(path):
    Path(path).with_name("topology.conf").write_text(SWITCHES)
    Path(path).with_name("topology.yaml").unlink(missing_ok=True)
    site = Site(["n1"], path, None)
    return site.partition_of, site.table, site.controllers_network.levels


def addresses(path):
    return list(read_switches(path).addresses(["n1", "n3"]))


def topology(path):
    with suppress(ValueError):
        PbsCount().read(iter([Path(path).read_bytes()]))
    return read_file(path, GpuSettings())


def with_drop_in(path):
    (file := Path(path).parents[1] / "fleet.yaml").write_text("host: n1\nexpect: {sockets: 2}")
    return Origin(str(file)).load()


def matched(path):
    """A directory's name has at most 255 bytes."""
    for scheduler in BUILT_IN:
        matches, names = tuple(map(Match, scheduler.layouts)), [n[:255] for n in path.split("/")]
        for depth in range(1, min(len(names), MAX_DEPTH) + 1):
            matches = descend(matches, "/".join(names[:depth]))
            if (leaf := leaf_among(matches)) and (job := leaf.group("job") or leaf.group("alias")):
                scheduler.array_id(scheduler.read_id(job.value))


def with_io():
    load = {"name": "/a", "kind": "nfs", "seconds": 90, "bytes": 10**10, "operations": 9000}
    io = {
        "seconds": 3600,
        "alone_seconds": 3600,
        "file_systems": [load | {"operation_seconds": 3000}],
    }
    energy = {"energy_joules": 9e5, "energy_basis": "apportioned", "energy_seen_seconds": 60}
    made = run(busy=[0.1] * 4, node_io=io, io_wait_percent=50, io_read_bytes=9, **energy)
    points = (
        replace(
            point,
            node_io=NodeIoPoint(900 * n, 10**10 * n, 900 * n, 10**10 * n, 10**6 * n),
            io_bytes=n,
        )
        for n, point in enumerate(made.timeline, 1)
    )
    return replace(made, timeline=tuple(points))


def targets(directory):
    def of_file(name, read):
        def parse(text):
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_text(text)
            return read(str(directory / name))

        return parse

    def each_of(*parsers):
        return lambda text: [outcome(parse, text) for parse in parsers]

    def declared(text):
        return parse_declaration(text).allocation()

    def logged(path):
        tally = Tally()
        lines = read_lines([path], {b"job_ended": Decoder(JobLine).decode}, tally)
        usage_of(jobs_in(lines, Period(1, 1.79e9 + 60)), "user")
        if runs := runs_in([path], ["7"], tally):
            with redirect_stdout(StringIO()):
                show_report(report_of(runs))

    log = text_of(lines_of(run(busy=[1, 2, 3], steps=[job_record("step_ended")]), run(host="n2")))
    cgroup_files = [
        file for figure in (LIMITS | CPU_QUOTA | COUNTERS).values() for file in figure.files
    ]
    jobs = record(1) + record(2, command='a\n"b"', hosts=["4*n1", "n2"])
    answers = each_of(
        lambda text: request.with_request(scontrol.parse_job(text, "7", "n1"), text, {}),
        lambda text: request.array_size(text, {}, 0),
        partial(scontrol.parse_step, step="0", node="n1", threads_per_cpu=1),
    )
    return {
        "cpus": (each_of(parse_cpu_list, parse_cpu_mask), ["0-3,8,10-15\n", "ff,0000ff00\n"]),
        "meminfo": (parse_meminfo, ["MemTotal: 1024 kB\nMemAvailable: 512 kB\n"]),
        "cgroups": (each_of(*(file.parse for file in cgroup_files)), [CGROUP, "4096\n", "max\n"]),
        "topology": (of_file("node", topology), TOPOLOGIES),
        "lsb.acct": (accounting, [jobs]),
        "hostlists": (hostlists, ["n[01-04,7],r[1-2]g[1-3],login"]),
        "slurm.conf": (of_file("slurm.conf", slurm_conf), [SLURM_CONF]),
        "topology.conf": (of_file("topology.conf", addresses), [SWITCHES, BLOCKS]),
        "topology.yaml": (of_file("topology.yaml", addresses), [SWITCHES_YAML, TORUS_YAML]),
        "log": (of_file("log", logged), [log]),
        "drop-in": (of_file("fleet.d/a.yaml", with_drop_in), [DROP_IN]),
        "cgroup paths": (matched, CGROUP_PATHS),
        "declared": (declared, [DECLARATION]),
        "scontrol": (answers, [JOB]),
        "sacct": (sacct.parse_accounting, ["4|4_[5-9:2%3]|1|99|100|Unknown|FAILED|3:0|1|20|a\n"]),
        "sacct of all": (
            partial(sacct.parse_everyones, separator=";"),
            ["c;a;p;n[1-2];4;4_1;1;99;100;200;FAILED;3:0;2;20;a\n"],
        ),
        "document": (
            lambda text: job_page(report_of([unpack(zlib.compress(text.encode())).run("n1")])),
            [
                zlib.decompress(pack(document_of(each))).decode()
                for each in (run(busy=[1, 2, 3, 4]), with_io())
            ],
        ),
        "recipients": (parse_recipients, ["a@b.org,c", "A B <a@b>"]),
        "srun": (lambda text: srun.kinds_in(text.split()), ["-lc 2 --mem=1G : --gres gpu app -c"]),
        "config": (
            of_file("agent.yaml", lambda file: Origin(file).load()),
            [dump(Config(), {}), "topology: {cron: 1 * * * sun}"],
        ),
    }
