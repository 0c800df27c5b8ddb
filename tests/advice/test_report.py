import os
import time

import msgspec
import pytest

from agent.advice.balance import imbalances
from tests.support.nodes import GIB, MIB
from tests.support.records import HOUR, START, fields, lines_of, record, run, text_of
from tests.support.running import node_agent, pick
from tests.support.shared import PROJECT

SCREEN = """\
Job 7 (train) of alice on n1, account physics, partition main
Time    1h00m, from Sep 21 14:13 to Sep 21 15:13; its limit was 8h00m
Result  It completed (COMPLETED).
CPUs    8 given, 2.5 busy on average (31%), 2h30m of CPU time
Memory  16G given, 1G needed (6%), peak 2G with cached files

CPUs        8 ┤
              │                                 ▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄▄
            0 ┤▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃█████████████████████████████████
Memory    16G ┤
              │
            0 ┤▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂▂
               0                                                           1h00m

STEP   TIME  CPUS  BUSY  CPU TIME  MEMORY  NEEDED  PEAK
─────────────────────────────────────────────────────────
14    1h00m     8     -       14s     16G     12G   12G
15    1h00m     8     -       15s     16G     12G   12G
16    1h00m     8     -       16s     16G     12G   12G
17    1h00m     8     -       17s     16G     12G   12G
18    1h00m     8     -       18s     16G     12G   12G
19    1h00m     8     -       19s     16G     12G   12G
and 14 other steps

Advice  Ask for --mem=2500M: it used at most 2G of the 16G that it had.
        Ask for --time=2:00:00: it ran for 1h00m of its 8h00m, and a shorter job
        can start sooner.
Manual  See less_memory, time_limit_too_long in"""


@pytest.fixture
def log(save):
    return lambda *runs: save("log", text_of(lines_of(*runs)))


def test_it_is_one_screen(log):
    steps = [record("step_ended", step=str(step), cpu_seconds=step) for step in range(20)]
    told = {"account": "physics", "partition": "main", "state": "COMPLETED", "exit_code": 0}
    told |= {"name": "train", "time_limit_seconds": 8 * HOUR, "cpus_per_task": 8}
    told["cpu_wait_percent"] = 0.0
    memory = {"mem_peak_bytes": 2 * GIB, "mem_needed_peak_bytes": GIB, "mem_anon_bytes": GIB}
    path = log(run(busy=[1] * 5 + [4] * 5, steps=steps, **told, **memory))
    env = {"TZ": "UTC", "PYTHONUTF8": "1", "COLUMNS": "80"}
    out = node_agent("report", "7", "--from", path, env=env).stdout
    assert out[: len(SCREEN)] == SCREEN
    assert "".join(out[len(SCREEN) :].split()) == str(PROJECT / "docs/findings.md")


def test_an_ascii_terminal_gets_a_chart_of_the_same_width_and_no_control_character(log):
    path = log(run(busy=[1, 2, 3, 5, 8], user="\x1b[31m[red]", name="a\nb[b]"))
    out = node_agent("report", "7", "--from", path, env={"PYTHONIOENCODING": "ascii"}).stdout
    assert out.startswith(r"Job 7 (a\nb[b]) of \x1b[31m[red] on n1")
    assert max(map(len, out.splitlines())) == 80
    assert "####" in out


@pytest.mark.parametrize(
    ("figures", "words"),
    [
        ({"state": "TIMEOUT", "exit_signal": 15}, "reached its time limit (TIMEOUT, signal 15)"),
        ({"state": "FAILED", "exit_code": 3}, "It failed (FAILED, exit code 3)"),
        ({"exit_code": 0}, "which Slurm also gives after a cancel"),
        ({"oom_kills": 1}, "It ran out of memory (1 OOM kill)"),
        ({}, "did not tell this node how"),
        ({"suspended_seconds": 1800, "cpu_seconds": 14400}, "8 busy on average (100%)"),
        ({"end_time": None, "wall_seconds": None, "complete": False}, "at least 1h00m"),
        ({"event": "job_sample", "busy": [1]}, "No end is known. It was last read at Sep 2"),
        ({"event": "job_sample", "busy": [1], "start": int(time.time()) - HOUR}, "1h00m so far"),
        ({"io_wait_percent": 40.0}, "of its time, 40% on I/O"),
    ],
)
def test_it_says_how_the_job_went(cli, log, figures, words):
    assert words in " ".join(cli("report", 7, "--from", log(run(**figures))).out.split())


