"""What a report and a job's page say of energy and I/O."""

import re

import pytest

from tests.support import meters
from tests.support.nodes import MIB
from tests.support.pages import AS_SHOWN, HOSTILE, Read
from tests.support.records import HOUR, fields, text_of

METERED = {"energy_joules": 1.8e6, "energy_basis": "measured", "energy_source": "cray"}
METERED |= {"energy_seen_seconds": HOUR, "cpu_scaling": 25}
SHARED = METERED | {"energy_basis": "apportioned", "energy_source": "rapl"}


@pytest.fixture
def report(cli, save):
    def report(lines, *flags):
        out = cli("report", 7, *flags, "--from", save("log", text_of(lines))).out
        return Read(out).text if flags else " ".join(out.split())

    return report


@pytest.mark.parametrize(
    ("nodes", "text"),
    [
        (
            [METERED | {"carbon_grams": 150}],
            "500 Wh (150 g of CO2e), measured, since it had its node alone. The meter is Cray's",
        ),
        (
            [SHARED],
            "500 Wh, apportioned: on a node with other jobs, it is charged its CPUs' share (25%) "
            "of the node's energy. The meter is RAPL, which leaves out GPUs, fans and disks.",
        ),
        ([METERED, SHARED, {}], "1 kWh for 2 of its 3 nodes, apportioned for 1 node: on a"),
        ([METERED | {"energy_seen_seconds": 900}], "500 Wh in the 25% of its time that was read"),
    ],
)
def test_energy_says_how_it_is_known(report, nodes, text):
    lines = [fields(host=f"n{number}", **own) for number, own in enumerate(nodes)]
    assert f"Energy {text}" in report(lines)
    assert f"Energy {text}" in report(lines, "--html")


def life(own=0, storage=0, calls=0, network=0, name="/scratch"):
    """A job whose I/O, at these rates, is in the second half of its hour."""
    for seconds in range(360, HOUR + 1, 360):
        busy = max(0, seconds - HOUR // 2)
        load = {"name": name, "kind": "nfs", "seconds": busy, "bytes": storage * busy}
        load |= {"operations": calls * busy, "operation_seconds": calls * busy / 500}
        io = {"seconds": seconds, "network_bytes": network * busy, "storage_bytes": load["bytes"]}
        io |= {"storage_operations": load["operations"], "file_systems": [load]}
        io |= {"network_seconds": seconds, "storage_seconds": seconds}
        event = "job_ended" if seconds == HOUR else "job_sample"
        yield fields(event, seconds=seconds, node_io=io, io_read_bytes=own * busy, io_write_bytes=0)


def test_the_jobs_own_io_and_the_nodes_are_told_apart(report):
    lines = list(life(own=8 * MIB, storage=40 * MIB, calls=900, network=50 * MIB))
    text, page = report(lines), report(lines, "--html")
    for each in (text, page):
        assert "Disks it read 14.1G from local disks, and wrote 0" in each
        assert (
            "Node I/O of the whole node, with other jobs': /scratch (NFS), 900 calls a second of "
            "2 ms each and 40M/s, for 30m00s; networks, 25M/s on average"
        ) in each
    labels = (
        "CPUs 8 ┤",
        "Own 8M ┤",
        "Node's 40M ┤",
        "Node's 900 ┤",
        "Node's 50M ┤",
        "Memory 16G ┤",
    )
    assert [text.index(label) for label in labels] == sorted(text.index(label) for label in labels)
    assert "The whole node's NFS" in page


def test_little_io_is_not_mentioned(report):
    text = report(life(own=10, storage=1000, calls=1, network=9000))
    assert [word for word in ("Disks", "Node", "Own", "Energy") if word in text] == []


def test_a_file_systems_name_stays_text(report):
    assert AS_SHOWN in report(life(calls=900, name=HOSTILE), "--html")


def test_node_shows_the_power_and_the_traffic(cli, node, start):
    meters.acpi(node, 1200), meters.nfs(node, meters.nfs_mount("/a"))
    (daemon := start(node)).ticks()
    out = " ".join(cli("node", "--socket", daemon.socket).out.split())
    assert re.search(r"Power 1,[12]\d\d W; the meter is ACPI's, of the whole node", out)
    assert "I/O /a (nfs): 0/s in, 0/s out, 0 calls a second" in out
