import asyncio
import shutil

import pytest
from msgspec.structs import replace

from agent.collectors.topology import inspector
from agent.collectors.topology.drift import Drift
from agent.collectors.topology.files import read_topology
from agent.collectors.topology.survey import Survey
from agent.config.settings import Expectations, GpuSettings, TopologySettings
from agent.node.root import Root
from agent.records import TopologyChanged
from agent.runtime.sources import Sources
from tests.support import hwloc
from tests.support.running import pick

OFTEN = "topology: {interval: 0.05}"


@pytest.fixture
def gpus(node):
    node.processors(2, 2, 2).pci("0000:00:00.0", "8086:09a2", "0600", driver=None)
    return [node.pci(f"0000:{slot}:00.0") for slot in (17, 31)]


def changes(daemon):
    """Every change, once some more probes have had the chance to repeat one."""
    daemon.wait_for("topology", len(daemon.lines("topology")) + 3)
    return [line["changes"] for line in daemon.lines("topology_changed")]


def test_a_gpu_that_goes_and_comes_is_named_once_each_time(node, start, gpus):
    daemon = start(node, OFTEN).probed()
    gpus[1].rename(node.path / "pulled")
    assert pick(daemon.wait_for("topology_changed"), "gpus", "level") == (1, "warning")
    (node.path / "pulled").rename(gpus[1])
    daemon.wait_for("topology_changed", gpus=2)
    assert changes(daemon) == [
        ["lost GPU 0000:31:00.0 (10de:2330)"],
        ["gained GPU 0000:31:00.0 (10de:2330)"],
    ]


def test_cpus_and_memory_refresh_the_topology_at_once(node, start, gpus):
    daemon = start(node, "topology: {interval: 1h}").probed()
    node.online("0-1,4-5")
    changed = daemon.wait_for("topology_changed")
    assert changed["changes"] == ["lost CPUs 2-3,6-7", "lost sockets: 1, which makes 1"]
    assert pick(daemon.get("topology"), "sockets", "threads") == (1, 4)
    node.memory(48 * 1024 * 1024)
    changed = daemon.wait_for("topology_changed", 2)
    assert changed["changes"] == ["lost memory: 16G, which makes 48G"]
    daemon.ticks(5)
    assert (len(daemon.lines("topology")), len(daemon.lines("topology_changed"))) == (3, 2)


def test_a_failed_probe_is_no_change_and_hides_none(node, start, gpus):
    daemon = start(node, OFTEN).probed()
    for file in (gpus[0] / "class", node.path / "sys/devices/system/cpu/online"):
        good = file.read_text()
        file.write_text("?")
        daemon.wait_for("source_failed", source="pci" if file.name == "class" else "topology")
        file.write_text(good)
    assert changes(daemon) == []
    (gpus[0] / "class").write_text("?")
    daemon.wait_for("source_failed", 2, source="pci")
    gpus[0].rename(node.path / "pulled")
    daemon.wait_for("topology_changed")
    assert changes(daemon) == [["lost GPU 0000:17:00.0 (10de:2330)"]]


def test_sockets_are_not_compared_while_sysfs_disagrees_with_itself(node, start, gpus):
    daemon = start(node, OFTEN).probed()
    for cpu in (2, 3, 6, 7):
        shutil.rmtree(node.path / f"sys/devices/system/cpu/cpu{cpu}/topology")
    assert changes(daemon) == []


def test_counting_in_another_way_is_no_change(node, start, gpus):
    daemon = start(node, OFTEN).probed()
    daemon.reload("topology: {interval: 0.05, gpus: {exclude: [10de]}}")
    daemon.wait_for("topology", gpus=0)
    assert changes(daemon) == []


def test_a_device_that_is_back_by_the_second_reading_is_no_change(node, gpus, monkeypatch):
    emitted = []

    async def scenario():
        watched = inspector.Inspector(Root(str(node.path)), Sources(emitted.append), emitted.append)
        await watched.inspect(TopologySettings(), Expectations())
        gpus[0].rename(node.path / "rescanning")
        await watched.inspect(TopologySettings(), Expectations())

    async def rescan_ends(seconds):
        (node.path / "rescanning").rename(gpus[0])

    monkeypatch.setattr(inspector.asyncio, "sleep", rescan_ends)
    asyncio.run(scenario())
    assert [record.gpus for record in emitted] == [2, 2]
    assert not any(isinstance(record, TopologyChanged) for record in emitted)


def test_only_like_is_compared_with_like_and_a_change_is_told_once():
    def told(source, gpus):
        xml = hwloc.document(*hwloc.gpus(gpus))
        topology = replace(read_topology(iter([xml.encode()]), GpuSettings()), source=source)
        reading = Survey(frozenset(range(4)), 1024, topology)
        found = drift.changes(reading)
        drift.accept(reading)
        return len(found)

    drift = Drift()
    readings = [("hwloc", 4), ("sysfs", 5), ("hwloc", 4), ("sysfs", 4), ("hwloc", 3), ("hwloc", 2)]
    assert [told(*reading) for reading in readings] == [0, 0, 0, 1, 0, 1]