def test_a_record_with_nothing_known_is_reported_without_a_guess(cli, save):
    line = {"event": "job_ended", "scheduler": "pbs", "job": "7", "job_key": "k", "complete": False}
    line |= {"cpus_source": "none", "mem_source": "none"}
    outcome = cli("report", 7, "--from", save("log", text_of([line])))
    assert outcome.status == 0
    assert not any(map(str.isdigit, outcome.out.removeprefix("Job 7")))


def test_each_run_of_a_requeued_job_has_a_record_and_the_last_is_shown(cli, log):
    path = log(run(), run(start=START - HOUR, seconds=60, state="REQUEUED"), run(70))
    records = cli("report", 7, "--json", "--from", path).records
    assert [pick(each, "state", "wall_seconds") for each in records] == [
        ("REQUEUED", 60),
        (None, HOUR),
    ]
    assert "Earlier 1m00s" in cli("report", 7, "--from", path).out


def test_an_array_is_a_table_of_its_tasks_with_the_failed_ones_among_them(cli, log):
    tasks = [run(n + 10, array_id=f"4_{n}", state="COMPLETED") for n in range(40)]
    path = log(*tasks, run(4, array_id="4_99", state="OUT_OF_MEMORY", oom_kills=1))
    out = " ".join(cli("report", 4, "--from", path).out.split())
    assert out.startswith("Array 4, 41 tasks: 40 COMPLETED, 1 OUT_OF_MEMORY")
    assert "1d17h in all; a task ran 1h00m CPUs 13d16h of CPU time in all, of 13d16h given" in out
    assert "1 OOM kill and 29 other tasks" in out
    assert "(Task 4_99) Manual" in out
    assert len(cli("report", "4_1", "--json", "--from", path).records) == 1


def test_an_array_has_the_spread_of_its_tasks(cli, log):
    tasks = (
        run(
            n + 10,
            array_id=f"4_{n}",
            seconds=n * HOUR,
            cpu_seconds=2 * n * n * HOUR,
            mem_needed_peak_bytes=n * GIB,
        )
        for n in (1, 2, 4)
    )
    out = " ".join(cli("report", 4, "--from", log(*tasks)).out.split())
    assert "a task ran 1h00m to 4h00m (median 2h00m)" in out
    assert "(75%); a task was 25% to 100% busy (median 50%)" in out
    assert "16G given to each; a task needed 1G to 4G (median 2G)" in out


def test_a_job_says_how_many_of_its_nodes_the_report_has(cli, log):
    out = cli("report", 7, "--from", log(run(nodes=20, state="COMPLETED"))).out
    assert out.startswith("Job 7 of alice on n1 (1 of its 20 nodes)")


def test_a_tasks_lines_from_before_its_alias_was_known_are_its_own(cli, save):
    lines = [
        fields("step_ended", 5),
        fields("job_ended", 5, host="n2"),
        fields(job=5, array_id="4_1"),
    ]
    records = cli("report", "4_1", "--json", "--from", save("log", text_of(lines))).records
    assert [(each["host"], len(each["steps"])) for each in records] == [("n1", 1), ("n2", 0)]


def test_nodes_are_joined_and_the_state_is_that_of_the_one_that_was_told(cli, log):
    path = log(run(state="CANCELLED"), run(host="n2"), run(host="n3", cpu_seconds=1))
    out = cli("report", 7, "--from", path).out
    for words in ("on n[1-3]", "It was cancelled", "24 given, 16 busy", "n3: idle"):
        assert words in out


