"""A node that is read in the middle of a change, which is over by the next reading."""

import asyncio
import shutil
from itertools import count

import pytest
from msgspec.structs import replace

from agent.collectors.topology import inspector
from agent.config import Config
from agent.config.settings import Expectations, GpuSettings, TopologySettings
from agent.monitor.monitor import Monitor
from agent.records import Health, TopologyChanged
from tests.support.running import pick, program

CPU = "sys/devices/system/cpu/cpu0/topology"
GPU = "sys/bus/pci/devices/0000:01:00.0"
EXPECT = Expectations(sockets=2, cores=4, threads=8, numa_nodes=2, gpus=2, min_memory=64 * 1024)
CONFIG = "expect: {sockets: 2, cores: 4, threads: 8, numa_nodes: 2, gpus: 2, min_memory: 64G}"
# A file with its text during the change, or None for what is gone.
TEARS = {
    "package": (f"{CPU}/package_cpus_list", "0-1,4"),
    "core": (f"{CPU}/core_cpus_list", "0"),
    "cpu": (CPU, None),
}
GLITCHES = TEARS | {
    "online": ("sys/devices/system/cpu/online", "0-6"),
    "numa": ("sys/devices/system/node/node1/cpumap", "0"),
    "gpu": (GPU, None),
    "driver": (f"{GPU}/driver", None),
    "memory": ("proc/meminfo", "MemTotal: 1024 kB"),
}


@pytest.fixture(autouse=True)
def hardware(node):
    node.processors(2, 2, 2).gpus(2)


@pytest.fixture
def between_readings(monkeypatch):
    """Calls a function in place of each of the inspector's pauses."""

    def call(function):
        async def pause(seconds):
            function()

        monkeypatch.setattr(inspector.asyncio, "sleep", pause)

    return call


@pytest.fixture
def disturb(node):
    """Begins a change, and returns the function that undoes it."""

    def begin(path, text):
        place, saved = node.path / path, node.path / "saved"
        place.rename(saved)
        if text:
            node.write(path, text)
        return lambda: saved.rename(place)

    return begin


@pytest.mark.parametrize("glitch", GLITCHES.values(), ids=GLITCHES)
def test_the_command_looks_again(cli, node, disturb, between_readings, glitch):
    between_readings(disturb(*glitch))
    assert cli("health", "--root", node, config=CONFIG) == (0, "healthy\n", "")


@pytest.mark.parametrize("is_at_start", [True, False], ids=["at-start", "later"])
@pytest.mark.parametrize("glitch", GLITCHES.values(), ids=GLITCHES)
def test_the_daemon_looks_again(node, disturb, between_readings, glitch, is_at_start):
    emitted = []

    async def scenario():
        config = Config(root=str(node.path), expect=EXPECT)
        monitor = Monitor(config, lambda *records: emitted.extend(records))
        if not is_at_start:
            await monitor.probe()
        between_readings(disturb(*glitch))
        await monitor.tick()
        await monitor.probe()
        await monitor.tick()
        monitor.close()
        return monitor.snapshot().health, monitor.needs_probe

    assert asyncio.run(scenario()) == (Health(healthy=True, problems=()), False)
    assert [record for record in emitted if isinstance(record, Health | TopologyChanged)] == []


@pytest.mark.parametrize("tear", TEARS.values(), ids=TEARS)
def test_a_torn_reading_is_not_learned(cli, node, disturb, between_readings, tear):
    whole = cli("health", "--learn", "--root", node)
    between_readings(disturb(*tear))
    assert cli("health", "--learn", "--root", node) == whole


@pytest.mark.parametrize("tear", TEARS.values(), ids=TEARS)
def test_files_that_keep_disagreeing_give_no_verdict(cli, node, disturb, between_readings, tear):
    disturb(*tear)
    between_readings(lambda: None)
    outcome = cli("health", "--root", node, config=CONFIG)
    assert outcome.status == 1
    assert {line[:17] for line in outcome.out.splitlines()} == {"cannot count the "}


def test_hardware_that_keeps_changing_gives_no_verdict(cli, node, between_readings):
    gibibytes = count(2)
    node.memory(2**20)
    between_readings(lambda: node.memory(next(gibibytes) * 2**20))
    assert cli("health", "--root", node, config=CONFIG)[:2] == (
        1,
        "cannot check the hardware: the hardware was still changing after 10 readings\n",
    )


def test_memory_that_never_rests_hides_no_verdict(cli, node, between_readings):
    total_kb = count(65 * 2**20)
    between_readings(lambda: node.memory(next(total_kb)))
    shutil.rmtree(node.path / GPU)
    assert cli("health", "--root", node, config=CONFIG).out == "expected 2 GPUs, found 1\n"


def test_a_good_node_is_read_once(cli, node, between_readings):
    pauses = []
    between_readings(lambda: pauses.append(1))
    assert (cli("health", "--root", node, config=CONFIG).status, pauses) == (0, [])


@pytest.mark.parametrize("source", ["auto", "hwloc"])
def test_the_second_look_does_not_wait_for_a_failed_lstopo(cli, tmp_path, source):
    lstopo = program(tmp_path / "lstopo", f"echo run >>{tmp_path}/runs; exit 1")
    config = f"expect: {{min_memory: 900T}}\ntopology: {{source: {source}, lstopo: {lstopo}}}"
    assert cli("health", "--root", "/", config=config).out.startswith("expected at least 900T")
    assert (tmp_path / "runs").read_text() == "run\n"


@pytest.mark.parametrize("name", ["gpu", "driver", "memory"])
def test_a_loss_that_lasts_is_found_by_a_tick(node, start, disturb, name):
    daemon = start(node, CONFIG + "\ntopology: {interval: 1h}").probed()
    undo = disturb(*GLITCHES[name])
    assert daemon.wait_for("health")["problems"][0].startswith("expected ")
    undo()
    assert pick(daemon.wait_for("health", 2), "healthy", "problems") == (True, [])


def test_new_expectations_are_not_held_against_the_old_way_of_counting(node):
    async def scenario():
        monitor = Monitor(config := Config(root=str(node.path), expect=EXPECT))
        await monitor.probe()
        counting = TopologySettings(gpus=GpuSettings(exclude=("10de",)))
        monitor.configure(replace(config, topology=counting, expect=Expectations(gpus=0)))
        before = monitor.snapshot().health
        await monitor.probe()
        return before, monitor.snapshot().health

    assert asyncio.run(scenario()) == (None, Health(healthy=True, problems=()))
