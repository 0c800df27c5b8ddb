"""What a job held under the Prolog, who can read what it declares, and the journal's share."""

import json
import re
from pathlib import Path

import pytest
from guest import EXAMPLES, configure, get, lines, sh, submit, until

WORK = f"python3 -IS {Path(__file__).with_name('work.py')}"


@pytest.fixture
def prolog(slurm):
    sh(f"install {EXAMPLES}/prolog.sh {EXAMPLES}/epilog.sh /etc/slurm/")
    scripts = ("Prolog=/etc/slurm/prolog.sh", "Epilog=/etc/slurm/epilog.sh")
    slurm.change(*scripts, "PrologFlags=Alloc")


def usage(*flags):
    text = sh(f"node-agent usage --json --account sums {' '.join(map(str, flags))}")
    return json.loads(text)


def test_an_allocation_is_one_run_across_its_steps_and_a_restart(prolog):
    granted = sh("salloc --no-shell -A sums -c2 --mem=200 2>&1", "alice")
    job = re.search(r"Granted job allocation (\d+)", granted)[1]
    until(lambda: len(lines("job_sample", job=job)) >= 2, "a wait before the first step")
    sh(f"srun --jobid {job} {WORK} burn=2", "alice")
    until(lambda: get(f"jobs?job={job}")["jobs"][0]["cgroup_offsets"], "its cgroup to go")
    get("history")  # which waits for what is to be stored
    sh("systemctl kill --signal=KILL node-agent")
    until(lambda: len(lines("job_started", job=job)) == 2, "the next agent")
    sh(f"srun --jobid {job} {WORK} burn=2", "alice")
    samples = len(lines("job_sample", job=job))
    until(lambda: len(lines("job_sample", job=job)) >= samples + 2, "a wait after the last step")
    sh(f"scancel {job}")
    (end,) = until(lambda: lines("job_ended", job=job), "its end")
    minutes, seconds = re.search(r"RunTime=00:(\d+):(\d+)", sh(f"scontrol show job {job}")).groups()
    slurms = 60 * int(minutes) + int(seconds)
    print(f"{end['wall_seconds']:.1f} s, and by Slurm {slurms}; {end['cpu_seconds']:.1f} s of CPU")
    assert end["wall_seconds"] == pytest.approx(slurms, abs=10)
    of_steps = sum(step["cpu_seconds"] for step in lines("step_ended", job=job))
    assert end["cpu_seconds"] >= of_steps - 1e-5  # its sum is rounded, and on v1 has nothing else
    assert end["cluster"] == re.search(r"ClusterName += (\S+)", sh("scontrol show config"))[1]
    middle = end["start_time"] + end["wall_seconds"] / 2
    for half in (usage("--until", middle), usage("--since", middle)):
        assert half["runs"] == 1
        assert half["cpu_hours_allocated"] * 3600 == pytest.approx(end["wall_seconds"], abs=0.1)


def test_only_the_agent_can_read_a_jobs_account_and_exit_code(prolog):
    sh("systemctl stop node-agent")
    try:
        job = submit(
            "bob", "-A grant42 -c2 --mem=100", "until [ -e /tmp/go ]; do sleep 1; done; exit 9"
        )
        until(Path(f"/run/node-agent-steps/{job}.json").exists, "the Prolog")
    finally:
        sh("systemctl start node-agent")
    search = "grep -rlsE 'grant42|exit_code' /run/node-agent-steps /run/node-agent-outcomes"
    assert (bool(sh(search)), sh(search, "alice", check=False)) == (True, "")
    assert (
        json.loads(sh(f"node-agent jobs --json --job {job} --root / 2>&1", "alice"))["account"]
        is None
    )
    Path("/tmp/go").touch()
    (end,) = until(lambda: lines("job_ended", job=job), "its end")
    assert (end["account"], end["exit_code"]) == ("grant42", 9)
    assert (bool(sh(search)), sh(search, "alice", check=False)) == (True, "")


def test_a_step_of_the_clock_is_charged_to_nobody_and_empties_no_history():
    earlier = submit("alice", "--mem=50", "true")
    until(lambda: lines("job_ended", job=earlier), "a job for the history")
    sh("systemctl stop slurmctld; node-agent declare --job clock --cpus 2")
    until(lambda: lines("job_sample", job="clock"), "a sample")
    sh("systemctl stop node-agent; date -s '+40 days'")
    try:
        sh("touch /run/node-agent-steps/clock.json; systemctl start node-agent")
        sh("node-agent declare --job clock --remove")
        (end,) = until(lambda: lines("job_ended", job="clock"), "its end")
        assert end["wall_seconds"] < 600
        assert get(f"history?job={earlier}")["jobs"]
    finally:
        sh("date -s '-40 days'; systemctl restart node-agent; systemctl start slurmctld")


def test_the_journal_gets_fewer_samples_than_would_exceed_its_share():
    sh("node-agent declare --job quiet --step 0 --cpus 1")
    try:
        configure("interval: 1s\noutput: {journal_lines: 40}")
        until(lambda: len(lines("node_sample")) >= 30, "thirty ticks")
        assert len(lines("step_sample", job="quiet")) < 15
    finally:
        sh("node-agent declare --job quiet --remove")
