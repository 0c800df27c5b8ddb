"""The hub's questions to sacct."""

import asyncio
import os
import sys
import time
from itertools import pairwise

import pytest

from agent.hub import polling
from agent.records import discard
from agent.runs.periods import Period
from agent.runtime.sources import Sources
from agent.schedulers.slurm.sacct import parse_everyones
from tests.support.records import HOUR, run
from tests.support.running import program, until

NOW = round(time.time())
FORGED = "x\nlab|a|p|n1|8|8|1002|1|2|3|FAILED|1:0|1|5|forged"
SACCT = f"""
import sys
(separator,) = (word.partition("=")[2] for word in sys.argv if word.startswith("--delimiter"))
row = "lab physics main n[1-2] 7 7 1001 {NOW - 700} {NOW - 600} {NOW - 590} COMPLETED 0:0 2 30"
print(*row.split(), {FORGED!r}, sep=separator)
"""


def entry(job, end):
    row = f"lab;a;p;n1;{job};{job};1001;{NOW - 9 * HOUR};{NOW - 8 * HOUR};{end};RUNNING;0:0;1;5;md"
    return parse_everyones(row, ";")[0]


def test_a_short_job_gets_its_name_and_state_and_says_which_node_sent_nothing(
    start_hub, new_database, tmp_path, cli
):
    (tmp_path / "sacct.py").write_text(SACCT)
    program(tmp_path / "sacct", f'exec {sys.executable} -S {tmp_path}/sacct.py "$@"')
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    hub = start_hub(new_database(), "sacct: auto\nsacct_interval: 0.1", env=env)
    hub.send(run(7, start=NOW - 600, seconds=10))
    until(lambda: hub.get("runs?job=7")["nodes_missing"])
    status, report, _ = cli("report", 7, "--socket", hub.socket)
    assert report.startswith("Job 7 (x) of alice on n1 (1 of its 2 nodes), account physics")
    for words in ("It completed (COMPLETED)", "its limit was 30m00s", "Missing n2 sent nothing"):
        assert words in report
    assert (status, hub.get("runs?job=8")["absence"]) == (1, None)


def test_a_failing_sacct_is_in_the_status_and_costs_nothing_else(start_hub, tmp_path):
    sacct = program(tmp_path / "sacct", "echo 'accounting storage is disabled' >&2; exit 1")
    (hub := start_hub(None, f"sacct: {sacct}")).send(run())
    until(lambda: "storage is disabled" in hub.command("status").stdout)
    assert hub.ended() == [("7", "n1")]


@pytest.fixture
def poll(store):
    """Gives what one round has asked. sacct has the `answers`, and then nothing."""

    def poll(*answers, interval=0):
        async def ask(wanted):
            asked.append(wanted)
            return list(next(left, ()))

        asked, left = [], iter(answers)
        asyncio.run(polling.Poller(store.database, ask, interval, Sources(discard)).poll())
        return asked

    return poll


def test_the_periods_overlap_from_a_month_back_up_to_now(poll):
    periods = [period for _ in range(33) for period in poll()]
    assert periods[0].since < NOW - 30 * 86400 < NOW <= periods[-1].until
    assert all(p.since < before.until for before, p in pairwise(periods))
    assert periods[-1].until - periods[-1].since < 400


def test_a_job_whose_end_came_late_is_asked_for_by_its_id(poll, monkeypatch):
    monkeypatch.setattr(polling, "FIRST_SECONDS", 0)
    assert list(map(type, poll([entry(7, "Unknown"), entry(8, "Unknown")]))) == [Period]
    assert poll([entry(8, "Unknown")], [entry(7, NOW - HOUR)])[1:] == [["7"]]
    assert poll([entry(8, "Unknown")])[1:] == []


def test_of_several_hubs_only_one_asks_in_each_interval(poll, monkeypatch):
    monkeypatch.setattr(polling, "FIRST_SECONDS", 0)
    assert (len(poll(interval=HOUR)), len(poll(interval=HOUR))) == (1, 0)
