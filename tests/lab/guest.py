"""The lab's node, as the checks drive it: a shell, Slurm, systemd and the journal."""

import json
import re
import shlex
import subprocess
import time
from collections import Counter
from pathlib import Path

CONFIG = Path("/etc/node-agent/agent.yaml")
IS_V2 = Path("/sys/fs/cgroup/cgroup.controllers").exists()
MIB = 1024 * 1024
EXAMPLES = "/usr/lib/node-agent/config/slurm"
TWO_STEPS = (
    "for mem in 200 300; do srun --exact -n1 -c2 --mem=$mem --gres=none sleep 900 & done; wait"
)

_CURSOR = Path("/run/lab-journal-cursor")


def sh(command, user=None, check=True):
    argv = ["runuser", "-u", user, "--"] if user else []
    done = subprocess.run(
        [*argv, "bash", "-c", command], cwd="/tmp", capture_output=True, text=True, timeout=1200
    )
    assert done.returncode == 0 or not check, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


def until(condition, what, timeout=240):
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(1)
    return found


def get(route, user=None):
    curl = f"curl -sS --unix-socket /run/node-agent/agent.sock 'http://localhost/v1/{route}'"
    return json.loads(sh(curl, user))


def main_pid():
    return int(sh("systemctl show -P MainPID node-agent"))


def forget_lines():
    _CURSOR.write_text(json.loads(sh("journalctl -u node-agent -n 1 -o json"))["__CURSOR"])


def lines(event, **fields):
    journal = sh(f"journalctl -u node-agent -o cat --after-cursor '{_CURSOR.read_text()}'")
    records = (
        json.loads(line)
        for line in journal.splitlines()
        if line.startswith("{") and f'"{event}"' in line
    )
    return [line for line in records if (fields | {"event": event}).items() <= line.items()]


def configure(text):
    CONFIG.write_text(text)
    sh("systemctl reload node-agent")


def submit(user, options, script):
    return sh(f"sbatch --parsable -o /tmp/job-%j.out {options} --wrap {shlex.quote(script)}", user)


def running(job, count):
    """The job's steps by id, once the agent has `count` of them and their owner."""

    def look():
        steps = get(f"steps?job={job}")["steps"]
        is_complete = len(steps) == count and all(step["user"] for step in steps)
        return is_complete and {step["step"]: step for step in steps}

    return until(look, f"{count} steps of job {job}")


def finish(job):
    until(lambda: not sh(f"squeue -h -j {job}", check=False), f"job {job} to end", timeout=1200)
    until(lambda: lines("step_ended", job=job, step="extern"), f"the last line of job {job}")


def clear():
    sh("squeue -ah -o %A | xargs -r scancel")
    until(lambda: not sh("squeue -ah"), "the queue to empty")
    try:
        until(lambda: not get("steps")["steps"] + get("jobs")["jobs"], "every job and step to end")
    except AssertionError:
        print(get("jobs")["jobs"], sh("find /sys/fs/cgroup -name 'job_*' -o -name 'step_*'"))
        raise


def calls():
    """The controller's count of each request that scontrol makes, by `sdiag`."""
    found = re.findall(r"REQUEST_(\w+) +\( *\d+\) count:(\d+)", sh("sdiag"))
    kinds = ("JOB_INFO_SINGLE", "NODE_INFO", "JOB_STEP_INFO", "FED_INFO")
    return Counter({kind: int(count) for kind, count in found if kind in kinds})


def slurm_figures(job, step):
    """The CPUs and MiB of a step, by scontrol."""
    if step.isdigit():
        text = sh(f"scontrol show step {job}.{step}")
        return tuple(map(int, re.search(r"TRES=cpu=(\d+),.*mem=(\d+)M", text).groups()))
    text = sh(f"scontrol -d show job {job}")
    return int(re.search(r"NumCPUs=(\d+)", text)[1]), int(re.search(r" Mem=(\d+)", text)[1])


def percentages(cpus, mebibytes):
    """The rule, written again here so that the agent is not checked against itself."""
    online = int(sh("getconf _NPROCESSORS_ONLN"))
    total_kb = int(sh("awk '/MemTotal/ {print $2}' /proc/meminfo"))
    return int(cpus / online * 100 + 0.5), max(1, mebibytes * 102400 // total_kb)


class Slurm:
    """With `nodes`, a slurmd runs under each of those names, and each has the whole machine."""

    def __init__(self):
        self._files = {path: path.read_text() for path in Path("/etc/slurm").glob("*.conf")}
        self._daemons = ["slurmd"]

    def change(self, *settings, constrain=True, nodes=(), hardware="", gres=""):
        """A setting replaces the line that has its key, and ``KEY=`` only removes that."""
        self._stop()
        kept = self._files[Path("/etc/slurm/slurm.conf")].splitlines()
        if nodes:
            (found,) = (line.partition(" ")[2] for line in kept if line.startswith("NodeName="))
            settings += tuple(
                f"NodeName={node} NodeHostname=node1 Port={port} {found} {hardware}"
                for port, node in enumerate(nodes, 17001)
            )
            settings += (
                "SlurmdSpoolDir=/var/lib/slurm/%n",
                "SlurmdPidFile=/run/slurmd-%n.pid",
                "SlurmdLogFile=/var/log/slurm/%n.log",
            )
        keys = {setting.partition("=")[0] for setting in settings}
        kept = [line for line in kept if line.partition("=")[0] not in keys]
        added = [setting for setting in settings if not setting.endswith("=")]
        Path("/etc/slurm/slurm.conf").write_text("\n".join([*kept, *added, ""]))
        with Path("/etc/slurm/gres.conf").open("a") as file:
            file.write(gres)
        if not constrain:
            Path("/etc/slurm/cgroup.conf").write_text("ConstrainCores=no\nConstrainRAMSpace=no\n")
        self._start(nodes)

    def restore(self):
        self._stop()
        for path, text in self._files.items():
            path.write_text(text)
        self._start(())

    def _stop(self):
        """With no saved state, no check inherits a drain, and slurmdbd may number the cluster."""
        sh(f"systemctl stop slurmctld {' '.join(self._daemons)}")
        sh("rm -f /var/lib/slurm/slurmctld/{node_state*,clustername}")

    def _start(self, nodes):
        self._daemons = [f"slurmd-{node}" for node in nodes] or ["slurmd"]
        sh("systemctl start slurmctld" if nodes else "systemctl start slurmctld slurmd")
        for node in nodes:
            sh(f"mkdir -p /var/lib/slurm/{node}")
            sh(f"systemd-run -G -u slurmd-{node} -p Delegate=yes /usr/sbin/slurmd -D -N {node}")
        until(self._is_idle, "Slurm to start")

    def _is_idle(self):
        sh("systemctl -q is-active slurmctld || ! tail /var/log/slurm/slurmctld.log")
        return set(sh("sinfo -ho %T", check=False).split()) == {"idle"}
