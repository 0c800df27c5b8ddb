"""Debian's HTCondor, beside the idle Slurm, with no configuration of the agent."""

import json
import shutil
from pathlib import Path

import pytest
from guest import MIB, get, lines, sh, until

pytestmark = pytest.mark.skipif(not shutil.which("condor_master"), reason="Debian 12 has none")

WORK = Path(__file__).with_name("work.py")
POOL = """
use ROLE : Personal
use FEATURE : PartitionableSlot
NETWORK_INTERFACE = 127.0.0.1
CONDOR_HOST = 127.0.0.1
UID_DOMAIN = node1
TRUST_UID_DOMAIN = true
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_WRITE = *
ALLOW_DAEMON = *
ALLOW_NEGOTIATOR = *
ALLOW_ADMINISTRATOR = *
NUM_CPUS = 2
RUNBENCHMARKS = false
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
UPDATE_INTERVAL = 5
SCHEDD_INTERVAL = 5
"""


@pytest.fixture(scope="module", autouse=True)
def pool():
    Path("/etc/condor/config.d/99-lab").write_text(POOL)
    sh("systemctl start condor")
    until(lambda: "Unclaimed" in sh("condor_status", check=False), "the pool")
    yield
    sh("systemctl kill -s KILL condor; systemctl stop condor")


def submit(user, command, count=1, cpus=2, memory=100):
    """Returns the cluster. With both CPUs, each job has to wait for the same slot."""
    executable, _, arguments = command.partition(" ")
    description = (
        f"executable={executable}\narguments={arguments}\ntransfer_executable=false\n"
        f"should_transfer_files=YES\nrequest_cpus={cpus}\nrequest_memory={memory}\nqueue {count}"
    )
    return sh(f"cd; condor_submit -terse - <<'END'\n{description}\nEND", user).partition(".")[0]


def test_two_users_short_jobs_in_turn_on_one_slot():
    users = ("alice", "bob", "alice")
    clusters = {submit(user, "/bin/sleep 1", count=2): user for user in users}
    trivial = submit("bob", "/bin/true", count=4)
    until(lambda: len(lines("job_ended", scheduler="htcondor")) == 10, "ten ends", timeout=600)
    ends = lines("job_ended", scheduler="htcondor")
    assert len({end["job_key"] for end in ends}) == len(lines("job_started")) == 10
    found = {end["job"]: (end["user"], end["cpus"], end["mem_allocated_bytes"]) for end in ends}
    expected = {f"{c}.{n}": (user, 2, 128 * MIB) for c, user in clusters.items() for n in (0, 1)}
    assert expected.items() <= found.items()
    assert all(job.startswith((f"{trivial}.", "slot")) for job in found.keys() - expected.keys())
    slots = set(sh("condor_history -af LastRemoteHost").split())
    assert len(slots) < len(ends)
    named = sum(end["job"].startswith(f"{trivial}.") for end in ends)
    complete = sum(end["complete"] for end in ends)
    print(f"{sh('condor_version').split()[1]}: {slots}; {named} of 4 trivial jobs had their ids")
    print(f"{complete} of 10 complete; {sum(bool(end['user']) for end in ends)} with an owner")


def test_an_oom_kill():
    cluster = submit("bob", f"/usr/bin/python3 -IS {WORK} burn=1 hold=400")
    (end,) = until(lambda: lines("job_ended", job=f"{cluster}.0"), "its end")
    until(lambda: sh(f"condor_q -allusers {cluster} -af HoldReasonCode") == "34", "its hold")
    sh(f"condor_rm {cluster}", "bob")
    assert end["oom_kills"] >= 1
    assert "ran out of memory" in sh(f"node-agent report {cluster}.0", "bob")


def test_the_report_agrees_with_condor_history():
    cluster = submit("alice", f"/usr/bin/python3 -IS {WORK} hold=200 burn=15", cpus=1, memory=300)
    job = f"{cluster}.0"
    until(lambda: get(f"jobs?job={cluster}", "alice")["jobs"], "its start")
    until(lambda: lines("job_ended", job=job), "its end")
    (told,) = until(lambda: json.loads(sh(f"condor_history -json {job}") or "[]"), "its history")
    report = json.loads(sh(f"node-agent report --json {job}", "alice"))
    pairs = {
        "cpu_seconds": told["RemoteUserCpu"] + told["RemoteSysCpu"],
        "wall_seconds": told["ActivationExecutionDuration"],
        "mem_peak_bytes": told["ResidentSetSize_RAW"] * 1024,
    }
    print({name: (report[name], theirs) for name, theirs in pairs.items()})
    given = report["user"], report["cpus"], report["mem_allocated_bytes"] // MIB
    assert given == (told["Owner"], told["CpusProvisioned"], told["MemoryProvisioned"])
    assert report["cpu_seconds"] == pytest.approx(pairs["cpu_seconds"], abs=2)  # its are whole
    assert report["wall_seconds"] == pytest.approx(pairs["wall_seconds"], abs=4)
    assert report["mem_peak_bytes"] == pytest.approx(pairs["mem_peak_bytes"], rel=0.1)
