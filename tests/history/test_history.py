"""The history of a real daemon: across restarts, on a failing disk, and for other users."""

import os
import resource
import sqlite3
import threading
from contextlib import closing

import pytest

from agent.daemon import recorder
from agent.daemon.http import history as routes
from agent.history.store import Entry, Store
from tests.support.nodes import MIB
from tests.support.records import START, record
from tests.support.running import HOUR, pick, until
from tests.support.skips import needs_root
from tests.support.users import ask_as

FIGURES = {"cpu_seconds": 1, "used": MIB, "oom_kills": 0}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "history.db"


@pytest.fixture
def agent(node, start, file):
    return lambda more="", **options: start(node, f"history: {{file: {file}}}\n{more}", **options)


def run_job(node, daemon, job, **options):
    made = node.job(job, cpus="0-1", **options).set(**FIGURES)
    step = made.step(0)
    daemon.wait_for("step_started", job=str(job))
    step.finish()
    daemon.wait_for("step_ended", job=str(job))
    made.remove()
    return daemon.wait_for("job_ended", job=str(job))


def stored_jobs(daemon):
    return [job["job"] for job in daemon.get("history")["jobs"]]


def prepare(file, records, *, logged):
    with closing(Store(str(file))) as store:
        last = store.write(map(Entry, records), None, START)
        store.write((), last if logged else None, START)


def kill(daemon):
    daemon.get("history")  # which waits for what is to be stored
    daemon.process.kill()
    daemon.process.wait()


def test_ended_jobs_and_steps_outlast_a_restart_and_their_lines_are_not_repeated(agent, node, cli):
    first = agent()
    end = run_job(node, first, 7)
    first.stop()
    second = agent()
    (job,) = cli("jobs", "--ended", "--json", "--socket", second.socket).records
    assert job.items() <= end.items()
    assert [step["job"] for step in second.get("ended")["steps"]] == ["7"]
    second.ticks()
    assert second.lines("job_ended") + second.lines("step_ended") == []


@pytest.mark.parametrize("end", [kill, lambda daemon: daemon.stop()])
def test_a_running_job_keeps_its_key_start_peaks_and_timeline(agent, node, end):
    first = agent("output: {step_samples_every: 0}")
    job = node.job(7).set(**FIGURES, kinds=(900 * MIB, 0, 0))
    job.step(0)
    started = first.wait_for("job_started")
    first.ticks(5)
    job.set(kinds=(MIB, 0, 0))
    first.ticks()
    end(first)

    second = agent()
    (run,) = second.get("runs?job=7")["runs"]
    assert pick(run["job"], "job_key", "start_time") == pick(started, "job_key", "start_time")
    assert (
        run["job"]["mem_needed_peak_bytes"] == run["timeline"][0]["mem_needed_bytes"] == 900 * MIB
    )
    job.remove()
    ended = second.wait_for("job_ended")
    assert ended["wall_seconds"] == pytest.approx(
        ended["end_time"] - started["start_time"], abs=0.01
    )


def test_a_report_reads_afresh_and_writes_nothing(agent, node, file):
    step = node.job(7).set(**FIGURES).step(0, **FIGURES)
    daemon = agent(interval=HOUR)
    daemon.get("history")
    with closing(sqlite3.connect(file)) as other:
        version = other.execute("PRAGMA data_version").fetchall()
        step.move(cpu_seconds=5)
        (run,) = daemon.get("runs?job=7")["runs"]
        assert (run["steps"][0]["cpu_seconds"], len(run["timeline"]) > 0) == (5, True)
        daemon.get("history")
        assert other.execute("PRAGMA data_version").fetchall() == version
    assert daemon.get("steps")["steps"][0]["cpu_seconds"] == 1


def test_a_job_that_ended_meanwhile_gets_one_incomplete_end(agent, node):
    first = agent()
    job = node.job(7).set(**FIGURES)
    job.step(0)
    first.wait_for("job_sample")
    kill(first)
    job.remove()
    second = agent()
    end = second.wait_for("job_ended")
    assert pick(end, "complete", "cpu_seconds", "end_time", "oom_kills") == (False, 1, None, None)
    assert second.wait_for("step_ended")["job_key"] == end["job_key"]
    second.stop()
    third = agent()
    third.ticks()
    assert (stored_jobs(third), third.lines("job_ended")) == (["7"], [])


