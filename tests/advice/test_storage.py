"""`slow_storage`, with the node's figures."""

import pytest
from msgspec.structs import replace

from agent.advice.rules import AdviceSettings
from agent.advice.storage import StorageWait
from agent.records import NodeIoPoint
from tests.support.advice import findings, job, last_part, serial, use
from tests.support.nodes import GIB
from tests.support.records import HOUR

NFS = {"name": "/scratch", "kind": "nfs", "seconds": HOUR, "bytes": 40 * 2**20 * HOUR}
NFS |= {"operations": 50 * HOUR, "operation_seconds": 0.9 * HOUR}
OTHER = NFS | {"name": "/home"}
LIGHT = OTHER | {"operation_seconds": 60}
LUSTRE = {"name": "work", "kind": "lustre", "seconds": HOUR, "operations": 3200 * HOUR}
DISKS = {"io_wait_percent": 70.0, "io_read_bytes": 90 * GIB, "io_write_bytes": 0}


def beside(*file_systems, alone=True, blocked=0.8, make=job, **changes):
    """A job that keeps a tenth of a CPU busy, and whose thread is `blocked` for so much of it."""
    io = {"seconds": HOUR, "alone_seconds": HOUR * alone, "file_systems": file_systems}
    programs = [{"name": "tar", "storage_wait_seconds": blocked * HOUR}]
    return make(**{"node_io": io, "programs": programs, "busy": [0.1] * 10} | changes)


@pytest.mark.parametrize(
    ("run", "text"),
    [
        (
            beside(NFS, LIGHT),
            "It waited on I/O 80% of the time, most likely for /scratch (NFS), where the node made "
            "50 calls a second of 18 ms each and 40M/s. Faster",
        ),
        (
            beside(NFS, alone=False),
            "perhaps for /scratch (NFS), where all the node's jobs together",
        ),
        (
            beside(LUSTRE),
            "most likely for work (Lustre), where the node made 3,200 calls a second.",
        ),
        (beside(LUSTRE, blocked=0), "It probably waited for work (Lustre): its CPUs did little"),
        (beside(LUSTRE, blocked=0, busy=[0.001] * 10), "It probably waited for work"),
        (beside(NFS, programs=None), "It probably waited for /scratch (NFS)"),
        (beside(LIGHT, **DISKS), "80% of the time, most likely for the node's own disks."),
        (beside(NFS, OTHER), "80% of the time. Faster"),
        (beside(NFS, **DISKS), "80% of the time. Faster"),
        (beside(LIGHT), "80% of the time. Faster"),
        (beside(LUSTRE | {"operations": 25 * HOUR}), "80% of the time. Faster"),
        (beside(NFS, io_wait_percent=80.0), "perhaps for /scratch (NFS), where the node made"),
    ],
)
def test_it_names_the_file_system_only_where_one_explains_the_wait(run, text):
    found = findings(run)
    assert text in found["slow_storage"].text
    assert found.keys().isdisjoint({"fewer_cpus", "serial_program", "no_cpu_use"})


@pytest.mark.parametrize(
    "run",
    [
        beside(LUSTRE, blocked=0, alone=False),
        beside(LUSTRE, blocked=0, busy=[1] * 10),
        beside(LUSTRE | {"operations": 30 * HOUR}, blocked=0),
        beside(NFS, blocked=0),
        beside(LUSTRE, blocked=0, busy=[1] * 10, thread_use=[use(1), use(4, seconds=10)]),
    ],
    ids=[
        "a neighbour's calls",
        "its thread is busy",
        "few calls",
        "no thread waited for NFS",
        "more threads for a moment",
    ],
)
def test_the_nodes_figures_alone_do_not_blame_storage(run):
    assert "slow_storage" not in findings(run)


def test_fewer_cpus_are_not_advised_even_with_the_rule_turned_off():

    settings = AdviceSettings(slow_storage=StorageWait(enabled=False))
    assert "fewer_cpus" in findings(beside(blocked=0, make=serial), settings=settings)
    part = last_part(beside(LUSTRE, blocked=0, make=serial), settings=settings)
    assert "fewer_cpus" not in [finding.rule for finding in part.findings]
    assert part.withheld == "it was slowed by waiting"


@pytest.mark.parametrize(("calls_at_the_end", "is_stopped"), [(0, True), (900, False)])
def test_a_job_that_still_calls_its_file_system_has_not_stopped(calls_at_the_end, is_stopped):
    run, calls, points = beside(blocked=0, busy=[8] * 5 + [0] * 5), 0, []
    for number, point in enumerate(run.timeline, 1):
        calls += 360 * (900 if number <= 5 else calls_at_the_end)
        points.append(replace(point, node_io=NodeIoPoint(0, None, 360 * number, None, calls)))
    assert ("stopped_working" in findings(replace(run, timeline=tuple(points)))) == is_stopped
