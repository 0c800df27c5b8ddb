"""What a job asked for, from answers in the layout of Slurm 24.11 and 26.05."""

from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict

from agent.formats.slurm_syntax import format_time, parse_time
from agent.node.root import Root
from agent.schedulers.slurm import request, scontrol
from agent.schedulers.slurm.config_files import read_excerpts
from tests.support.nodes import GIB, MIB

ANSWER = """\
JobId=7 JobName=train
   UserId=bob(1002) GroupId=bob(1002) MCS_label=N/A
   JobState=RUNNING Reason=None Dependency=(null)
   Requeue=1 Restarts=2 BatchFlag=1 Reboot=0 ExitCode=0:0
   RunTime=00:01:02 TimeLimit=1-02:00:00 TimeMin=00:02:00
   SubmitTime=2026-12-01T10:00:00 EligibleTime=2026-12-01T10:00:00
   Partition=main AllocNode:Sid=login:1
   NumNodes=2 NumCPUs=16 NumTasks=4 CPUs/Task=4 ReqB:S:C:T=0:0:*:*
   ReqTRES=cpu=16,mem=8000M,node=2,billing=16
   Socks/Node=* NtasksPerN:B:S:C=2:0:*:* CoreSpec=*
   MinCPUsNode=8 MinMemoryCPU=500M MinTmpDiskNode=0
   OverSubscribe=OK Contiguous=0 Licenses=(null) Network=(null)
   TresPerJob=gres/gpu:a100:2

"""


def asked(text=ANSWER, files=None):
    reported = request.with_request(scontrol.parse_job(text, "7", "n1"), text, files or {})
    return asdict(reported.request) | {
        key: value for key, value in asdict(reported).items() if value
    }


def test_the_request_is_read():
    expected = {"name": "train", "nodes": 2, "time_limit_seconds": 26 * 3600, "cpus_per_task": 4}
    expected |= {"mem_per_cpu_bytes": 500 * MIB, "cpus": 16, "tasks": 4, "tasks_per_node": 2}
    expected |= {"min_nodes": 2, "exclusive": False, "min_time_seconds": 120, "restarts": 2}
    assert expected.items() <= asked().items()


@pytest.mark.parametrize(
    ("old", "new", "field", "value"),
    [
        ("MinMemoryCPU=500M", "MinMemoryNode=1.50G", "mem_per_node_bytes", 1.5 * GIB),
        ("1-02:00:00", "UNLIMITED", "time_limit_seconds", None),
        ("1-02:00:00", "365-00:00:00", "time_limit_seconds", None),
        ("Subscribe=OK", "Subscribe=NO", "exclusive", True),
        ("Subscribe=OK", "Subscribe=NO Exclusive=NO", "exclusive", False),
        ("Subscribe=OK", "Subscribe=NO Exclusive=NODE", "exclusive", True),
        ("a100:2", "a100:2", "gpu_option", "--gpus=a100:"),
        ("gres/gpu:a100:2", "gres:gpu:2", "gpu_option", "--gpus="),
        ("a100:2", "1g.10gb:2", "gpu_option", "--gpus=1g.10gb:"),
        ("TresPerJob", "TresPerNode", "gpu_option", None),
        ("Job=gres/gpu:a100:2", "Task=gres/gpu=1", "gpu_option", None),
        ("a100:2", "2,gres/nvme:1", "gpu_option", None),
        ("a100:2", "a$(reboot):2", "gpu_option", None),
        ("a100:2", "2\n   MemPerTres=gres/gpu:300", "mem_per_gpu_bytes", 300 * MIB),
        ("a100:2", "2\n   CpusPerTres=gres/gpu:4", "cpus_per_gpu", 4),
        ("train", "a\n   SLUID=s1", "name", "a"),
        ("train", "a\n   RunTime=1 TimeLimit=9", "time_limit_seconds", None),
    ],
)
def test_each_form_of_it(old, new, field, value):
    assert asked(ANSWER.replace(old, new)).get(field) == value


@pytest.mark.parametrize(
    ("conf", "is_default", "max_seconds"),
    [
        ("DefMemPerCPU=500", True, None),
        ("DefMemPerNode=500", False, None),
        ("DefMemPerCPU=500\nPartitionName=main DefMemPerCPU=900 MaxTime=1-12", False, 36 * 3600),
        ("partitionname=DEFAULT defmempercpu=500 MaxTime=90\r\nPartitionName=main", True, 5400),
        ("PartitionName=other DefMemPerCPU=500 MaxTime=90 AllowGroups=secret", False, None),
    ],
)
def test_the_sites_defaults_come_from_slurm_conf(node, conf, is_default, max_seconds):
    node.write("etc/slurm/slurm.conf", conf)
    files = read_excerpts(Root(str(node.path)))
    found = asked(files=files)
    assert (found["mem_is_default"], found["max_time_seconds"]) == (is_default, max_seconds)
    assert "secret" not in str(files)


def test_a_listing_gives_an_arrays_size_until_the_controller_may_have_forgotten_a_task():
    submitted = datetime(2026, 12, 1, 10).timestamp()
    assert [request.array_size(3 * ANSWER, {}, submitted + age) for age in (290, 310)] == [3, None]


@given(st.text(st.characters(exclude_characters="\n\r"), max_size=300))
def test_a_name_of_one_line_is_kept_as_it_is_and_changes_nothing_else(name):
    found = asked(ANSWER.replace("train", name))
    assert found.get("name", "") == name[:256]
    assert found | {"name": "train"} == asked()


@given(st.integers(1, 10**6))
def test_a_time_reads_back_as_it_was_written(minutes):
    assert parse_time(format_time(minutes)) == 60 * minutes
