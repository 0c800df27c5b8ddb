"""The daemon's follower: whatever happens to the file or to it, no job is lost."""

import json
import os
import subprocess

import pytest

from agent.errors import SourceError
from agent.lsf import checkpoint
from agent.lsf.tail import next_batch
from tests.support.lsf import jobs_up_to, record
from tests.support.running import matching, parse_lines, pick, until


def test_jobs_come_as_they_are_written_and_half_a_line_waits(node, start, log):
    log.add(1, "junk\n", record(2, command="a\nb")[:150])
    daemon = start(node, log.config("site: S"))
    assert jobs_up_to(daemon, 1) == [1]
    log.add(record(2, command="a\nb")[150:], 3)
    assert jobs_up_to(daemon, 3) == [1, 2, 3]
    (rejected,) = daemon.lines("record_rejected")
    assert pick(rejected, "file", "line") == (str(log.path), 2)
    assert daemon.lines("job_finished")[0]["site"] == "S"


def test_rotation_loses_and_repeats_nothing(node, start, log):
    log.add(1)
    daemon = start(node, log.config())
    jobs_up_to(daemon, 1)
    with log.path.open("a") as still_open:
        log.rotate()
        daemon.ticks()
        still_open.write(record(2))
    for job in range(3, 30):
        log.add(job)
        log.rotate()
    assert jobs_up_to(daemon, 29) == list(range(1, 30))


@pytest.mark.parametrize("before", [[], [1, 2]], ids=["empty", "read"])
def test_rotations_while_it_was_down_are_caught_up_with(node, start, log, before):
    log.add(90)
    os.utime(log.path, (0, 0))
    log.rotate()
    os.utime(log.path, (1, 1))
    log.add(*before)
    daemon = start(node, log.config())
    until(log.checkpoint.exists)
    daemon.stop()
    log.add(3, record(4).strip())
    log.rotate()
    log.rotate()
    log.add(5)
    log.rotate()
    log.add(6)
    daemon = start(node, log.config())
    assert jobs_up_to(daemon, 6) == [3, 4, 5, 6]
    assert daemon.lines("source_failed") == daemon.lines("accounting_gap") == []


def test_a_stalled_reader_makes_it_wait_and_kill_9_loses_no_job(node, start, log):
    log.add(*range(1, 5001))
    config = log.config() + "\noutput: {buffer: 1M}"
    first = start(node, config, stdout=subprocess.PIPE)
    seen = [first.process.stdout.readline() for _ in range(1500)]
    # Time to run ahead of the reader, which it must not use. Waiting longer cannot fail the test.
    uptime = first.get("status")["daemon"]["uptime_seconds"]
    until(lambda: first.get("status")["daemon"]["uptime_seconds"] > uptime + 0.5)
    first.process.kill()
    with first.process.stdout as pipe:
        before = matching(parse_lines(b"".join([*seen, pipe.read()]).decode()), "job_finished")
    first.process.wait()
    assert json.loads(log.checkpoint.read_text())["line"] - 1 <= len(before) < 5000

    second = start(node, config)
    second.wait_for("job_finished", job="5000")
    keys = {line["job_key"] for line in before + second.lines("job_finished")}
    assert keys == {f"{job}[0]@1700003700" for job in range(1, 5001)}
    assert len(before) + len(second.lines("job_finished")) < 5000 + 1000


def test_a_wait_for_the_logs_reader_is_a_failure_until_it_reads_on(node, start, log):
    log.add(*range(1, 1001))
    daemon = start(node, log.config("timeout: 0.2"), stdout=subprocess.PIPE)
    until(lambda: "for the log" in daemon.get("status")["failed_sources"].get("lsf", ""))
    jobs = []
    with daemon.process.stdout as pipe:
        for line in map(json.loads, pipe):
            if line["event"] == "job_finished":
                jobs.append(int(line["job"]))
            if len(jobs) == 1000:
                break
        until(lambda: "lsf" not in daemon.get("status")["failed_sources"])
    assert jobs == list(range(1, 1001))


