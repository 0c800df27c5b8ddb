"""The main path, with the stock package on stock Slurm: run a job, and read its report."""

import json

import guest
from guest import sh, submit


def test_a_wasteful_job_gets_its_report_and_doctor_finds_no_gap():
    guest.forget_lines()
    job = submit("alice", "-J demo -c2 --mem=1G -t 8:00:00", "srun load hold 100 burn 2 62")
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
