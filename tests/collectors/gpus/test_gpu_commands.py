"""What the commands and the metrics show of the GPUs."""

import subprocess

import pytest

from tests.support import shared
from tests.support.gpus import gpu_job, process_in, stranger
from tests.support.nodes import GIB
from tests.support.nvml import ADDRESSES, instances, working
from tests.support.running import exchange, parse_lines, pick
from tests.support.shared import GPU_NODE
from tests.support.skips import needs

TABLE = """\
GPU BUSY SM USED MEMORY POWER JOBS STATE
0000:17:00.0 86% - 31G 80G 247W 4711 in use
0000:31:00.0 0% - 0 80G 44W 4711 IDLE
0000:b1:00.0 0% - 12G 80G 63W 4712 IDLE
0000:ca:00.0 0% - 0 80G 43W - free
These figures are replayed from a snapshot.
"""


def words(text):
    return "".join(" ".join(line.split()) + "\n" for line in text.splitlines() if "──" not in line)


@pytest.fixture
def gpus(node, nvidia):
    """Job 7 has both GPUs, and works on the first."""
    scenario = nvidia(2)
    scenario.work = working(0, {process_in(gpu_job(node, 7, [0, 1]).step(0)): (80, GIB)})
    scenario.set(*scenario.work)
    return scenario


@pytest.fixture
def ask(cli, node, gpu_config):
    return lambda *command, **settings: cli(*command, "--root", node, config=gpu_config(**settings))


def findings(outcome):
    return {finding["check"]: finding for finding in parse_lines(outcome.out)}


def test_the_bundled_node_shows_use_and_names_its_idle_gpus(cli):
    assert words(cli("gpus", "--root", GPU_NODE).out) == TABLE
    assert words(cli("jobs", "--root", GPU_NODE).out).endswith(
        "4711: GPU 0000:31:00.0 was never opened\n4712: GPU 0000:b1:00.0 is held but idle\n"
    )
    assert "70G 2 86%\n" in words(cli("steps", "--root", GPU_NODE).out)
    assert "0% ██░░░░░░░░ 12G 80G IDLE B\n" in words(cli("top", "--root", GPU_NODE).out)


def test_a_command_with_no_daemon_makes_one_reading(node, gpus, ask):
    gpus.set(*gpus.work, f"1 proc {stranger(node)} {3 * GIB}")
    assert [pick(gpu, "busy_percent", "jobs") for gpu in ask("gpus", "--json").records] == [
        (80.0, ["7"]),
        (0.0, ["7"]),
    ]
    assert f"GPU {ADDRESSES[1]}: processes outside any job hold 3G" in ask("gpus").out


def test_a_node_without_gpus_says_so(ask):
    assert ask("gpus")[:2] == (0, "No GPUs: this node has none.\n")
    checked = ask("gpus", "--check")
    assert (checked.status, "no GPU to read" in checked.err) == (1, True)


def test_a_gpu_of_another_vendor_has_its_allocation_and_no_use(node, ask):
    node.pci(ADDRESSES[0], "8086:0bd5", "0380", driver="i915")
    gpu_job(node, 7, [0]).step(0)
    assert pick(ask("jobs", "--json").records[0], "gpus", "gpu_busy_percent") == (1, None)
    assert "only NVIDIA's and AMD's" in findings(ask("doctor", "--json"))["gpu_use"]["found"]


def test_a_snapshot_replays_its_reading_with_no_library(cli, gpus, ask, tmp_path):
    assert ask("snapshot", tmp_path / "out.tar.gz").status == 0
    copy = shared.unpack(tmp_path / "out.tar.gz", tmp_path / "copy")
    assert cli("gpus", "--json", "--root", copy).records == ask("gpus", "--json").records
    (job,) = cli("jobs", "--json", "--root", copy).records
    assert pick(job, "gpu_busy_percent", "gpus_idle") == (40.0, 1)


@pytest.mark.parametrize("text", ["", '{"version": 2}', '{"version": 1, "reading": []}'])
def test_a_bad_saved_reading_costs_only_the_gpus_figures(cli, node, gpus, text):
    node.write("node-agent-gpus.json", text)
    outcome = cli("gpus", "--root", node)
    assert (outcome.status, "node-agent-gpus.json: " in outcome.err) == (1, True)
    assert cli("jobs", "--json", "--root", node).records[0]["gpus"] == 2


def test_the_check_prints_each_call_with_its_result_and_time(gpus, ask):
    gpus.set(*gpus.work, "1 power !999")
    checked = ask("gpus", "--check")
    calls = [line.partition(" ms ")[2] for line in words(checked.out).splitlines()]
    assert checked.status == 0
    assert calls[1:4:2] == ["nvmlInit: ok", "nvmlSystemGetDriverVersion: ok: 580.65.06"]
    assert calls.count(f"{ADDRESSES[1]} nvmlDeviceGetPowerUsage: UNKNOWN") == 2
    assert calls.count(f"{ADDRESSES[0]} nvmlDeviceGetRemappedRows: NOT_SUPPORTED") == 1
    assert "80% busy, SMs -, 0 of 80G; processes: 1, of which 1 in a known cgroup" in checked.out


