"""What the node did to a job."""

import pytest

from agent.collectors import conditions
from agent.collectors.interface import Context
from agent.config import Config
from agent.jobs.snapshot import JobsSnapshot, SampledJob
from agent.node.root import Root
from tests.support.nodes import GIB
from tests.support.procfs import boot
from tests.support.records import record
from tests.support.running import until


@pytest.fixture
def after(node):
    """The conditions after a tick of 30 s, in which the CPUs were busy and the job used so much."""

    def after(busy=(0,) * 16, used=0, cpuset=frozenset(range(4)), **figures):
        context = Context(Root(str(node.path)), None, None, True, clock=iter((0, 30)).__next__)
        collector = conditions.ConditionsCollector(context, Config())
        for tick in (0, 1):
            boot(node, [tick * seconds for seconds in busy])
            sample = record("job_sample", cpus=4, cpu_seconds=tick * used, **figures)
            collector.end_tick(JobsSnapshot(jobs=(SampledJob(sample, cpuset),)))
        return collector.job_fields(sample)["node_conditions"]

    return after


@pytest.mark.parametrize(
    ("busy", "used", "changes", "expected"),
    [
        ([30] * 16, 120, {}, (30, 0)),
        ([30] * 4 + [0] * 12, 70, {}, (30, 50)),
        ([10] * 4 + [0] * 12, 70, {}, (30, 50)),
        ([30] * 14 + [0] * 2, 120, {"cpuset": None}, (30, 0)),
        ([30] * 16, 70, {"cpuset": None}, (30, 50)),
        ([30] * 16, 0, {"suspended": True}, (0, 0)),
        ([30] * 2, 0, {}, (0, 0)),
    ],
    ids=[
        "others' CPUs",
        "its own",
        "lost ticks",
        "room on the node",
        "a full node",
        "suspended",
        "offline",
    ],
)
def test_other_work_on_its_cpus(after, busy, used, changes, expected):
    found = after(busy, used, **changes)
    assert (found.seconds, found.outside_cpu_seconds) == expected


@pytest.mark.parametrize(
    ("available", "needed", "limit", "expected"),
    [(1, 4, 16, 30), (10, 4, 16, 0), (1, 15, 16, 0), (1, 55, 64, 0), (1, 40, 0, 0), (1, 4, 0, 30)],
)
def test_a_shortage_of_memory_that_is_not_its_own_doing(
    after, node, available, needed, limit, expected
):
    node.memory(64 * 2**20, available * 2**20)
    found = after(mem_needed_bytes=needed * GIB, mem_allocated_bytes=limit * GIB or None)
    assert found.mem_short_seconds == expected


def test_hardware_that_fails_is_told_to_the_jobs_that_are_running(cli, node, start):
    meminfo = (node.path / "proc/meminfo").read_text()
    node.processors(2, 4, 2).write("proc/meminfo", f"{meminfo}HardwareCorrupted:     0 kB")
    node.job(7, cpus="0-3").step(0)
    daemon = start(node).probed()
    daemon.ticks()
    node.write("proc/meminfo", f"{meminfo}HardwareCorrupted:     4 kB")
    assert daemon.wait_for("job_finding", rule="node_fault")["level"] == "error"
    node.online("0-14")
    daemon.wait_for("topology_changed")
    node.job(8, cpus="4-7").step(0)
    until(lambda: daemon.lines("job_sample", job="8"))
    daemon.ticks()
    reports = [" ".join(cli("report", n, "--socket", daemon.socket).out.split()) for n in (7, 8)]
    assert "failed while it ran: the kernel found corrupted memory; lost CPU 15." in reports[0]
    assert "Hardware" not in reports[1]


def test_a_check_that_was_failing_before_the_job_or_that_a_reload_adds_is_no_fault(node, start):
    node.processors(2, 4, 2).job(7, cpus="0-3").step(0)
    daemon = start(node, "expect: {sockets: 4}")
    daemon.wait_for("health")
    daemon.reload("expect: {sockets: 4, cores: 99}")
    daemon.wait_for("health", 2)
    daemon.ticks()
    assert daemon.get("jobs")["jobs"][0]["node_conditions"]["faults"] == []
