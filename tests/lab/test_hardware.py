"""The topology, and hardware that really goes away."""

from pathlib import Path

import guest
from guest import EXAMPLES, IS_V2, configure, get, lines, running, sh, submit, until


def test_hwloc_counts_the_node_from_inside_the_sandbox():
    topology = until(lambda: get("topology").get("source") and get("topology"), "the topology")
    counts = [topology[key] for key in ("source", "sockets", "cores", "threads", "numa_nodes")]
    assert counts == ["hwloc", 2, 4, 8, 2]
    assert topology["gpus"] == 0  # virtio's count only through the config


def test_a_gpu_that_is_removed_is_reported_fails_the_check_and_drains_the_node(slurm):
    counting = "interval: 2s\ntopology: {interval: 5s, gpus: {include: ['1af4:1050']}}\n"
    configure(counting)
    address = until(lambda: get("topology")["gpu_devices"], "the GPUs")[1]["address"]
    configure(counting + sh("node-agent health --learn"))
    assert (get("topology")["gpus"], sh("node-agent health")) == (2, "healthy")
    sh(f"install {EXAMPLES}/health-check.sh /etc/slurm/")
    slurm.change("HealthCheckProgram=/etc/slurm/health-check.sh", "HealthCheckInterval=20")
    sh("/etc/slurm/health-check.sh")
    assert sh("sinfo -ho %T") == "idle"

    sh(f"echo 1 >/sys/bus/pci/devices/{address}/remove")
    try:
        (changed,) = until(lambda: lines("topology_changed"), "the change")
        assert changed["changes"] == [f"lost GPU {address} (1af4:1050)"]
        until(lambda: lines("health", problems=["expected 2 GPUs, found 1"]), "the failed check")
        assert sh("node-agent health; echo $?").splitlines() == ["expected 2 GPUs, found 1", "1"]
        until(lambda: sh("sinfo -ho %T") == "drained", "the drain")
        assert sh("sinfo -ho %E") == "node-agent: expected 2 GPUs, found 1"
    finally:
        sh("echo 1 >/sys/bus/pci/rescan")
        until(lambda: sh("node-agent health", check=False) == "healthy", "the GPU's return")
    assert [line["changes"][0][:6] for line in lines("topology_changed")] == ["lost G", "gained"]
    assert lines("health")[-1]["healthy"]


def test_the_nodes_address_is_slurms(slurm):
    Path("/etc/slurm/topology.conf").write_text(
        "SwitchName=s1 Nodes=node1\nswitchname=s2 \\\n  Nodes=node1 # on two leaves\n"
        "SwitchName=mid Switches=s[1-2]\nSwitchName=top Switches=mid\n"
    )
    slurm.change("TopologyPlugin=topology/tree")
    configure("topology: {switches: /etc/slurm/topology.conf}")
    slurms = sh("srun printenv SLURM_TOPOLOGY_ADDR SLURM_TOPOLOGY_ADDR_PATTERN", "alice").split()
    line = until(
        lambda: [each for each in lines("topology") if each["topology_addr"]], "an address"
    )[0]
    assert [line["topology_addr"], line["topology_addr_pattern"]] == slurms
    print(*slurms)
    configure("")
    Path("/etc/slurm/topology.conf").unlink()


def test_a_cpu_taken_offline_shows_in_the_next_percentages():
    configure("interval: 2s")
    job = submit("alice", "-c2 --mem=100", "sleep 900")
    assert running(job, 2)["batch"]["cpu_scaling"] == 25
    sh("echo 0 >/sys/devices/system/cpu/cpu7/online")
    try:
        until(lambda: get("node")["cpus_online"] == 7, "seven CPUs")
        until(lambda: running(job, 2)["batch"]["cpu_scaling"] == 29, "2 of 7 CPUs")
        until(lambda: lines("topology_changed", changes=["lost CPU 7"], threads=7), "the change")
    finally:
        sh("echo 1 >/sys/devices/system/cpu/cpu7/online")
        if not IS_V2:  # v1 does not give a CPU back to the cpusets that lost it
            guest.clear()
            for path in sorted(Path("/sys/fs/cgroup/cpuset").glob("slurm*/**/")):
                (path / "cpuset.cpus").write_text("0-7")
        until(lambda: get("topology")["threads"] == 8, "the CPU's return")
