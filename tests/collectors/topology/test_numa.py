"""NUMA nodes in `expect`, and the memory of those that have no CPUs."""

import shutil

import pytest
import yaml

from tests.support import hwloc, shared
from tests.support.running import parse_lines, pick, program
from tests.support.skips import needs

NODES = "sys/devices/system/node"
GIB_IN_KB = 1024 * 1024


@pytest.fixture(autouse=True)
def hardware(node):
    node.processors(2, 2, 2)


@pytest.fixture
def notes(cli):
    def run(root, config=""):
        findings = parse_lines(cli("doctor", "--json", "--root", root, config=config).out)
        own = [each for each in findings if each["check"] in ("gpu_memory", "min_memory")]
        assert all(each["verdict"] == "note" for each in own)
        return {each["check"]: each["found"] for each in own}

    return run


def add_memory(node, number, gpu=None):
    """A driver puts 16 GiB online, beside the node's own 64."""
    node.write(f"{NODES}/node{number}/cpumap", "00000000")
    node.write(f"{NODES}/node{number}/meminfo", f"\nNode {number} MemTotal:  {16 * GIB_IN_KB} kB")
    node.memory(80 * GIB_IN_KB)
    if gpu:
        node.pci(gpu)
        node.write(f"proc/driver/nvidia/gpus/{gpu}/numa_status", f"Node:      {number}")


def test_a_change_of_numa_mode_is_a_problem_that_memory_nodes_cannot_hide(cli, node):
    learned = cli("health", "--learn", "--root", node).out
    assert "\n  numa_nodes: 2\n" in learned
    node.write(f"{NODES}/node0/cpumap", "000000ff")
    add_memory(node, 1)
    outcome = cli("health", "--root", node, config=learned)
    assert outcome[:2] == (1, "expected 2 NUMA nodes with CPUs, found 1\n")


@pytest.mark.parametrize("gpu", ["0000:17:00.0", None], ids=["gpu", "cxl"])
def test_what_is_learned_holds_with_and_without_a_drivers_memory(cli, node, gpu):
    add_memory(node, 2, gpu)
    learned = cli("health", "--learn", "--root", node)
    assert pick(yaml.safe_load(learned.out)["expect"], "numa_nodes", "min_memory") == (2, "64880M")
    assert "leaves out the 16G" in learned.err
    assert cli("health", "--root", node, config=learned.out).out == "healthy\n"
    shutil.rmtree(node.path / NODES / "node2")
    node.memory(64 * GIB_IN_KB)
    assert cli("health", "--root", node, config=learned.out).out == "healthy\n"


def test_the_daemon_teaches_the_same(cli, node, start):
    add_memory(node, 2, "0000:17:00.0")
    daemon = start(node).probed()
    by_daemon = cli("health", "--learn", "--socket", daemon.socket)
    assert by_daemon == cli("health", "--learn", "--root", node)


def test_min_memory_is_still_held_against_all_of_memtotal(cli, node):
    add_memory(node, 2, "0000:17:00.0")
    assert cli("health", "--root", node, config="expect: {min_memory: 79G}").out == "healthy\n"


def test_an_unreadable_size_costs_only_min_memory(cli, node):
    add_memory(node, 2)
    node.write(f"{NODES}/node2/meminfo", "?")
    learned = cli("health", "--learn", "--root", node)
    assert list(yaml.safe_load(learned.out)["expect"])[-1] == "numa_nodes"
    assert "node2/meminfo gives no MemTotal" in learned.err


def test_a_kernel_without_numa_has_one_node(cli, node):
    shutil.rmtree(node.path / NODES)
    assert "\n  numa_nodes: 1\n" in cli("health", "--learn", "--root", node).out


def test_a_file_that_places_no_cpu_gives_no_verdict(cli, node, save):
    file = save("node.xml", hwloc.document().replace('type="PU"', 'type="Misc"'))
    outcome = cli(
        "health",
        "--root",
        node,
        config=f"{{expect: {{numa_nodes: 4}}, topology: {{file: {file}}}}}",
    )
    assert outcome.out == "cannot count the NUMA nodes: xml does not show them\n"


@needs("lstopo-no-graphics")
def test_hwloc_counts_as_sysfs_does_when_a_node_without_cpus_comes_first(cli, node):
    for cpu in range(8):  # hwloc reads masks
        directory = f"sys/devices/system/cpu/cpu{cpu}/topology"
        node.write(f"{directory}/core_siblings", "33" if cpu % 4 < 2 else "cc")
        node.write(f"{directory}/thread_siblings", f"{0x11 << cpu % 4:x}")
    (node.path / NODES / "node0").rename(node.path / NODES / "node8")
    add_memory(node, 0)
    for near in (1, 8):
        (node.path / NODES / f"node0/access0/initiators/node{near}").mkdir(parents=True)
    by_hwloc, by_sysfs = (
        cli("health", "--learn", "--root", node, config=f"topology: {{source: {source}}}").out
        for source in ("hwloc", "sysfs")
    )
    assert by_hwloc == by_sysfs
    assert "\n  numa_nodes: 2\n" in by_hwloc


def test_lstopo_is_told_to_leave_out_gpus_memory_and_needs_no_cpumap(cli, node, save, tmp_path):
    script = f'[ "$HWLOC_KEEP_NVIDIA_GPU_NUMA_NODES" = 0 ] && cat {save("xml", hwloc.document())}'
    config = f"topology: {{source: hwloc, lstopo: {program(tmp_path / 'lstopo', script)}}}"
    node.write(f"{NODES}/node0/cpumap", "?")
    (topology,) = cli("topology", "--json", "--root", node, config=config).records
    assert [domain["numa_node"] for domain in topology["layout"]] == [0, 1]


def test_doctor_notes_gpu_memory_only_while_it_is_online(notes, node):
    assert notes(node) == {}
    add_memory(node, 2, "0000:17:00.0")
    assert notes(node) == {
        "gpu_memory": "MemTotal (80G) includes 16G of GPU memory, in NUMA node 2"
    }
    node.write(f"{NODES}/node2/meminfo", "Node 2 MemTotal: 0 kB")
    assert notes(node) == {}


@pytest.mark.parametrize(("least", "is_noted"), [("64G", False), ("79G", True), ("81G", False)])
def test_doctor_notes_a_min_memory_that_depends_on_a_driver(notes, node, least, is_noted):
    add_memory(node, 2)
    assert list(notes(node, f"expect: {{min_memory: {least}}}")) == ["min_memory"] * is_noted


@pytest.mark.parametrize("archive", shared.files("topology/sysfs/nvidiagpunumanodes.*"))
def test_a_power9_and_its_snapshot_have_gpu_memory(cli, notes, archive, tmp_path):
    (root,) = shared.unpack(archive, tmp_path / "real").iterdir()
    cli("snapshot", tmp_path / "out.tar.gz", "--root", root)
    for each in (root, shared.unpack(tmp_path / "out.tar.gz", tmp_path / "copy")):
        assert notes(each) == {
            "gpu_memory": "MemTotal (342G) includes 90G of GPU memory, in NUMA nodes 250-255"
        }
        expect = cli("health", "--learn", "--json", "--root", each).records[0]["expect"]
        assert pick(expect, "numa_nodes", "min_memory") == (2, "249G")
