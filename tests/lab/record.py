"""Records the jobs that `make run` shows: `make demo-jobs`. Two slurmds share out the CPUs."""

import json
import lzma
import time

from cause_jobs import BLUR, JAVA, MAKE, MPIRUN, MULTIPLY, RANKS
from guest import Slurm, sh, submit, until
from node_agents import start_agent

NODES = ("lab1", "lab2")
SETTINGS = "cluster: lab-recording\nprocesses: {max_cpu_percent: 25}"
ACCOUNTS = {"alice": "physics", "bob": "biology", "carol": "physics"}
STAGES = "load hold 60 burn 1 25 hold 120 burn 2 30 sleep 10 hold 90 burn 1 30 hold 40 burn 2 15"
JOBS = (
    ("bob", "sweep", "-a 1-8 -c1 --mem=900M", "load hold $((40 * SLURM_ARRAY_TASK_ID)) burn 1 65"),
    ("carol", "solver", "-N2 -n2 -c4 --mem=300M -t 10", "srun load hold 200 burn 4 75"),
    ("alice", "simulate", "-c8 --mem=3G -t 8:00:00", STAGES),
    (
        "carol",
        "uneven-ranks",
        "-N2 -n2 -c4 --mem=300M -t 10",
        "srun sh -c '[ $SLURM_PROCID = 0 ] && exec load hold 200 burn 4 70; sleep 70'",
    ),
    ("bob", "assemble", "-c2 --mem=400M -t 10", "load leak 5"),
    ("bob", "download", "-c2 -t 3", "load burn 2 20 sleep 9999"),
    ("alice", "blur", "-c4 -t 10", f"OMP_NUM_THREADS=1 {BLUR}"),
    ("carol", "multiply", "-c4 -t 10", MULTIPLY),
    ("alice", "ranks", "-N1 -n4 -t 10", f"{MPIRUN} -n 4 {RANKS}"),
    ("alice", "blur", "-c4 -t 10", f"OMP_NUM_THREADS=4 {BLUR}"),
    ("bob", "index", "-c2 --mem=300M -t 10", f"{JAVA} 2 80"),
    ("carol", "build", "-c2 --mem=700M -t 10", f"{MAKE} -j12"),
    ("bob", "check", "-c2 --mem=1G -t 10", "load burn 1 65; exit 3"),
    ("alice", "simulate", "-c8 --mem=3G -t 8:00:00", "srun load hold 310 burn 1 85"),
)


def test_each_job_is_recorded_to_its_end():
    sh("systemctl stop node-agent; useradd -m -u 1003 carol; javac /opt/programs/Work.java")
    Slurm().change(nodes=NODES)
    for node, others in zip(NODES, ("8-15", "0-7"), strict=True):
        sh(f"sed -i '/={node} /s/$/ CpuSpecList={others}/' /etc/slurm/slurm.conf")
    sh("systemctl restart slurmctld slurmd-lab1 slurmd-lab2; srun -N2 true")
    for node in NODES:
        start_agent(node, NODES, SETTINGS)
    ids = {
        submit(user, f"-J {name} -A {ACCOUNTS[user]} {options}", script)
        for user, name, options, script in JOBS
    }
    until(lambda: time.sleep(10) or not sh("squeue -ah"), "the jobs to end", timeout=2700)

    def lines():
        journal = sh("journalctl -u 'node-agent-lab*' -o cat --all").splitlines()
        return [line for line in journal if '"job_key"' in line and "job_finding" not in line]

    def have_ended():
        last = {r["job_key"]: r for r in map(json.loads, lines()) if r["event"].startswith("job")}
        ended = [each["job"] for each in last.values() if each["event"] == "job_ended"]
        return len(ended) == len(last) and ids <= set(ended)

    until(have_ended, "the last lines")
    kept = [line for line in lines() if '"step_sample"' not in line]
    with lzma.open("/share/lab-jobs.jsonl.xz", "wt") as file:
        file.writelines(f"{line}\n" for line in kept)
