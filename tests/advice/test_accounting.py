"""What `report` takes from sacct, with a stand-in that prints its layout."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.schedulers.slurm.sacct import parse_accounting
from tests.support.advice import SMALL, job, untold
from tests.support.records import HOUR, START, lines_of, text_of
from tests.support.running import node_agent, pick, program


def row(id_=7, alias=None, *, state="COMPLETED|0:0", start=START, uid=1001, nodes=1, name="train"):
    times = f"{start - 5}|{start}|{start + HOUR}"
    return f"{id_}|{alias or id_}|{uid}|{times}|{state}|{nodes}|480|{name}\n"


@pytest.fixture
def report(tmp_path, save):
    def ask(id_, runs, rows, **env):
        save("rows", rows)
        program(tmp_path / "sacct", f'echo "$*" >>{tmp_path}/calls; cat {tmp_path}/rows')
        env["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
        log = save("log", text_of(lines_of(*runs)))
        out = node_agent("report", id_, "--json", "--from", log, env=env).stdout
        return [json.loads(line) for line in out.splitlines()]

    return ask


def test_it_fills_in_what_the_agent_was_not_told(report):
    (found,) = report("7", [untold(**SMALL)], row(name="a|b\nc"))
    assert pick(found, "state", "nodes", "time_limit_seconds", "name") == (
        "COMPLETED",
        1,
        8 * HOUR,
        "a|b",
    )
    assert [(each["rule"], each["options"]) for each in found["findings"]] == [
        ("less_memory", []),
        ("time_limit_too_long", ["--time=2:00:00"]),
    ]


def test_a_cancel_replaces_the_exit_code_that_an_epilog_was_given(report):
    (found,) = report("7", [untold(exit_code=0, **SMALL)], row(state="CANCELLED by 0|0:15"))
    assert pick(found, "state", "exit_code", "exit_signal", "findings") == (
        "CANCELLED",
        None,
        15,
        [],
    )


@pytest.mark.parametrize("other", [{"uid": 5}, {"start": START - 9 * HOUR}], ids=str)
def test_another_job_with_that_id_tells_nothing(report, other):
    (found,) = report("7", [untold()], row(**other))
    assert pick(found, "state", "name") == (None, None)


def test_it_finds_the_tasks_of_an_array_and_counts_those_that_are_elsewhere(report):
    runs = [untold(id_, **SMALL) for id_ in (4, 11, 12)]
    rows = row(11, "4_1") + row(4, "4_3") + row(12, "4_2", start=START - 99 * HOUR)
    found = report("4", runs, rows)
    assert sorted(each["array_id"] for each in found) == ["4_1", "4_3"]
    assert "2 of the 3 tasks" in found[0]["advice_withheld"]
    assert [each["job"] for each in report("4_3", runs, rows)] == ["4"]


def test_a_task_that_is_asked_for_by_its_own_id_is_not_its_whole_array(report):
    (found,) = report("11", [untold(11, **SMALL)], row(11, "4_1"))
    assert (found["findings"], "1 task of array 4" in found["advice_withheld"]) == ([], True)


def test_it_is_not_asked_without_need_nor_for_cluster_report(report, tmp_path):
    report("7", [job(name="train"), untold(host="n2")], row())
    report("7", [untold()], row(), NODE_AGENT_LOCAL="1")
    assert not (tmp_path / "calls").exists()


def test_tasks_that_have_not_started_are_counted():
    (entry,) = parse_accounting("4|4_[5-9:2,12%3]|1|99|Unknown|Unknown|PENDING|0:0|1|UNLIMITED|a\n")
    assert (entry.tasks, entry.details.state, entry.details.time_limit_seconds) == (4, None, None)


@given(st.text("0123456789|_[]-:\nA", max_size=80))
def test_no_name_spoils_its_row(name):
    assert parse_accounting(row(name=name))[0].details.state == "COMPLETED"
