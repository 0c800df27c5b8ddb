"""I/O against a real NFS server and a real disk, and the udev rule for RAPL."""

import json
import re
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import guest
import pytest
from guest import IS_V2, MIB, configure, get, lines, sh, submit, until

RULE = Path("/etc/udev/rules.d/90-node-agent-rapl.rules")


@pytest.fixture
def nfs():
    """Mounts the export twice, once below its top. Both mounts then have the same counters."""
    if not Path(f"/lib/modules/{sh('uname -r')}").exists():
        pytest.skip("this guest runs another suite's kernel, and has no modules for it")

    def mount(version):
        sh(f"mount -t nfs -o vers={version} 127.0.0.1:/srv/export /scratch/all")
        sh(f"mount -t nfs -o vers={version} 127.0.0.1:/srv/export/part /scratch/part")
        until(lambda: of_nfs(get("status")["node"]), "the agent to find the mounts")

    sh("mkdir -p /srv/export/part /scratch/{all,part} && chmod 1777 /srv/export /srv/export/part")
    Path("/etc/exports").write_text("/srv/export 127.0.0.1(rw,async,no_subtree_check)\n")
    Path("/etc/nfs.conf").write_text("[nfsd]\ngrace-time=10\nlease-time=10\n")
    sh("systemctl restart nfs-server")
    yield mount
    sh("systemctl start nfs-server")
    guest.clear()
    sh("umount /scratch/part /scratch/all; systemctl stop nfs-server; rm -r /srv/export")


def of_nfs(node_sample):
    return [each for each in node_sample["io"] or () if each["kind"] == "nfs"]


def ticks(count):
    before = len(lines("node_sample"))
    until(lambda: len(lines("node_sample")) >= before + count, f"{count} ticks")


def end_of(job):
    return until(lambda: lines("job_ended", job=job), f"the end of job {job}", timeout=600)[0]


def logged_bytes(direction):
    """Each rate, times the time since the line before it."""
    total = 0
    for earlier, later in pairwise(lines("node_sample")):
        start, end = (datetime.fromisoformat(each["timestamp"]) for each in (earlier, later))
        for each in of_nfs(later):
            total += (each[f"{direction}_bytes_per_second"] or 0) * (end - start).total_seconds()
    return total


@pytest.mark.parametrize("version", ["3", "4.2"])
def test_nfs_counts_a_known_number_of_bytes_once(nfs, version):
    nfs(version)
    sh("rm -f /tmp/io-*")
    job = submit(
        "alice",
        "--mem=300",
        "until [ -e /tmp/io-go ]; do sleep 1; done; "
        "dd if=/dev/zero of=/scratch/all/part/file bs=1M count=48 conv=fsync && "
        "dd if=/scratch/part/file of=/dev/null bs=1M count=16 iflag=direct && "
        "cat /scratch/all/part/file >/dev/null; "  # from the cache, so it moves nothing
        "touch /tmp/io-done; until [ -e /tmp/io-leave ]; do sleep 1; done",
    )
    until(lambda: any(each["node_io"] for each in lines("job_sample", job=job)), "a whole tick")
    sh("touch /tmp/io-go")
    until(Path("/tmp/io-done").exists, "the job's I/O")
    ticks(2)
    sh("touch /tmp/io-leave")
    io = end_of(job)["node_io"]
    served = re.search(r"\tbytes:\t(.*)", Path("/proc/self/mountstats").read_text())[1].split()
    read, written = map(int, served[4:6])
    print(io, f"read {read}; the lines give {logged_bytes('read')} and {logged_bytes('write')}")
    assert written == 48 * MIB
    assert read in (16 * MIB, 64 * MIB)  # NFS 3 may drop its cache after a write
    assert io["storage_bytes"] == read + written
    assert io["alone_seconds"] == io["seconds"]
    assert [each["name"] for each in of_nfs(get("status")["node"])] == ["/scratch"]
    assert logged_bytes("write") == pytest.approx(written, rel=0.25)
    print(sh(f"node-agent report {job}", "alice"))


