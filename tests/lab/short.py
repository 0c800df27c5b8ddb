"""The main path, with the stock package on stock Slurm: run a job, and read its report."""

import json

import guest
from guest import sh, submit


def has_worked_long_enough(job):
    """On emulated CPUs, the default budget may not pay for a second reading in the first minute."""
    return any(
        sample["cpu_seconds"] > 130 and sample["thread_use"][0]["threads"] == 2
        for sample in guest.lines("job_sample", job=job)
        if sample["thread_use"]
    )


def test_a_wasteful_job_gets_its_report_and_doctor_finds_no_gap():
    guest.forget_lines()
    sh("mkfifo /tmp/stop", "alice")
    script = "srun sh -c 'load hold 100 burn 2 600 & read _ </tmp/stop; kill $!'"
    job = submit("alice", "-J demo -c2 --mem=1G -t 8:00:00", script)
    guest.until(lambda: has_worked_long_enough(job), "a minute's work by two threads", timeout=400)
    sh("echo >/tmp/stop", "alice")
    guest.finish(job)
    guest.until(lambda: guest.lines("job_ended", job=job), "the job's end")
    print(sh(f"node-agent report {job}", "alice"))
    run = json.loads(sh(f"node-agent report {job} --json", "alice"))
    assert [run[key] for key in ("user", "name", "state", "nodes", "cpus")] == [
        *("alice", "demo", "COMPLETED", 1, 2)
    ]
    assert 100 * guest.MIB <= run["mem_needed_peak_bytes"] <= 150 * guest.MIB
    assert (run["program"], run["thread_use"][0]["threads"]) == ("load", 2)
    assert "time_limit_too_long" in [finding["rule"] for finding in run["findings"]]
    assert "no job" in sh(f"node-agent report {job} 2>&1", "bob", check=False)
    assert "Slurm constrains cores" in sh("node-agent doctor")
    assert guest.lines("internal_error") == []