def test_an_end_that_was_stored_and_never_logged_is_logged_by_the_next_run(agent, file):
    prepare(file, [record(start=4e9)], logged=False)
    daemon = agent()
    assert daemon.wait_for("job_ended")["job_key"] == record(start=4e9).job_key
    daemon.stop()
    assert agent().lines("job_ended") == []


def test_the_log_waits_for_the_history_but_only_once_for_a_stuck_one(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_WAIT_SECONDS", HOUR)
    gate = recorder.Barrier()
    gate.count = 2
    writer = threading.Thread(target=gate.wait, daemon=True)
    writer.start()
    gate.stored(1)
    writer.join(0.05)
    assert writer.is_alive()
    gate.stored(2)
    writer.join(30)
    assert not writer.is_alive()

    gate.count = 3
    monkeypatch.setattr(recorder, "MAX_WAIT_SECONDS", 0.01)
    gate.wait()
    monkeypatch.setattr(recorder, "MAX_WAIT_SECONDS", HOUR)
    writer = threading.Thread(target=gate.wait, daemon=True)
    writer.start()
    writer.join(30)
    assert not writer.is_alive()


def test_a_ruined_file_costs_only_the_history_until_it_is_moved_away(agent, node, file, cli):
    file.write_bytes(b"ruined" * 1000)
    daemon = agent()
    assert str(file) in daemon.wait_for("source_failed", source="history")["error"]
    run_job(node, daemon, 7)
    node.job(8).step(0)
    daemon.wait_for("job_started", job="8")
    listing = cli("jobs", "--ended", "--socket", daemon.socket)
    assert (listing.status, "not a database" in listing.err) == (1, True)
    report = cli("report", 8, "--socket", daemon.socket)
    assert ("Job 8" in report.out, "not a database" in report.err) == (True, True)
    steps = cli("steps", "--ended", "--socket", daemon.socket)
    assert (steps.status, "7.0" in steps.out, "not a database" in steps.err) == (1, True, True)
    assert file.read_bytes() == b"ruined" * 1000

    file.rename(file.with_name("aside"))
    daemon.wait_for("source_recovered", source="history")
    assert stored_jobs(daemon) == ["7"]


def test_a_full_disk_loses_nothing_once_there_is_room(agent, node, file):
    daemon = agent("output: {file: /dev/null}")
    node.job(7).set(**FIGURES).step(0)
    until(lambda: daemon.get("runs?job=7")["runs"], "the job")
    unlimited = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (0, unlimited[1]))
    until(lambda: "history" in daemon.get("status")["failed_sources"], "the failure")
    job = node.job(8)
    job.step(0)
    until(lambda: daemon.get("jobs?job=8")["jobs"], "a job that starts meanwhile")
    job.remove()
    until(lambda: not daemon.get("jobs?job=8")["jobs"], "its end")
    assert str(file) in daemon.get("history")["problem"]
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, unlimited)
    until(lambda: stored_jobs(daemon) == ["8"], "the end to be stored")


def test_a_file_that_is_locked_holds_up_no_line(agent, node, file):
    daemon = agent()
    with closing(sqlite3.connect(file, timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        run_job(node, daemon, 7)
        assert "locked" in daemon.wait_for("source_failed", source="history")["error"]
    daemon.wait_for("source_recovered", source="history")
    assert stored_jobs(daemon) == ["7"]


def test_a_directory_that_cannot_be_written_is_named(node, start):
    daemon = start(node, "history: {file: /proc/history.db}")
    assert daemon.wait_for("source_failed", source="history")["error"].startswith(
        "/proc/history.db"
    )
    assert run_job(node, daemon, 7)["complete"]


def test_without_a_file_jobs_are_remembered_until_a_restart_and_doctor_says_so(node, start, cli):
    daemon = start(node)
    run_job(node, daemon, 7)
    assert (stored_jobs(daemon), daemon.get("status")["daemon"]["history_file"]) == (["7"], None)
    findings = cli("doctor", "--json", "--root", node, "--socket", daemon.socket).records
    assert [f["verdict"] for f in findings if f["check"] == "history"] == ["note"]


def test_a_reload_changes_how_long_jobs_are_kept_but_not_the_file(agent, node, file):
    daemon = agent()
    run_job(node, daemon, 7)
    daemon.reload(f"history: {{file: {file}.new, keep: 10ms}}")
    assert daemon.wait_for("config_reloaded")["needs_restart"] == ["history.file"]
    until(lambda: stored_jobs(daemon) == [], "the job to expire")


def test_commands_read_every_page(agent, file, cli):
    count = routes.JOBS_A_PAGE + 1
    tasks = [record(job=n + 10, array_id=f"4_{n}", start=4e9) for n in range(count)]
    prepare(file, tasks, logged=True)
    daemon = agent()
    assert len(daemon.get("history")["jobs"]) == count - 1
    for command in (["jobs", "--ended", "--job", 4, "--since", "1h"], ["report", 4]):
        records = cli(*command, "--json", "--socket", daemon.socket).records
        assert [each["job"] for each in records] == [task.job for task in tasks]
    assert cli("usage", "--json", "--socket", daemon.socket).records[0]["jobs"] == count


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        ("history?since=soon", "since: expected a duration"),
        ("history?after=-1", "after: expected a whole number"),
        (f"history?job={','.join(map(str, range(501)))}", "over the limit of 500"),
        ("runs", "give the id of a job"),
    ],
)
def test_a_bad_question_is_refused(node, start, target, reason):
    status, answer = start(node).ask(f"/v1/{target}")
    assert (status, reason in answer["error"]) == (400, True)


