"""The lab's node, as the checks drive it: a shell, Slurm, systemd and the journal."""

import json
import re
import shlex
import subprocess
import time
from pathlib import Path

CONFIG = Path("/etc/node-agent/agent.yaml")
IS_V2 = Path("/sys/fs/cgroup/cgroup.controllers").exists()
MIB = 1024 * 1024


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


def lines(event, **fields):
    journal = sh("journalctl -u node-agent -o cat").splitlines()
    records = (
        json.loads(line) for line in journal if line.startswith("{") and f'"{event}"' in line
    )
    return [line for line in records if (fields | {"event": event}).items() <= line.items()]


def configure(text):
    CONFIG.write_text(text)
    sh("systemctl reload node-agent")


def submit(user, options, script):
    return sh(f"sbatch --parsable -o /tmp/job-%j.out {options} --wrap {shlex.quote(script)}", user)


def running(job, count):
    """The job's steps by id, once the agent has `count` of them."""

    def look():
        steps = get(f"steps?job={job}")["steps"]
        return len(steps) == count and {step["step"]: step for step in steps}

    return until(look, f"{count} steps of job {job}")


def finish(job):
    until(lambda: not sh(f"squeue -h -j {job}", check=False), f"job {job} to end", timeout=1200)
    until(lambda: lines("step_ended", job=job, step="extern"), f"the last line of job {job}")


def clear():
    sh("squeue -h -o %A | xargs -r scancel")
    until(lambda: not sh("squeue -h"), "the queue to empty")
    until(lambda: not get("steps")["steps"], "every step to end")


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


def restart_slurm():
    sh("systemctl restart slurmctld slurmd")
    until(lambda: sh("sinfo -ho %T", check=False) == "idle", "Slurm to come back")
