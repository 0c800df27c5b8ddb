"""The first check in the lab: from the released bundle to the deb, while a job runs."""

import guest
from guest import get, lines, running, sh, submit, until


def run_short_job():
    """Its id, or None if Slurm has left its directory behind: the release never ends such a job."""
    job = submit("alice", "-c2 --mem=100", "true")
    until(lambda: not sh(f"squeue -h -j {job}", check=False), f"job {job} to end")
    if left := sh(f"find /sys/fs/cgroup -name job_{job}", check=False):
        print("left behind:", left)
        return None
    return job


def test_the_package_takes_over_from_the_released_bundle():
    sh("mkdir /root/bundle && tar -xf /share/bundle.tar.gz -C /root/bundle --strip-components 1")
    sh("/root/bundle/install.sh")
    guest.CONFIG.write_text("interval: 5s  # edited\n")
    sh("systemctl enable --now node-agent")
    guest.forget_lines()
    job = submit("alice", "-c2 --mem=100", "sleep 900")
    ended = until(run_short_job, "a job that leaves nothing behind")
    until(lambda: lines("job_ended", job=ended), "the end of the short job")
    before, old = running(job, 2)["batch"], get("status")["version"]

    sh("dpkg -i /share/node-agent.deb </dev/null")
    after = running(job, 2)["batch"]
    assert old != get("status")["version"] == sh("node-agent --version").split()[1]
    assert [after[key] for key in ("step_key", "start_time")] == [
        before[key] for key in ("step_key", "start_time")
    ]
    stored = [each["job"] for each in get("history")["jobs"]]
    assert (stored.count(ended), stored.count(job)) == (1, 0)
    assert guest.CONFIG.read_text() == "interval: 5s  # edited\n"
    assert sh("systemctl show -P FragmentPath node-agent").endswith(
        "lib/systemd/system/node-agent.service"
    )
    assert sh("systemctl is-enabled node-agent") == "enabled"
    assert sh("find /usr/local -name 'node-agent*' -printf '%p %l'") == (
        "/usr/local/bin/node-agent /usr/bin/node-agent"
    )
    guest.clear()
    assert len(lines("job_ended", job=job)) == 1