def test_a_live_file_that_does_not_come_back_after_a_rotation_is_a_failure(node, start, log):
    log.add(1)
    daemon = start(node, log.config())
    jobs_up_to(daemon, 1)
    log.add(2)
    log.path.rename(f"{log.path}.1")
    assert "lsb.acct: No such file" in daemon.wait_for("source_failed", source="lsf")["error"]
    log.add(3)
    assert jobs_up_to(daemon, 3) == [1, 2, 3]
    assert daemon.lines("accounting_gap") == []


def test_a_hung_file_system_delays_neither_sampling_nor_the_stop(node, start, log):
    log.path.unlink()
    os.mkfifo(log.path)  # opening it hangs, as on a dead NFS server
    daemon = start(node, log.config("timeout: 0.1"))
    assert "no answer in 0.1 s" in daemon.wait_for("source_failed", source="lsf")["error"]
    daemon.ticks(10)
    until(lambda: len(os.listdir(f"/proc/{daemon.process.pid}/task")) <= 4, "no pile of threads")
    assert daemon.stop() == 0


def test_only_this_hosts_jobs_get_their_share_of_it(node, start, log):
    elsewhere, unstarted = record(1, hosts=("n10", "n1-ib")), record(2, start=0)
    log.add(elsewhere, unstarted, record(3, hosts=("3*N1.example.org", "8*n2", "n1")))
    daemon = start(node, log.config("this_host_only: true"))
    assert jobs_up_to(daemon, 3) == [3]
    (job,) = daemon.lines("job_finished")
    assert pick(job, "processors", "slots_here", "cpu_scaling") == (12, 4, 25)


def test_a_damaged_checkpoint_is_kept_and_a_missing_file_is_waited_for(node, start, log):
    log.checkpoint.write_text('{"version": 2}')
    log.path.unlink()
    daemon = start(node, log.config())
    assert str(log.checkpoint) in daemon.wait_for("source_failed", source="lsf")["error"]
    assert log.checkpoint.read_text() == '{"version": 2}'
    log.checkpoint.unlink()
    until(lambda: "lsb.acct: No such file" in daemon.get("status")["failed_sources"]["lsf"])
    log.add(1)
    assert jobs_up_to(daemon, 1) == [1]
    assert daemon.wait_for("accounting_gap")["cause"] == "checkpoint_lost"


def test_a_checkpoint_that_cannot_be_written_is_said_and_a_reload_starts_the_follower(
    node, start, log
):
    log.add(1)
    daemon = start(node)
    log.checkpoint = log.checkpoint.parent / "absent/checkpoint.json"
    daemon.reload(log.config())
    assert "will repeat jobs" in daemon.wait_for("source_failed", source="lsf_checkpoint")["error"]
    log.checkpoint.parent.mkdir()
    daemon.wait_for("source_recovered", source="lsf_checkpoint")
    assert jobs_up_to(daemon, 1) == [1]


def test_archives_are_found_behind_a_link_and_beside_a_dangling_one(log, tmp_path):
    (link := tmp_path / "link").symlink_to(log.path)
    log.add(1)
    since = next_batch(str(link), None).checkpoint
    log.add(2)
    log.rotate()
    (tmp_path / "lsb.acct.9").symlink_to("gone")
    assert next_batch(str(link), since).pieces == [(2, record(2).strip().encode())]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: '{"x":' + "[" * 30_000, "recursion"),
        (lambda text: text + " " * checkpoint.MAX_BYTES, "larger than the limit of 64 KiB"),
        (lambda text: text.replace('"line":2', f'"line":{2**64}'), "line"),
        (lambda text: "", "truncated"),
    ],
    ids=["nested", "large", "line", "empty"],
)
def test_a_damaged_checkpoint_is_refused_with_its_cause(log, damage, cause):
    log.add(1)
    checkpoint.save(str(log.checkpoint), next_batch(str(log.path), None).checkpoint)
    log.checkpoint.write_text(damage(log.checkpoint.read_text()))
    with pytest.raises(SourceError, match=f"checkpoint.json: .*{cause}.*; remove it"):
        checkpoint.load(str(log.checkpoint))
