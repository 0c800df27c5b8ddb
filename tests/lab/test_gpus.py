"""The unit's device filter, and a real job's processes on the stand-in for NVIDIA's library."""

import json
import re
from pathlib import Path

import guest
import nvml
import pytest
from guest import EXAMPLES, get, lines, main_pid, sh, submit, until

GIB = 1024**3
DROP_IN = Path("/etc/systemd/system/node-agent.service.d/gpus.conf")
OPEN_EACH = """
import errno, glob, json, os
def result(path):
    try:
        os.close(os.open(path, os.O_RDWR))
    except OSError as error:
        return errno.errorcode[error.errno]
    return "opened"
results = {os.path.basename(path): result(path) for path in glob.glob("/dev/stand-in/*")}
print(json.dumps({"event": "opened", "results": results}))
"""


@pytest.fixture
def restart_with():
    """Restarts the agent with these lines added to its unit, for the length of one check."""

    def restart_with(*settings):
        DROP_IN.parent.mkdir(exist_ok=True)
        DROP_IN.write_text("\n".join(["[Service]", *settings, ""]))
        sh("systemctl daemon-reload && systemctl restart node-agent")

    yield restart_with
    sh(f"rm -rf {DROP_IN.parent}")
    guest.CONFIG.write_text("")
    sh("systemctl daemon-reload && systemctl restart node-agent")


def test_the_unit_admits_the_gpus_devices_and_no_others(restart_with):
    """With no driver behind it, a device that the filter admits gives ENXIO, and not EPERM."""
    disk = sh("cat /sys/block/vda/dev").replace(":", " ")
    numbers = {"nvidia0": "c 195 0", "nvidiactl": "c 195 255", "nvidia-cap2": "c 480 2"}
    numbers |= {
        "renderD128": "c 226 128",
        "disk": f"b {disk}",
        "kmsg": "c 1 11",
        "other": "c 481 0",
    }
    sh("mkdir /dev/stand-in")
    for name, number in numbers.items():
        sh(f"mknod -m 666 /dev/stand-in/{name} {number}")
    Path("/run/open-each.py").write_text(OPEN_EACH)
    # The driver's major for MIG is dynamic, so systemd looks it up by name.
    sh("sed '1a 480 nvidia-caps' /proc/devices >/run/devices")
    sh("mount --bind /run/devices /proc/devices")
    try:
        outside = json.loads(sh("python3 /run/open-each.py", "alice"))["results"]
        restart_with("ExecStartPre=/usr/bin/python3 /run/open-each.py")
        inside = until(lambda: lines("opened"), "the results")[0]["results"]
    finally:
        sh("umount /proc/devices; rm -r /dev/stand-in")
    admitted = dict.fromkeys(("nvidia0", "nvidiactl", "nvidia-cap2"), "ENXIO")
    assert inside == admitted | {"renderD128": "opened"} | dict.fromkeys(
        ("disk", "kmsg", "other"), "EPERM"
    )
    assert (outside["disk"], outside["other"]) == ("opened", "ENXIO")


@pytest.fixture
def gpus(restart_with):
    """The lab's two display devices pass for NVIDIA's, and the library is where a driver's is."""
    topology = sh("lstopo-no-graphics --whole-io --of xml -")
    topology = re.sub(r'pci_type="\w+ \[1af4:1050\]', 'pci_type="0302 [10de:20b5]', topology)
    Path("/run/topology.xml").write_text(topology)
    addresses = [line.split()[0] for line in sh("lspci -Dnd 1af4:1050").splitlines()]
    scenario = nvml.Scenario("/run/fake-nvml", 2, addresses=addresses)
    scenario.addresses, scenario.device = addresses, "/dev/nvidiactl"
    sh(f"mknod -m 666 {scenario.device} c 226 128")  # a device that has a driver here
    scenario.set(f"sys device {scenario.device}")
    sh("install -m 644 /share/libnvidia-ml.so.1 /usr/local/lib && ldconfig")
    guest.CONFIG.write_text("interval: 5s\ntopology: {file: /run/topology.xml}")
    restart_with(f"Environment=FAKE_NVML={scenario.path}")
    yield scenario
    sh(f"rm {scenario.device} /usr/local/lib/libnvidia-ml.so.1 && ldconfig")


def test_a_real_jobs_processes_get_their_use_and_the_epilog_finds_the_gpus_closed(slurm, gpus):
    sh(f"install {EXAMPLES}/prolog.sh {EXAMPLES}/epilog.sh /etc/slurm/")
    waits = f"flock -w 1 {gpus.device} true; echo $? >/run/epilog-waited"
    sh(f"sed -i '/^export PATH/a {waits}' /etc/slurm/epilog.sh")
    slurm.change("Prolog=/etc/slurm/prolog.sh", "Epilog=/etc/slurm/epilog.sh")
    until(lambda: get("gpus")["mode"] == "idle", "the first check of the GPUs")
    assert [gpu["healthy"] for gpu in get("gpus")["gpus"]] == [True, True]

    task = "echo $$ >/tmp/gpu-pid; until [ -e /tmp/gpu-done ]; do sleep 1; done"
    job = submit("alice", "-c2 --mem=200 --gres=gpu:2", f"srun sh -c '{task}'")
    pid = int(until(lambda: sh("cat /tmp/gpu-pid", check=False), "the task"))
    gpus.set(f"sys device {gpus.device}", *nvml.working(0, {pid: (80, 10 * GIB)}))
    until(lambda: lines("job_sample", job=job, gpu_busy_percent=40.0, gpus_idle=1), "its use")
    steps = {step["step"]: step["gpu_busy_percent"] for step in get("steps")["steps"]}
    assert steps == {"0": 80.0, "batch": None, "extern": None}
    assert [gpu["jobs"] for gpu in get("gpus", "alice")["gpus"]] == [[job], [job]]
    assert [gpu["jobs"] for gpu in get("gpus", "bob")["gpus"]] == [[], []]
    reader = Path(f"/proc/{get('gpus')['reader_pid']}")
    assert re.search(r"^CapEff:\s+0+$", (reader / "status").read_text(), re.MULTILINE)
    assert "libnvidia-ml" not in Path(f"/proc/{main_pid()}/maps").read_text()

    assert nvml.is_open(gpus.device)
    sh("node-agent gpus --pause")
    assert not nvml.is_open(gpus.device)
    sh("node-agent gpus --resume")
    until(lambda: get("gpus")["gpus"][0]["busy_percent"] == 80.0, "the reading to go on")

    def is_mostly_read():  # or else the pause leaves it unknown whether a GPU was ever opened
        last = lines("job_sample", job=job)[-1]
        return (last["gpu_seen_seconds"] or 0) > (last["read_time"] - last["start_time"]) * 2 / 3

    until(is_mostly_read, "the readings to cover most of the job")
    sh("touch /tmp/gpu-done")
    (ended,) = until(lambda: lines("job_ended", job=job), "the job's end")
    assert sh("cat /run/epilog-waited; rm /run/epilog-waited /tmp/gpu-{pid,done}") == "0"
    uses = [(use["address"], use["opened"], use["mem_peak_bytes"]) for use in ended["gpu_use"]]
    assert uses == [(gpus.addresses[0], True, 10 * GIB), (gpus.addresses[1], False, 0)]
    report = sh(f"node-agent report {job}", "alice")
    print(report)
    assert f"GPU {gpus.addresses[1]} was never opened" in " ".join(report.split())
