import pytest

from tests.support.running import pick, program
from tests.support.shared import each_bundled_root


@pytest.fixture
def gpus(node):
    return node.processors(2, 2, 2).gpus(4)


@each_bundled_root
def test_a_node_is_healthy_by_what_was_learned_from_it(cli, root):
    learned = cli("health", "--learn", "--root", root).out
    for key in ("sockets", "cores", "threads", "numa_nodes", "gpus", "min_memory"):
        assert f"\n  {key}: " in learned
    assert cli("health", "--root", root, config=learned) == (0, "healthy\n", "")


def test_what_was_learned_allows_a_new_kernel_but_not_a_lost_dimm(cli, node, gpus):
    learned = cli("health", "--learn", "--root", node).out
    for lost_kb, status in ((200_000, 0), (2 * 1024 * 1024, 1)):
        node.memory(64 * 1024 * 1024 - lost_kb)
        assert cli("health", "--root", node, config=learned).status == status


@pytest.mark.parametrize(
    ("expect", "problems"),
    [
        ("gpus: 5", ["expected 5 GPUs, found 4"]),
        (
            "sockets: 1, cores: 8, threads: 8",
            ["expected 1 socket, found 2", "expected 8 cores, found 4"],
        ),
        ("gpus: 0", ["expected 0 GPUs, found 4"]),
        ("min_memory: 128G", ["expected at least 128G of memory, found 64G"]),
        ("min_memory: 65537", ["expected at least 65537M of memory, found 65536M"]),
        ("min_memory: 64G, gpus: 4, gpu_pci_id: [10DE]", []),
        (
            "gpu_pci_id: '10de:20b5'",
            [f"expected GPU 0000:0{n}:00.0 to be 10de:20b5, found 10de:2330" for n in range(4)],
        ),
    ],
)
def test_each_problem_is_a_line(cli, node, gpus, expect, problems):
    outcome = cli("health", "--root", node, config=f"expect: {{{expect}}}")
    assert outcome.status == (1 if problems else 0)
    assert outcome.out.splitlines() == (problems or ["healthy"])


def test_an_expected_gpu_needs_a_driver(cli, node, gpus):
    (gpus[2] / "driver").unlink()
    assert cli("health", "--root", node).status == 0
    outcome = cli("health", "--root", node, config="expect: {gpus: 4}")
    assert outcome.status == 1
    assert outcome.out == "expected a driver on GPU 0000:02:00.0, found none; is it off the bus?\n"


def test_learning_says_what_the_block_fails_or_lacks(cli, node, gpus):
    assert cli("health", "--learn", "--root", node).err == ""
    (gpus[2] / "driver").unlink()
    warning = "fails that block: expected a driver on GPU 0000:02:00.0"
    assert warning in cli("health", "--learn", "--root", node).err
    (gpus[2] / "class").write_text("?")
    outcome = cli("health", "--learn", "--root", node)
    assert "gpus" not in outcome.out
    assert outcome.err.startswith(f"node-agent: no gpus: {gpus[2]}/class: ")


def test_what_cannot_be_counted_is_not_taken_for_right(cli, node):
    outcome = cli("health", "--root", node, config="expect: {gpus: 0}")
    assert outcome[:2] == (1, "cannot count the GPUs: sysfs does not show them\n")
    assert "gpus" not in cli("health", "--learn", "--root", node).out


def test_each_turn_is_one_event_and_the_socket_agrees(node, start, cli, gpus):
    daemon = start(node, "expect: {gpus: 4}\ntopology: {interval: 0.05}").probed()
    assert cli("health", "--socket", daemon.socket) == (0, "healthy\n", "")
    gpus[0].rename(node.path / "pulled")
    turn = daemon.wait_for("health")
    assert pick(turn, "healthy", "level") == (False, "warning")
    assert turn["problems"] == ["expected 4 GPUs, found 3"]
    assert cli("health", "--socket", daemon.socket) == (1, "expected 4 GPUs, found 3\n", "")
    daemon.ticks(3)
    (node.path / "pulled").rename(gpus[0])
    daemon.wait_for("health", healthy=True, problems=[], level="info")
    daemon.ticks(3)
    assert len(daemon.lines("health")) == 2


def test_a_node_that_cannot_be_sampled_is_unhealthy(node, start):
    daemon = start(node)
    (node.path / "proc/meminfo").unlink()
    assert daemon.wait_for("health")["problems"][0].startswith("cannot sample the node: ")


def test_there_is_no_verdict_before_the_first_probe(node, start, cli, tmp_path):
    lstopo = program(tmp_path / "lstopo", "exec sleep 600")
    daemon = start(node, f"expect: {{gpus: 4}}\ntopology: {{source: hwloc, lstopo: {lstopo}}}")
    daemon.ticks()
    assert cli("health", "--socket", daemon.socket)[:2] == (1, "")
    assert daemon.lines("health") == []
    assert daemon.stop() == 0


def test_a_gpu_that_only_its_driver_lists_is_a_problem(cli, node, gpus):
    node.write("proc/driver/nvidia/gpus/0000:31:00.0/information", "Model: \t A100")
    assert cli("topology", "--json", "--root", node).records[0]["gpu_devices"][4]["model"] == "A100"
    outcome = cli("health", "--root", node, config="expect: {gpus: 5}")
    assert outcome.status == 1
    assert outcome.out == "expected GPU 0000:31:00.0 on the bus, but only its driver lists it\n"


def test_a_failing_probe_is_a_problem_with_its_cause(node, start, cli, gpus):
    daemon = start(node, "expect: {gpus: 4}").probed()
    daemon.reload("expect: {gpus: 4}\ntopology: {file: /absent.xml}")
    assert daemon.wait_for("health")["problems"] == [
        "cannot check the hardware: /absent.xml: No such file or directory"
    ]
    assert cli("health", "--learn", "--socket", daemon.socket)[:2] == (1, "")


def test_a_failing_probe_gives_no_verdict_on_the_last_topology(node, start, gpus):
    daemon = start(node, "expect: {gpus: 4}").probed()
    daemon.reload("expect: {gpus: 5}\ntopology: {source: hwloc, lstopo: /absent}")
    failed = ["cannot check the hardware: cannot run /absent: No such file or directory"]
    daemon.wait_for("health", problems=failed)
    assert daemon.get("health")["problems"] == failed
