"""The collector in the real daemon and the real commands."""

import gzip
import json
import os
import threading

import pytest

from agent.collectors.processes import collector, watched
from tests.support import shared
from tests.support.descriptors import pidfds
from tests.support.nodes import MIB
from tests.support.procfs import Process, boot, pids
from tests.support.running import node_agent, pick, until

HOSTILE = "a) (\x1b[31m[b]\n"


@pytest.fixture
def bound(node):
    """A job whose four threads have shared one of its four CPUs for ten minutes."""
    gmx = Process(boot(node), 100, "gmx", threads=4, age=600, cpus="0", mib=300)
    job = node.job(7, cpus="0-3", mem_mb=400).set(cpu_seconds=610, used=300 * MIB, oom_kills=0)
    step = job.step(0, pid=pids(gmx.work(150, 150, 150, 150, wait=450)), cpu_seconds=610)
    return job, step, gmx


def cpu_by_program(line):
    return {each["name"]: each["cpu_seconds"] for each in line["programs"]}


def rules(record):
    return [finding["rule"] for finding in record["findings"]]


def test_one_reading_of_a_running_job_gives_its_cause(cli, node, bound):
    (found,) = cli("report", 7, "--json", "--root", node).records
    assert (cpu_by_program(found), rules(found)) == ({"gmx": 600, None: 10}, ["bad_binding"])
    out = " ".join(cli("report", 7, "--root", node).out.split())
    assert "gmx 10m00s 1 4 4 75% 300M (short or unseen) 10s" in out
    assert (
        "gmx ran 4 threads, all bound to 1 of its 4 CPUs. Start it with srun --cpus-per-task=4"
        in out
    )
    assert " gmx " in node_agent("top", "--root", node, "--interval", "0.01").stdout
    (group,) = cli("usage", "--by", "program", "--json", "--root", node).records
    assert pick(group, "program", "runs") == ("gmx", 1)


def test_a_snapshot_replays_it_on_any_later_day(cli, node, bound, tmp_path):
    assert cli("snapshot", tmp_path / "out.tar.gz", "--root", node).status == 0
    archive = gzip.decompress((tmp_path / "out.tar.gz").read_bytes())
    assert [text for text in (b"SECRET", b"94000000000000") if text in archive] == []
    copy = shared.unpack(tmp_path / "out.tar.gz", tmp_path / "copy")
    mark, year = json.loads((copy / "node-agent-snapshot.json").read_text()), 365 * 86400
    (copy / "node-agent-snapshot.json").write_text(
        json.dumps(mark | {"taken": mark["taken"] - year})
    )
    (copy / "proc/stat").write_text(f"btime {node.booted - year}\n")
    (live,), (replayed,) = (cli("report", 7, "--json", "--root", r).records for r in (node, copy))
    assert pick(replayed, "programs", "advice") == pick(live, "programs", "advice")


def test_the_log_and_a_restarted_daemon_reach_the_same_findings(cli, node, bound, start, tmp_path):
    job, step, gmx = bound
    config = f"history: {{file: {tmp_path / 'history.db'}}}"
    daemon = start(node, config)
    line = daemon.wait_for("job_finding")
    assert pick(line, "job", "user", "rule", "level", "program", "cpus") == (
        *("7", "alice", "bad_binding", "warning", "gmx", 4),
    )
    daemon.ticks(5)
    assert len(daemon.lines("job_finding")) == 1
    daemon.get("history")  # which answers once all that was waiting has been stored
    daemon.stop()
    gmx.work(5, 5, 5, 5)
    job.set(cpu_seconds=630)
    daemon = start(node, config)
    until(lambda: not daemon.get("history")["problem"], "the history to be read")
    step.finish().remove()
    job.remove()
    end = daemon.wait_for("job_ended")
    assert (cpu_by_program(end), end["thread_use"][0]["cpu_seconds"]) == (
        {"gmx": 620, None: 10},
        600,
    )
    (asked,) = cli("report", 7, "--json", "--socket", daemon.socket).records
    (logged,) = cli("report", 7, "--json", "--from", daemon.output).records
    assert (rules(asked), asked["findings"]) == (["bad_binding"], logged["findings"])