def test_a_node_that_the_job_left_and_came_back_to_counts_once(cli, log):
    spells = (run(host="n2", start=START + at, seconds=900) for at in (0, 1800))
    assert "16 given, 12 busy" in cli("report", 7, "--from", log(run(), *spells)).out


def test_a_job_that_had_the_id_before_is_told_apart(cli, log):
    path = log(run(), run(start=START - 9000 * HOUR, uid="1002", user="bob"))
    assert "Another job had this id: Job 7 of bob on n1." in cli("report", 7, "--from", path).out


@pytest.mark.parametrize(
    "figures", [{"read_time": 1e308}, {"cpus": 10**400}, {"start_time": 1e18}, {"cpus": -1}]
)
def test_a_figure_out_of_bounds_makes_a_bad_line_and_then_nothing_less_is_advised(
    cli, save, figures
):
    path = save("log", text_of([fields(cpu_seconds=1), fields(host="n2", **figures)]))
    outcome = cli("report", 7, "--from", path)
    assert f"line 2: {next(iter(figures))} is not within 0 and" in outcome.err
    assert "None: a part of the job is missing" in outcome.out


def test_the_report_waits_for_a_job_that_is_ending_and_takes_the_daemons_settings(cli, monkeypatch):
    def page(**changes):
        ran = run(mem_peak_bytes=GIB, mem_needed_peak_bytes=GIB, **changes)
        settings = {"less_memory": {"margin_percent": 200}}
        return {"runs": [msgspec.to_builtins(ran)], "problem": None, "advice": settings}

    pages = iter([page(event="job_sample") | {"ending": True}, page(state="COMPLETED", nodes=1)])
    monkeypatch.setattr("agent.cli.daemon_runs.ask_pages", lambda *_, **__: [next(pages)])
    assert "Ask for 3G of memory" in cli("report", 7).out


@pytest.mark.parametrize(
    ("busy", "expected"),
    [
        ([8, 7.5, 7], {}),
        ([0.1, 0.1], {}),
        ([8, 0.1], {"n1": "idle"}),
        ([8, 0, 0, 0], {"n1": "idle", "n2": "idle", "n3": "idle"}),
        ([8, 4, 8], {"n1": "lags"}),
        ([2, 8, 2], {"n1": "has more work"}),
    ],
)
def test_a_node_that_differs_is_pointed_out(busy, expected):
    runs = [run(host=f"n{n}", busy=[cpus]) for n, cpus in enumerate(busy)]
    assert {each.host: note.partition(":")[0] for each, note in imbalances(runs)} == expected


def test_a_job_reports_on_itself_with_figures_read_just_now(node, start):
    daemon = start(node, interval=HOUR)
    job = node.job(7, cpus="0-3", mem_mb=1024).set(cpu_seconds=0, used=0)
    job.step("batch")
    job.step(0).finish()
    daemon.wait_for("step_ended")
    job.set(cpu_seconds=117, peak=218 * MIB)
    env = {"SLURM_JOB_ID": "7", "NODE_AGENT_SOCKET": str(daemon.socket)}
    out = node_agent("report", env=env).stdout
    for words in ("Job 7 of alice on n1", "1m57s of CPU time", "peak 218M", "running\n", "\n0 "):
        assert words in out


def test_a_root_gives_the_report_of_a_running_job(cli, node):
    node.job(7, cpus="0-3").set(cpu_seconds=5).step(0)
    (found,) = cli("report", 7, "--json", "--root", node).records
    assert pick(found, "running", "cpus", "cpu_seconds", "advice") == (True, 4, 5, [])
    assert [pick(step, "step", "running") for step in found["steps"]] == [("0", True)]


def test_a_job_that_is_not_there_gets_a_message(cli, node, start, log, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    assert "no job 9 is known on this node" in cli("report", 9, "--socket", start(node).socket).err
    assert cli("report", 9, "--from", log(run())) == (
        1,
        "",
        "node-agent: no line of job 9 is in the files\n",
    )
    assert "give a job's id" in cli("report", "--root", node).err
    assert cli("report", "1,2").status == 2
