"""Wherever jobs may be missing, that is an event, and `status` goes on showing it."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from agent.config.settings import Config, LsfSettings
from agent.daemon import accounting
from agent.daemon.output.destination import Destination
from agent.daemon.output.outbox import Outbox
from agent.lsf.jobs import Accounting, parse_job
from agent.lsf.tail import next_batch
from agent.monitor.monitor import Monitor
from tests.support.lsf import jobs_up_to, record
from tests.support.running import pick, until

LIVE = ""


def lay_out(log, files):
    """Replace the file and its archives: from each suffix to its jobs, oldest first."""
    for path in log.path.parent.glob("lsb.acct*"):
        path.unlink()
    for age, (suffix, jobs) in enumerate(files.items(), 1):
        path = Path(f"{log.path}{suffix}")
        path.write_text("".join(map(record, jobs)))
        os.utime(path, (age, age))


def read_on(log, since):
    """The jobs and gaps in their order, and the position after them."""
    found = []
    while batch := next_batch(str(log.path), since):
        found += [batch.gap.cause] if batch.gap else []
        found += [int(parse_job(piece, Accounting()).job) for _, piece in batch.pieces]
        since = batch.checkpoint
        assert len(found) < 20
    return found, since


def shown(daemon):
    return daemon.get("status")["failed_sources"].get("lsf_gap")


LOST, MISSING = "position_lost", "archive_missing"
AFTER_JOBS_1_AND_2 = {
    "rotated": ({".3": [1, 2, 3], ".2": [], ".1": [4], LIVE: [5]}, [3, 4, 5]),
    "older archive gone": ({".9": [0], ".1": [1, 2], LIVE: [3]}, [3]),
    "older archive compressed": ({".2.gz": [0], ".1": [1, 2, 3], LIVE: [4]}, [3, 4]),
    "truncated": ({LIVE: [4]}, [LOST, 4]),
    "truncated in part": ({LIVE: [1]}, [LOST, 1]),
    "truncated, and still empty": ({LIVE: []}, [LOST]),
    "replaced by a longer one": ({LIVE: [4, 5, 6]}, [LOST, 4, 5, 6]),
    "own archive gone": ({".3": [0], ".1": [4], LIVE: [5]}, [LOST, 4, 5]),
    "own archive compressed": ({".1.gz": [1, 2], LIVE: [5]}, [LOST, 5]),
    "own archive under another name": ({"-old": [1, 2], LIVE: [5]}, [LOST, 5]),
    "middle archive gone": ({".3": [1, 2, 3], ".1": [5], LIVE: [6]}, [3, MISSING, 5, 6]),
    "newest archive gone": ({".2": [1, 2], LIVE: [6]}, [MISSING, 6]),
    "newest archive gone, no job since": ({".2": [1, 2], LIVE: []}, [MISSING]),
    "gone behind an empty archive": ({".3": [1, 2], ".2": [], LIVE: [6]}, [MISSING, 6]),
    "two gone": ({".4": [1, 2], ".2": [4], LIVE: [6]}, [MISSING, 4, MISSING, 6]),
    "middle archive compressed": ({".2": [1, 2], ".1.gz": [3], LIVE: [4]}, [MISSING, 4]),
    "compressed and renumbered": ({".1": [1, 2], ".1.gz": [3], LIVE: [4]}, [MISSING, 4]),
}
AFTER_AN_EMPTY_FILE = {
    "rotated": ({".3": [0], ".2": [1], ".1": [2], LIVE: [3]}, [1, 2, 3]),
    "own archive gone": ({".3": [0], ".1": [2], LIVE: [3]}, [MISSING, 2, 3]),
    "own archive compressed": ({".2": [0], ".1.gz": [1], LIVE: [2]}, [MISSING, 2]),
    "later archive gone": ({".3": [0], ".2": [1], LIVE: [3]}, [1, MISSING, 3]),
}


@pytest.mark.parametrize(
    ("jobs", "files", "expected"),
    [
        *(pytest.param([1, 2], *case, id=name) for name, case in AFTER_JOBS_1_AND_2.items()),
        *(
            pytest.param([], *case, id=f"empty, {name}")
            for name, case in AFTER_AN_EMPTY_FILE.items()
        ),
    ],
)
def test_each_gap_is_found_once_and_in_its_place(log, jobs, files, expected):
    lay_out(log, {LIVE: jobs})
    _, since = read_on(log, None)
    lay_out(log, files)
    found, since = read_on(log, since)
    assert found == expected
    log.add(99)
    assert read_on(log, since)[0] == [99]


def test_an_unfinished_first_record_is_read_once_its_file_is_an_archive(log):
    log.add(record(1).strip())
    found, since = read_on(log, None)
    log.rotate()
    log.add(2)
    assert (found, read_on(log, since)[0]) == ([], [1, 2])


def test_a_gap_is_an_event_with_its_bounds_and_outlasts_jobs_and_restarts(node, start, log, cli):
    log.add(first := record(1, end=1700005000))
    daemon = start(node, log.config())
    jobs_up_to(daemon, 1)
    daemon.stop()
    Path(f"{log.path}.3").write_text(first)
    Path(f"{log.path}.1").write_text(record(3, end=1700009000))
    log.path.write_text(record(4))

    daemon = start(node, log.config())
    assert jobs_up_to(daemon, 4) == [3, 4]
    (gap,) = daemon.lines("accounting_gap")
    error = (
        f"1 archive between {log.path}.3 and {log.path}.1 cannot be found, so jobs may be missing"
    )
    assert pick(gap, "file", "cause", "error") == (str(log.path), MISSING, error)
    assert pick(gap, "previous_end_time", "next_end_time") == (1700005000, 1700009000)
    assert daemon.wait_for("source_failed", source="lsf")["error"] == error
    summary = shown(daemon)
    assert summary.startswith("1 gap, at 20")
    assert summary.endswith(error)
    assert "lsf_gap: 1 gap, at" in cli("status", "--socket", daemon.socket).out
    daemon.stop()

    log.path.rename(log.path.with_name("away"))
    daemon = start(node, log.config())
    daemon.wait_for("source_failed", source="lsf")
    assert (shown(daemon), daemon.lines("accounting_gap")) == (summary, [])


def test_every_gap_has_its_lines_whatever_else_is_failing(node, start, log):
    log.checkpoint = log.checkpoint.parent / "absent/checkpoint.json"
    log.add(1)
    daemon = start(node, log.config())
    for job in (2, 3):
        jobs_up_to(daemon, job - 1)
        log.path.unlink()
        until(lambda: "No such file" in daemon.get("status")["failed_sources"].get("lsf", ""))
        log.add(job)
    assert jobs_up_to(daemon, 3) == [1, 2, 3]
    assert [gap["cause"] for gap in daemon.lines("accounting_gap")] == [LOST, LOST]
    errors = [line["error"] for line in daemon.lines("source_failed", source="lsf")]
    assert ["jobs may be missing" in error for error in errors] == [False, True, False, True]
    assert shown(daemon).startswith("2 gaps since 20")


def test_a_bad_record_is_shown_without_its_text_until_keep_gaps_has_passed(node, start, log):
    log.add(1, record(2, memory="SECRET"), record(3)[:9], 4)
    daemon = start(node, log.config())
    assert jobs_up_to(daemon, 4) == [1, 4]
    assert [line["line"] for line in daemon.lines("record_rejected")] == [2, 3]
    assert shown(daemon).startswith("2 gaps since")
    assert shown(daemon).endswith(f"{log.path}: line 3 is a bad record")
    daemon.reload(log.config("keep_gaps: 0.01"))
    daemon.wait_for("source_recovered", source="lsf_gap")
    until(lambda: json.loads(log.checkpoint.read_text())["gaps"] is None)
    daemon.reload(log.config())
    assert shown(daemon) is None


def test_a_first_run_names_the_archives_and_a_lost_checkpoint_is_a_failure(node, start, log):
    lay_out(log, {".2.gz": [1], ".1": [2], LIVE: [3]})
    daemon = start(node, log.config())
    assert jobs_up_to(daemon, 3) == [3]
    (gap,) = daemon.lines("accounting_gap")
    assert (gap["cause"], daemon.lines("source_failed")) == ("first_run", [])
    assert "2 archives" in gap["error"]
    daemon.stop()

    log.checkpoint.unlink()
    lay_out(log, {LIVE: [5]})
    daemon = start(node, log.config())
    assert jobs_up_to(daemon, 5) == [5]
    assert [gap["cause"] for gap in daemon.lines("accounting_gap")] == ["checkpoint_lost"]
    assert f"{log.checkpoint} is gone" in shown(daemon)


@pytest.mark.parametrize(
    "midway", [{".3": [1], ".1": [2], LIVE: [3]}, {".1": [1]}], ids=["archive", "live"]
)
def test_a_rotation_that_is_under_way_is_neither_a_gap_nor_a_failure(
    node, log, monkeypatch, midway
):
    """The files move on after each look, so the first look after job 1 is in the middle."""
    lay_out(log, {LIVE: [1]})
    layouts = [midway, {".3": [1], ".2": [2], ".1": [3], LIVE: [4]}]

    def look(path, since):
        try:
            return next_batch(path, since)
        finally:
            if layouts:
                lay_out(log, layouts.pop(0))

    async def follow():
        settings = LsfSettings(file=str(log.path), checkpoint=str(log.checkpoint), interval=0.01)
        lines = asyncio.Queue()
        monitor = Monitor(Config(root=str(node.path), lsf=settings), lines.put_nowait)
        outbox = Outbox(Destination(os.devnull), capacity=2**20)
        task = asyncio.create_task(
            accounting.LsfFollower(monitor, outbox, lines.put_nowait).follow()
        )
        first_four = [await asyncio.wait_for(lines.get(), 30) for _ in range(4)]
        task.cancel()
        return first_four

    monkeypatch.setattr(accounting, "next_batch", look)
    assert [getattr(line, "job", line) for line in asyncio.run(follow())] == ["1", "2", "3", "4"]