def test_the_victim_is_named_while_the_job_goes_on(node, bound, start):
    job, step, gmx = bound
    daemon = start(node)
    step.set(pid=pids(Process(node, 200, "sleep", mib=1)))
    gmx.exit()
    job.set(oom_kills=1)
    line = until(lambda: [each for each in daemon.lines("job_sample") if each["oom_victims"]])[0]
    assert line["oom_victims"] == [{"name": "gmx", "mem_bytes": 300 * MIB, "certain": False}]


def test_a_name_stays_text(cli, node, bound, start):
    bound[2].work(name=HOSTILE)
    daemon = start(node)
    assert daemon.wait_for("job_finding")["program"] == HOSTILE
    outputs = [
        cli("report", 7, "--socket", daemon.socket).out,
        cli("usage", "--by", "program", "--socket", daemon.socket).out,
        node_agent("top", "--root", node, "--interval", "0.01", env={"COLUMNS": "140"}).stdout,
    ]
    assert [r"a) (\x1b[31m" in out and "\x1b" not in out for out in outputs] == [True] * 3


def test_under_hidepid_the_figures_are_null_and_doctor_gives_the_fix(cli, node, bound, start):
    bound[2].exit()
    node.write("proc/mounts", "proc /proc proc rw,gid=77,hidepid=invisible 0 0")
    (job,) = cli("jobs", "--json", "--root", node).records
    assert pick(job, "programs", "thread_use", "process_detail") == (None, None, "hidden")
    out = cli("doctor", "--json", "--root", node, "--socket", start(node).socket).out
    fixes = {
        f["check"]: f["fix"] for f in map(json.loads, out.splitlines()) if f["verdict"] == "gap"
    }
    assert fixes["processes"] == "SupplementaryGroups=77 in the unit"
    assert "SupplementaryGroups=G" in fixes["daemon"]


def test_it_can_be_turned_off_and_on(node, bound, start):
    daemon = start(node, "processes: {enabled: false}")
    assert daemon.get("jobs")["jobs"][0]["programs"] is None
    daemon.reload("")
    assert daemon.get("jobs")["jobs"][0]["program"] == "gmx"


def test_a_job_that_starts_later_is_read_between_ticks(node, start):
    daemon = start(boot(node), interval=3600)
    node.job(7, cpus="0-3").set(cpu_seconds=1).step(0, pid=pids(Process(node, 100, "gmx")))
    until(lambda: [run for run in daemon.get("runs?job=7")["runs"] if run["job"]["program"]])


def test_past_its_budget_it_reads_less_often_and_says_so(cli, node, bound, start):
    daemon = start(node, "processes: {max_cpu_percent: 0.01}")
    daemon.wait_for("job_sample", process_detail="sampled")
    assert "read less often" in cli("report", 7, "--socket", daemon.socket).out
    assert (
        "processes.max_cpu_percent" in cli("doctor", "--root", node, "--socket", daemon.socket).out
    )


@pytest.mark.parametrize("trouble", ["hangs", "fails"])
def test_one_jobs_trouble_costs_no_other_its_programs(cli, node, bound, monkeypatch, trouble):
    node.job(8, cpus="4").step(0, pid=pids(Process(node, 200, "other")))
    released, read_job = threading.Event(), watched.read_job

    def read(root, steps, *more):
        if "job_7" in steps[0].cgroup.path:
            assert trouble == "hangs"
            released.wait()
        return read_job(root, steps, *more)

    monkeypatch.setattr(watched, "read_job", read)
    monkeypatch.setattr(collector, "MAX_READ_SECONDS", 0.5)
    jobs = map(json.loads, cli("jobs", "--json", "--root", node).out.splitlines())
    released.set()
    assert [job["program"] for job in jobs] == [None, "other"]


def test_the_daemon_lets_go_of_an_ended_jobs_pidfds(node, start):
    job = boot(node).job(7)
    step = job.step(0, pid=pids(Process(node, os.getpid())))
    daemon = start(node)
    until(lambda: pidfds(daemon.process.pid))
    step.finish().remove()
    job.remove()
    until(lambda: not pidfds(daemon.process.pid))