def test_a_hung_mount_stops_nothing_and_is_named_afterwards(nfs):
    nfs("3")
    sh("systemctl stop nfs-server")
    job = submit("alice", "-c4 --mem=300 -t 20", "sleep 12; touch /scratch/all/file; sleep 12")

    def waited():
        programs = (get(f"jobs?job={job}")["jobs"] or [{}])[0].get("programs") or ()
        return max((each["storage_wait_seconds"] or 0 for each in programs), default=0)

    until(lambda: waited() > 70, "the job to hang for 70 s")
    assert of_nfs(get("status")["node"])
    assert json.loads(sh("timeout 120 node-agent status --json"))["failed_sources"] == {}
    sh("systemctl start nfs-server")
    end_of(job)
    print(sh(f"node-agent report {job}", "alice"))
    report = json.loads(sh(f"node-agent report {job} --json", "alice"))
    findings = {finding["rule"]: finding for finding in report["findings"]}
    assert findings["slow_storage"]["evidence"]["file_system"]["name"] == "/scratch"
    assert report["advised_cpus"] is None
    assert findings.keys().isdisjoint({"no_cpu_use", "stopped_working"})


def test_twenty_mounts_are_told_apart_and_what_reading_them_costs(nfs):
    nfs("4.2")
    points = [f"/scratch/{number}" for number in range(19)]
    try:
        for point in points:
            sh(f"mkdir -p {point} && mount -t nfs -o nosharecache 127.0.0.1:/srv/export {point}")
        until(lambda: len(of_nfs(get("status")["node"])) == 20, "twenty sets of counters")
        python = max(path for path in Path("/usr/lib/node-agent/bin").iterdir() if path.exists())
        print(sh(f"{python} -I /share/io_cost.py"))
    finally:
        sh(f"umount {' '.join(points)}", check=False)


@pytest.mark.skipif(not IS_V2, reason="only cgroup v2 has io.stat")
def test_a_cgroup_counts_its_own_bytes_on_a_disk(slurm):
    work = (
        "dd if=/dev/zero of=/var/tmp/own bs=1M count=40 oflag=direct && "
        "dd if=/var/tmp/own of=/dev/null bs=1M count=24 iflag=direct && rm /var/tmp/own; sleep 12"
    )
    if float(re.search(r"\d+\.\d+", sh("slurmd -V"))[0]) >= 25.05:
        with Path("/etc/slurm/cgroup.conf").open("a") as file:
            file.write("EnableExtraControllers=io\n")
        slurm.change()
        job = submit("alice", "--mem=300", work)
    else:
        configure('interval: 5s\nsteps: {patterns: ["system.slice/own-{job}.scope"]}')
        job = "7"
        sh(f"systemd-run --scope -u own-7 -p IOAccounting=yes sh -c '{work}'")
    end = end_of(job)
    read, written = end["io_read_bytes"] / MIB, end["io_write_bytes"] / MIB
    print(f"{end['scheduler']}: read {read} MiB and wrote {written} MiB")
    assert 24 <= read < 32  # its programs are read from the same disk
    assert 40 <= written < 42


def test_doctors_commands_give_the_counters_to_the_agents_group_alone(tmp_path):
    """The guest has no RAPL. So the rule is then aimed at another file that is root's alone."""
    zone = tmp_path / "sys/class/powercap/intel-rapl:0"
    sh(f"mkdir -p {zone} {tmp_path}/proc && cp /proc/meminfo {tmp_path}/proc")
    for name, text in {"name": "package-0", "energy_uj": "1", "max_energy_range_uj": "9"}.items():
        (zone / name).write_text(text)
    (zone / "energy_uj").chmod(0o400)
    findings = sh(f"node-agent doctor --json --root {tmp_path}", check=False).splitlines()
    (note,) = (each for each in map(json.loads, findings) if each["check"] == "power")
    job, serial = submit("alice", "--mem=50", "true"), "/sys/class/dmi/id/product_serial"
    end_of(job)
    try:
        sh(f"set -e\n{note['command']}")
        assert sh(f"ps -o group:20= -p {guest.main_pid()}") == "node-agent"
        assert "node-agent" in Path("/etc/group").read_text()
        assert job in [each["job"] for each in get("history")["jobs"]]
        aimed = {"powercap": "dmi", "intel-rapl:*": "id", "energy_uj": "product_serial"}
        RULE.write_text(
            re.sub("|".join(map(re.escape, aimed)), lambda m: aimed[m[0]], RULE.read_text())
        )
        sh("udevadm control --reload && udevadm trigger --settle --subsystem-match=dmi")
        assert sh(f"stat -c '%U %G %a' {serial}") == "root node-agent 440"
    finally:
        sh(f"systemctl stop node-agent; rm -f {RULE}; chgrp root {serial}; chmod 400 {serial}")
        sh("userdel node-agent; systemctl start node-agent")
