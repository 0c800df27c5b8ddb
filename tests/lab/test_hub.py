"""The hub from its package, with an agent for each of two slurmds, and a third on a login node."""

import json
import time
from pathlib import Path

import pytest
import slurmdbd
from guest import sh, submit, until
from node_agents import hiding, start_agent

NODES = ("n1", "n2")


@pytest.fixture
def cluster(slurm):
    login = Path("/run/systemd/system/node-agent.service.d/login.conf")
    with slurmdbd.running():
        try:
            slurm.change(*slurmdbd.SETTINGS, nodes=NODES)
            sh("srun -N2 true", "alice")  # which makes each node's cgroups
            sh("dpkg -i /share/node-agent-hub.deb </dev/null")
            sh("sed -i 's/^sacct_interval:.*/sacct_interval: 10s/' /etc/node-agent/hub.yaml")
            sh("systemctl enable --now node-agent-hub")
            for node in NODES:
                sh(f"node-agent hub join --into /etc/node-agent-{node}")
                start_agent(node, NODES, "controller: {enabled: false}")
            sh("node-agent hub join --login --into /etc/node-agent")
            login.parent.mkdir(exist_ok=True)
            login.write_text(f"[Service]\n{hiding(*NODES)}")
            sh("systemctl stop node-agent && rm /var/lib/node-agent/history.db*")
            sh("systemctl daemon-reload && systemctl start node-agent")
            yield
        finally:
            print(sh("journalctl -u node-agent-hub -o cat; node-agent hub status", check=False))
            sh("systemctl stop node-agent node-agent-n1 node-agent-n2", check=False)
            login.unlink(missing_ok=True)
            sh("rm -f /etc/node-agent/{hub.secret,hub.crt,agent.d/50-hub.yaml}")
            sh("systemctl daemon-reload && systemctl start node-agent")
            sh("dpkg --purge node-agent-hub && userdel node-agent-hub")
            sh("rm -rf /var/lib/{,private/}node-agent-* /etc/node-agent-n?")
            slurm.restore()


def report(job, user="alice"):
    lines = sh(f"node-agent report {job} --json", user, check=False).splitlines()
    return sorted(map(json.loads, lines), key=lambda run: run["host"])


def has_ended_on_both(job):
    curl = f"curl -sS --unix-socket /run/node-agent/agent.sock 'http://localhost/v1/runs?job={job}'"
    runs = json.loads(sh(curl, "alice")).get("runs", ())
    return [run["running"] for run in runs] == [False, False]


def test_its_owner_reads_a_job_of_two_nodes_on_the_login_node_and_no_one_else_does(cluster):
    assert sh("ps -o user:20= -p $(systemctl show -P MainPID node-agent-hub)") == "node-agent-hub"
    assert "denied" in sh(
        "cat /etc/node-agent/hub.secret /var/lib/node-agent-hub/hub.db 2>&1", "bob", False
    )

    def sacct_is_read():
        status = json.loads(sh("node-agent hub status --json", check=False))
        return (status["accounted_time"] or 0) > time.time() - 60

    until(sacct_is_read, "the hub to have read the past month")

    job = submit("alice", "-J pair -N2 -n2 -c2 --mem=200 -t 30", "srun load hold 50 burn 2 20")
    until(lambda: has_ended_on_both(job), "both of its ends")
    read_at = time.time()
    runs = report(job)
    waited = read_at - max(run["end_time"] for run in runs)
    print(f"it could be read {waited:.1f} s after its end")
    assert waited < 10
    assert [(run["host"], run["user"], run["cpus"]) for run in runs] == [
        (n, "alice", 2) for n in NODES
    ]

    unknown, others = (sh(f"node-agent report {n} 2>&1", "bob", check=False) for n in (99999, job))
    assert (
        others
        == unknown.replace("99999", job)
        == f"node-agent: no job {job} of yours is known to the hub"
    )
    assert sh("node-agent usage --json 2>/dev/null", "bob") == ""
    assert sh("node-agent report", "alice").startswith(f"Job {job} ")

    # No node asks the controller, so these can only be from the hub's sacct.
    def listed():
        lines = sh(f"node-agent jobs --ended --job {job} --json", "alice").splitlines()
        return [
            (j["name"], j["state"], j["nodes"], j["time_limit_seconds"])
            for j in map(json.loads, lines)
        ]

    until(lambda: listed() == [("pair", "COMPLETED", 2, 1800)] * 2, "sacct's facts")
    print(sh(f"node-agent report {job}; node-agent usage --by partition", "alice"))

    sh("systemctl stop node-agent-n2")
    job = submit("alice", "-N2 -n2 --mem=200", "srun load burn 1 5")
    until(
        lambda: [(r["nodes_missing"], r["running"]) for r in report(job)] == [("n2", False)],
        "n2 to be missed",
    )
    assert "n2: since" in sh(
        "node-agent hub status --socket /run/node-agent/agent.sock", "bob", False
    )
