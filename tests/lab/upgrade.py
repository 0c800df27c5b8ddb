"""The first checks in the lab: from an earlier release to this deb, while jobs run."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import guest
from guest import MIB, get, lines, running, sh, submit, until

HISTORY = Path("/var/lib/node-agent/history.db")
CONFIG = "interval: 5s  # edited\n"
# Each end again, under another key.
DOUBLE = """
    INSERT INTO ends SELECT NULL, key || :mark, job_key || :mark, nth_step, time, job, array_id,
        array, uid, user, iif(
            nth_step,
            json_set(record, '$.job_key', job_key || :mark, '$.step_key', key || :mark),
            json_set(record, '$.job_key', job_key || :mark)
        ), timeline
    FROM ends ORDER BY number LIMIT :count
"""


def run_short_job():
    """Its id, or None if Slurm has left its directory behind: the release never ends such a job."""
    job = submit("alice", "-c2 --mem=100", "true")
    until(lambda: not sh(f"squeue -h -j {job}", check=False), f"job {job} to end")
    if left := sh(f"find /sys/fs/cgroup -name job_{job}", check=False):
        print("left behind:", left)
        return None
    return job


def start_with_an_ended_job():
    guest.CONFIG.write_text(CONFIG)
    sh("systemctl enable --now node-agent")
    guest.forget_lines()
    ended = until(run_short_job, "a job that leaves nothing behind")
    until(lambda: lines("job_ended", job=ended), "the end of the short job")
    return ended


def upgrade():
    old = get("status")["version"]
    sh("dpkg -i /share/node-agent.deb </dev/null")
    assert old != get("status")["version"] == sh("node-agent --version").split()[1]
    assert guest.CONFIG.read_text() == CONFIG
    assert sh("systemctl is-enabled node-agent") == "enabled"


def query(statement):
    with closing(sqlite3.connect(f"file:{HISTORY}?mode=ro", uri=True, timeout=60)) as db:
        return db.execute(statement).fetchall()


def fill_history():
    """With copies of the real ends, beyond the default size. The old agent then trims it."""
    sh("systemctl stop node-agent")
    with closing(sqlite3.connect(HISTORY, isolation_level=None)) as db:
        for mark in "ghijklmnopqrstuvwxyz":
            ((count,),) = db.execute("SELECT count(*) FROM ends")
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            room = int(count * (246 * MIB / HISTORY.stat().st_size - 1))
            db.execute(DOUBLE, {"mark": mark, "count": max(0, room)})
        db.execute("UPDATE logged SET number = (SELECT max(number) FROM ends)")
    sh("systemctl start node-agent")
    until(lambda: query("PRAGMA page_count")[0][0] * 4096 <= 244 * MIB, "the history to be trimmed")
    assert query("SELECT min(number) FROM ends")[0][0] > 1


def test_an_upgrade_of_the_package_loses_nothing_of_a_full_history():
    sh("dpkg -i /share/released.deb </dev/null")
    start_with_an_ended_job()
    fill_history()
    jobs = {submit(user, "-c2 --mem=100", "srun sleep 900"): user for user in ("alice", "bob")}
    for job in jobs:
        running(job, 3)
        until(lambda job=job: len(lines("job_sample", job=job)) > 3, "some samples")
    before = {job: get(f"runs?job={job}")["runs"][0] for job in jobs}
    stored = query("SELECT key, length(record), length(timeline) FROM ends")

    upgrade()
    for job, old in before.items():
        until(lambda job=job: lines("job_started", job=job, already_running=True), "its new start")
        (new,) = until(lambda job=job: get(f"runs?job={job}").get("runs"), "the history")
        same = ("job_key", "start_time", "user", "cpus", "mem_allocated_bytes")
        assert [new["job"][name] for name in same] == [old["job"][name] for name in same]
        assert new["job"]["cpu_seconds"] >= old["job"]["cpu_seconds"]
        assert new["timeline"][0]["time"] == old["timeline"][0]["time"]
    guest.clear()
    for job, user in jobs.items():
        (end,) = lines("job_ended", job=job)
        report = json.loads(sh(f"node-agent report {job} --json", user))
        assert (report["job_key"], len(report["steps"])) == (before[job]["job"]["job_key"], 3)
        assert end["wall_seconds"] is not None
    assert set(stored) <= set(query("SELECT key, length(record), length(timeline) FROM ends"))
    page = get("history")
    assert (len(page["jobs"]), page["problem"], lines("internal_error")) == (500, None, [])
    print(f"kept all {len(stored):,} ends, in {HISTORY.stat().st_size / MIB:.1f} MiB")
    sh("dpkg --purge node-agent")


def test_the_package_takes_over_from_the_released_bundle():
    sh("mkdir /root/bundle && tar -xf /share/bundle.tar.gz -C /root/bundle --strip-components 1")
    sh("/root/bundle/install.sh")
    ended = start_with_an_ended_job()
    job = submit("alice", "-c2 --mem=100", "sleep 900")
    before = running(job, 2)["batch"]

    upgrade()
    after = running(job, 2)["batch"]
    assert [after[key] for key in ("step_key", "start_time")] == [
        before[key] for key in ("step_key", "start_time")
    ]
    stored = [each["job"] for each in get("history")["jobs"]]
    assert (stored.count(ended), stored.count(job)) == (1, 0)
    assert sh("systemctl show -P FragmentPath node-agent").endswith(
        "lib/systemd/system/node-agent.service"
    )
    assert sh("find /usr/local -name 'node-agent*' -printf '%p %l'") == (
        "/usr/local/bin/node-agent /usr/bin/node-agent"
    )
    guest.clear()
    assert len(lines("job_ended", job=job)) == 1
