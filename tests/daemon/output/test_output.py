"""Whatever happens to the log, sampling and the socket go on, and no line is cut."""

import resource
import subprocess

import pytest

from tests.support.backlog import following_jobs
from tests.support.running import assert_none_missing, lines_in, matching, parse_lines, pick, until
from tests.support.schema import assert_valid
from tests.support.skips import needs

SMALL = "output: {buffer: 1M}"


@pytest.fixture
def busy(node):
    node.job(1).steps(100)
    return node


def dropped(daemon):
    return daemon.get("status")["daemon"]["lines_dropped"]


def test_a_stalled_reader_loses_samples_but_no_events_and_is_told(busy, start):
    def has_been_told():
        received.extend(pipe.read1(2**20))
        return b'"lines_dropped"' in received

    received = bytearray()
    daemon = start(busy, SMALL, stdout=subprocess.PIPE)
    until(lambda: dropped(daemon) > 200)
    busy.job(7).step(0).finish()
    until(lambda: daemon.get("ended")["steps"])
    # The flood ends here. A reader that had to outrun it might still be behind at the stop.
    daemon.reload("output: {buffer: 1M, step_samples_every: 0}")
    with daemon.process.stdout as pipe:
        until(has_been_told, "word of the losses")
        daemon.process.terminate()
        received.extend(pipe.read())
    assert daemon.process.wait(timeout=30) == 0

    lines = parse_lines(received.decode())
    assert_valid(lines)
    for event in ("step_started", "step_ended"):
        assert len(matching(lines, event, job="7")) == 1
    losses = matching(lines, "lines_dropped")
    assert sum(loss["events"] for loss in losses) == 0
    gaps = lines[-1]["seq"] - len(lines)
    assert sum(loss["count"] for loss in losses) == lines[-1]["lines_dropped"] == gaps


def test_a_stop_during_a_stall_leaves_only_whole_lines(busy, start):
    daemon = start(busy, SMALL, stdout=subprocess.PIPE)
    until(lambda: dropped(daemon))
    assert daemon.stop() == 0
    with daemon.process.stdout as pipe:
        text = pipe.read().decode()
    assert text.endswith("\n")
    assert parse_lines(text)[0]["event"] == "agent_started"


def test_a_reader_that_leaves_stops_nothing(node, start):
    daemon = start(node, stdout=subprocess.PIPE)
    daemon.process.stdout.close()
    until(lambda: "Broken pipe" in daemon.get("status")["failed_sources"].get("output", ""))
    node.job(7).step(0)
    until(lambda: daemon.get("steps")["steps"])
    assert daemon.stop() == 0


def test_a_full_disk_gets_no_half_line_and_loses_nothing(node, start, short_path):
    log = short_path / "log"
    node.job(7).step(0)
    daemon = start(node, f"output: {{file: {log}}}")
    # To the daemon, a limit on a file's size is a disk that fills in the middle of a write.
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (50_001, resource.RLIM_INFINITY))
    until(lambda: "output" in daemon.get("status")["failed_sources"])
    until(lambda: log.read_text().endswith("\n"), "the cut line to be taken back")
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    until(lambda: matching(lines_in(log), "source_recovered", source="output"))
    daemon.stop()
    lines = parse_lines(log.read_text())
    assert_none_missing(lines)


def test_a_disk_with_no_room_at_all_stops_nothing(node, start):
    daemon = start(node, "output: {file: /dev/full}")
    until(lambda: "No space left" in daemon.get("status")["failed_sources"].get("output", ""))
    assert daemon.stop() == 0


@needs("logrotate")
def test_every_line_is_in_one_file_or_the_next_across_logrotate(node, start, short_path):
    log = short_path / "log"
    daemon = start(node, f"output: {{file: {log}}}")
    rule = short_path / "rule"
    rule.write_text(f"{log} {{\nrotate 5\nnocreate\n}}\n")
    rule.chmod(0o644)
    for _ in range(2):
        until(lambda: lines_in(log))
        subprocess.run(["logrotate", "--force", "--state", short_path / "state", rule], check=True)
    until(lambda: lines_in(log))
    daemon.stop()
    lines = [line for name in ("log.2", "log.1", "log") for line in lines_in(short_path / name)]
    assert_none_missing(lines)
    assert daemon.output.read_text() == ""


def test_half_a_line_from_a_crash_does_not_spoil_the_next(node, start, short_path):
    log = short_path / "log"
    log.write_text('{"half')
    start(node, f"output: {{file: {log}}}").stop()
    half, rest = log.read_text().split("\n", 1)
    assert (half, *pick(parse_lines(rest)[0], "event", "seq")) == ('{"half', "agent_started", 1)


def test_a_reload_moves_the_output(node, start, short_path):
    daemon = start(node)
    daemon.reload(f"output: {{file: {short_path}/log}}")
    until(lambda: matching(lines_in(short_path / "log"), "config_reloaded"))
    daemon.stop()
    lines = daemon.lines() + lines_in(short_path / "log")
    assert_none_missing(lines)


def test_a_reload_rescues_a_stalled_output(busy, start, short_path):
    daemon = start(busy, SMALL, stdout=subprocess.PIPE)
    until(lambda: dropped(daemon))
    daemon.reload(f"output: {{file: {short_path}/log}}")
    until(lambda: matching(lines_in(short_path / "log"), "config_reloaded"))
    daemon.process.stdout.close()


def test_a_stop_during_a_stall_cuts_no_long_line_and_loses_no_job(node, start, short_path):
    config = following_jobs(short_path, [512] * 40)
    daemon = start(node, config, stdout=subprocess.PIPE)
    with daemon.process.stdout as pipe:
        received = b""
        while b"job_finished" not in received:
            received += pipe.read1()
        assert daemon.stop() == 0
        received += pipe.read()
    assert received.endswith(b"\n")
    assert 0 < len(matching(parse_lines(received), "job_finished")) < 40
    start(node, config).wait_for("job_finished", 40)


@pytest.mark.parametrize("hosts", [1, 512])
def test_a_reload_away_from_a_stalled_reader_loses_and_repeats_no_job(
    node, start, short_path, hosts
):
    config, log = following_jobs(short_path, [hosts] * 400), short_path / "log"
    daemon = start(node, config, stdout=subprocess.PIPE)
    with daemon.process.stdout as pipe:
        received = b""
        while b"job_finished" not in received:
            received += pipe.read1(4096)
        daemon.reload(f"{config}\noutput: {{file: {log}}}")
        until(lambda: matching(lines_in(log), "job_finished", job="400"))
        daemon.stop()
        lines = parse_lines(received + pipe.read()) + lines_in(log)
    assert_none_missing(lines)
    assert [int(line["job"]) for line in matching(lines, "job_finished")] == list(range(1, 401))
