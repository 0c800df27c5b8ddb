"""What 256 steps add to the service's memory on real cgroups, the kernel's included.

It is a benchmark, and runs only when named: `make test-lab LAB_ARGS="memory.py -k memory.py"`.
"""

import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from guest import MIB, configure, get, lines, main_pid, sh, until

TOP = Path("/sys/fs/cgroup")
STEPS = 256
YOUNG_SECONDS = 240  # until then a step is also read between ticks, which closes its files
# A typical job: only its numbered step wakes between ticks.
SCRIPTS = {"0": "while :; do read -t 5; done", "batch": "read", "extern": "read"}


def held():
    """After enough ticks for every file to be open."""
    ticks = len(lines("node_sample"))
    until(lambda: len(lines("node_sample")) > ticks + 5, "five ticks")
    stat = (TOP / "system.slice/node-agent.service/memory.stat").read_text()
    figures = dict(line.split() for line in stat.splitlines())
    own = {kind: int(figures[kind]) / MIB for kind in ("anon", "kernel", "slab_reclaimable")}
    return own | {"files": len(list(Path(f"/proc/{main_pid()}/fd").iterdir()))}


def make(cgroup, undo):
    if not cgroup.exists():
        make(cgroup.parent, undo)
        (cgroup.parent / "cgroup.subtree_control").write_text("+cpuset +cpu +memory")
        cgroup.mkdir()
        undo.callback(cgroup.rmdir)


def start_step(number, undo):
    name = list(SCRIPTS)[number % len(SCRIPTS)]
    job = TOP / f"measured/slurmstepd.scope/job_{1000 + number // len(SCRIPTS)}"
    make(task := job / f"step_{name}/user/task_0", undo)
    for cgroup in (job, task.parent):
        (cgroup / "cpuset.cpus").write_text("0-3")
        (cgroup / "memory.max").write_text(str(100 * MIB))
    process = subprocess.Popen(["bash", "-c", SCRIPTS[name]], stdin=subprocess.PIPE, user="alice")
    undo.enter_context(process)
    undo.callback(process.kill)
    (task / "cgroup.procs").write_text(str(process.pid))


def test_what_the_steps_add():
    configure("interval: 10s\noutput: {step_samples_every: 0}\ncontroller: {enabled: false}")
    sh("systemctl restart node-agent")
    before = held()
    with ExitStack() as undo:
        for number in range(STEPS):
            start_step(number, undo)
        until(lambda: get("node")["steps"] == STEPS, "every step")
        newest = max(step["start_time"] for step in get("steps")["steps"])
        until(lambda: time.time() > newest + YOUNG_SECONDS, "them to age", timeout=300)
        after = held()
    added = {kind: round(after[kind] - before[kind], 1) for kind in before}
    print(f"{STEPS} steps add {added['anon'] + added['kernel']:.1f} MiB: {added}, to {before}")
    assert added["kernel"] <= 26
