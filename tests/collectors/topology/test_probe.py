import os
import shutil

import pytest

from tests.support import hwloc
from tests.support.running import pick, program, until


@pytest.fixture
def topology_of(cli, node):
    return lambda config="": cli("topology", "--json", "--root", node, config=config).records[0]


@pytest.mark.parametrize(
    ("pci_id", "class_id", "rule", "gpus"),
    [
        ("10de:2330", "0302", "", 1),
        ("1002:74a1", "1200", "", 1),
        ("8086:0bd5", "0380", "", 1),
        ("10de:22a3", "0680", "", 0),  # NVSwitch
        ("1002:515e", "0300", "", 0),  # a console chip
        ("8086:1020", "1200", "", 0),
        ("1af4:1050", "0380", "", 0),
        ("1af4:1050", "0380", "include: ['1AF4:1050']", 1),
        ("1af4:1050", "0380", "include: [1af4]", 1),
        ("1af4:1000", "0200", "include: [1af4]", 0),
        ("8086:4680", "0300", "exclude: ['8086:4680']", 0),
        ("8086:4680", "0300", "exclude: [8086], include: ['8086:4680']", 0),
    ],
)
def test_a_gpu_is_told_by_its_pci_ids_and_the_configs_rules(
    node, topology_of, pci_id, class_id, rule, gpus
):
    node.pci("0000:17:00.0", pci_id, class_id)
    assert topology_of(f"topology: {{gpus: {{{rule}}}}}")["gpus"] == gpus


def test_a_virtual_function_is_no_gpu_of_its_own(node, topology_of):
    node.pci("0000:17:00.0")
    (node.pci("0000:17:00.4") / "physfn").symlink_to("../0000:17:00.0")
    assert topology_of()["gpus"] == 1


def test_only_sysfs_can_tell_a_virtual_function_in_xml(node, topology_of, save, tmp_path):
    node.pci("0000:17:00.0")
    (node.pci("0000:17:00.4") / "physfn").symlink_to("../0000:17:00.0")
    file = save("node.xml", hwloc.document(hwloc.pci(), hwloc.pci("0000:17:00.4")))
    lstopo = program(tmp_path / "lstopo", f"cat {file}")
    assert topology_of(f"topology: {{source: hwloc, lstopo: {lstopo}}}")["gpus"] == 1
    assert topology_of(f"topology: {{file: {file}}}")["gpus"] == 2


def test_what_sysfs_does_not_show_is_null(node, topology_of):
    topology = topology_of()
    assert pick(topology, "sockets", "threads", "numa_nodes", "gpus", "licenses") == (None,) * 5


def test_a_broken_pci_file_costs_only_the_gpu_count(node, cli):
    (node.processors(2, 2, 2).pci("0000:17:00.0") / "class").write_text("?")
    outcome = cli("topology", "--json", "--root", node)
    assert pick(outcome.records[0], "sockets", "gpus") == (2, None)
    assert "0000:17:00.0/class: expected a hex id" in outcome.err


def test_a_file_in_the_config_ends_a_failure_to_read_pci(node, start, save):
    (node.pci("0000:17:00.0") / "class").write_text("?")
    daemon = start(node, "expect: {gpus: 1}")
    daemon.wait_for("health", healthy=False)
    file = save("node.xml", hwloc.document(hwloc.pci()))
    daemon.reload(f"expect: {{gpus: 1}}\ntopology: {{file: {file}}}")
    daemon.wait_for("health", healthy=True)
    assert daemon.get("status")["failed_sources"] == {}


def test_lstopo_is_asked_for_the_whole_system_and_linux_alone(node, topology_of, tmp_path):
    (tmp_path / "answer").write_text(hwloc.document(hwloc.pci(), sockets=3))
    lstopo = program(
        tmp_path / "lstopo", f'echo "$HWLOC_COMPONENTS $*" >{tmp_path}/asked; cat {tmp_path}/answer'
    )
    assert topology_of(f"topology: {{lstopo: {lstopo}}}")["source"] == "sysfs"  # it is a fake root
    topology = topology_of(f"topology: {{source: hwloc, lstopo: {lstopo}}}")
    assert pick(topology, "source", "sockets", "gpus") == ("hwloc", 3, 1)
    backends, *flags = (tmp_path / "asked").read_text().split()
    assert all(name.startswith("linux") for name in backends.removesuffix(",stop").split(","))
    assert {"--whole-system", "--input", str(node.path)} <= set(flags)


def test_the_config_can_name_a_file(topology_of, tmp_path):
    (tmp_path / "node.xml").write_text(hwloc.document(sockets=4))
    topology = topology_of(f"topology: {{file: {tmp_path}/node.xml}}")
    assert pick(topology, "source", "sockets") == ("xml", 4)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo broken >&2; exit 3", "ended with status 3: broken"),
        ("echo '<topo'", "line 1"),
        ("yes", "more than 64 MiB"),
    ],
)
def test_a_failing_lstopo_gives_way_to_sysfs_unless_it_was_forced(cli, tmp_path, script, message):
    lstopo = program(tmp_path / "lstopo", script)
    command = ("topology", "--json", "--root", "/")
    auto = cli(*command, config=f"topology: {{source: auto, lstopo: {lstopo}}}")
    forced = cli(*command, config=f"topology: {{source: hwloc, lstopo: {lstopo}}}")
    assert auto.records[0]["source"] == "sysfs"
    assert (forced.status, forced.out) == (1, "")
    assert message in auto.err
    assert message in forced.err


def test_a_hung_lstopo_is_ended_and_delays_nothing(node, start, tmp_path):
    lstopo = program(tmp_path / "lstopo", f"echo $$ >{tmp_path}/pid; exec sleep 600")
    daemon = start(node, f"topology: {{source: hwloc, lstopo: {lstopo}, timeout: 1h}}")
    daemon.ticks()
    assert daemon.ask("/v1/topology")[0] == 503
    pid = until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text().strip())
    assert daemon.stop() == 0
    until(lambda: not os.path.exists(f"/proc/{pid}/exe"), "lstopo to be gone")

    daemon = start(
        node, f"topology: {{source: hwloc, lstopo: {lstopo}, timeout: 0.2, interval: 0.1}}"
    )
    assert "gave no answer in 0.2 s" in daemon.wait_for("source_failed", source="topology")["error"]
    (tmp_path / "answer").write_text(hwloc.document())
    shutil.move(program(tmp_path / "mended", f"cat {tmp_path}/answer"), lstopo)
    daemon.wait_for("source_recovered", source="topology")
    assert daemon.wait_for("topology")["sockets"] == 2
    until(lambda: daemon.ask("/v1/topology")[1].get("sockets") == 2, "the socket to agree")