@needs_root
def test_users_see_only_their_own_jobs(agent, node):
    daemon = agent()
    run_job(node, daemon, 7)
    run_job(node, daemon, 8, uid=1002)
    node.job(9, uid=1002).step(0)
    daemon.wait_for("job_started", job="9")
    asked = ["history", "history?user=bob", "jobs", "runs?job=7,8,9"]
    for uid, expected in {
        1001: [["7"], [], [], ["7"]],
        1002: [["8"], ["8"], ["9"], ["8", "9"]],
    }.items():
        *listings, runs = ask_as(daemon, uid, asked)
        found = [[job["job"] for job in answer["jobs"]] for answer in listings]
        assert [*found, [run["job"]["job"] for run in runs["runs"]]] == expected


@pytest.mark.parametrize("end", [kill, lambda daemon: daemon.stop()])
def test_ends_that_were_waiting_at_a_stop_are_reported_as_lost(agent, node, file, cli, end):
    first = agent()
    with closing(sqlite3.connect(file, timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        run_job(node, first, 7)
        until(file.with_name("history.db.waiting").exists, "the mark")
        end(first)
    if end is not kill:
        assert "2 ends could not be stored" in first.lines("source_failed")[-1]["error"]
    second = agent()
    assert "waiting for it at the last stop" in second.wait_for("source_failed")["error"]
    second.wait_for("source_recovered", source="history")
    outcome = cli("usage", "--socket", second.socket)
    assert (outcome.status, "could not be written from about" in outcome.err) == (1, True)
    assert cli("usage", "--until", "2h", "--socket", second.socket).status == 0
    until(lambda: not file.with_name("history.db.waiting").exists(), "the mark to go")


def test_a_sum_over_a_time_that_is_no_longer_kept_fails_and_no_other_does(agent, node, file, cli):
    daemon = agent()
    end = run_job(node, daemon, 7)
    young = cli("usage", "--since", "1h", "--socket", daemon.socket)
    assert (young.status, "the history began only at" in young.err) == (0, True)
    daemon.reload(f"history: {{file: {file}, keep: 10ms}}")
    until(lambda: stored_jobs(daemon) == [], "the job to expire")
    for command in (["usage"], ["jobs", "--ended"]):
        outcome = cli(*command, "--since", "1h", "--socket", daemon.socket)
        assert (outcome.status, "no longer has the jobs" in outcome.err) == (1, True)
        assert cli(*command, "--socket", daemon.socket).status == 0
        later = end["end_time"] + 0.002
        assert cli(*command, "--since", later, "--socket", daemon.socket).status == 0


def test_a_history_in_memory_does_not_cover_the_time_before_its_agent(node, start, cli):
    daemon = start(node, "history: {on_disk: false}")
    outcome = cli("usage", "--since", "1h", "--socket", daemon.socket)
    assert (outcome.status, "begun anew" in outcome.err) == (1, True)


def test_with_no_id_a_report_is_of_the_callers_latest_job_on_this_node(
    agent, node, cli, monkeypatch
):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    daemon = agent()
    for command in ("report", "usage", "jobs"):  # as on a login node that has no hub
        assert "node-agent hub join --login" in cli(command, "--socket", daemon.socket).err
    for job, uid in ((6, os.getuid()), (7, os.getuid()), (8, 4242)):
        run_job(node, daemon, job, uid=uid)
    assert cli("report", "--socket", daemon.socket).out.startswith("Job 7 ")