def test_the_check_names_a_call_that_hangs(gpus, ask):
    gpus.set("1 power hang")
    checked = ask("gpus", "--check", timeout=1)
    assert checked.status == 1
    assert f"{ADDRESSES[1]}: nvmlDeviceGetPowerUsage gave no answer in 1 s" in checked.err


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("sys init !9", "driver is not loaded"),
        ("sys init !18", "LIB_RM_VERSION_MISMATCH"),
        ("1 * !4", "DeviceAllow=char-195"),
        ("1 energy !4", "NVML denies nvmlDeviceGetTotalEnergyConsumption"),
        ("1 * !15", f"expected GPU {ADDRESSES[1]} to work, found that it is lost"),
        ("0 power crash", "the reader died"),
    ],
)
def test_doctor_names_what_blocks_a_reading(gpus, ask, line, named):
    gpus.set(line, *gpus.work)
    outcome = ask("doctor", "--json")
    assert [each["verdict"] for each in parse_lines(outcome.out) if named in each["found"]] == [
        "gap"
    ]


def test_doctor_names_a_missing_library_a_pause_and_an_unknown_order(node, cli, nvidia, ask):
    nvidia(2, minors=(1, 0))
    assert "gpus: {order: pci}" in findings(ask("doctor", "--json"))["gpu_order"]["command"]
    assert "gpu_order" not in findings(ask("doctor", "--json", order="pci"))
    missing = cli("doctor", "--json", "--root", node, config="gpus: {nvml_library: /none.so}")
    assert "or set gpus.nvml_library" in missing.out
    assert cli("gpus", "--pause", "--root", node).status == 0
    assert findings(ask("doctor", "--json"))["gpu_use"]["fix"] == "node-agent gpus --resume"


@pytest.mark.parametrize(
    ("gres", "address"),
    [
        ("NodeName=n[1-4] CPUs=16 Gres=gpu:a100:2,shard:8", ADDRESSES[1]),
        ("NodeName=n[1-4] CPUs=16 Gres=gpu:a100:1", None),
        ("nodename=DEFAULT gres=gpu\r\nNodeName=n1 CPUs=16", None),
        ("NodeName=n2 Gres=gpu:1", ADDRESSES[1]),
    ],
)
def test_an_index_names_a_gpu_only_if_slurm_has_them_all(node, nvidia, ask, gres, address):
    nvidia(2)
    node.write("etc/slurm/slurm.conf", gres)
    gpu_job(node, 7, [1]).step(0)
    assert ask("jobs", "--json").records[0]["gpu_use"][0]["address"] == address


@pytest.mark.parametrize(
    ("order", "error"),
    [
        ("[pci, minor]", "but not a mixture"),
        ("[GPU-1, gpu-1]", "has a GPU twice"),
        ("[0, 1]", "gpus.order"),
        ("bus", "expected pci, minor, or a GPU's PCI address"),
    ],
)
def test_an_order_that_makes_no_sense_is_refused(ask, order, error):
    outcome = ask("gpus", order=order)
    assert (outcome.status, error in outcome.err) == (2, True)


def test_an_order_may_have_addresses_as_nvidia_smi_prints_them(node, nvidia, ask):
    nvidia(4)
    gpu_job(node, 7, [0]).step(0)
    (job,) = ask("jobs", "--json", order="['00000000:B1:00.0']").records
    assert job["gpu_use"][0]["address"] == "0000:b1:00.0"


@needs("promtool")
def test_the_metrics_have_each_gpu_and_each_jobs_part(node, gpus, start, gpu_config):
    gpus.set(*gpus.work, *instances(1, {0: 3}))
    daemon = start(node, gpu_config(order="pci"), env=gpus.env)
    daemon.wait_for("gpu_sample", 10, busy_percent=80.0)
    _, body = exchange(daemon.socket, b"GET /metrics HTTP/1.0\r\n\r\n")
    subprocess.run(["promtool", "check", "metrics"], input=body, check=True)
    series = dict(line.rsplit(" ", 1) for line in body.decode().splitlines())
    assert float(series[f'node_agent_gpu_busy_ratio{{address="{ADDRESSES[0]}"}}']) == 0.8
    part = f'{{address="{ADDRESSES[1]}",gpu_instance="3"}}'
    assert float(series[f"node_agent_gpu_memory_total_bytes{part}"]) == 10 * GIB
    assert f"node_agent_gpu_busy_ratio{part}" not in series
    (idle,) = (name for name in series if name.startswith("node_agent_job_gpu_idle{"))
    assert ('job_id="7"' in idle, ADDRESSES[0] in idle, float(series[idle])) == (True, True, 0)
