"""Every table and every help text, in windows of 80 and 160 columns."""

import os
import re
import subprocess
from itertools import pairwise

import pytest

from agent.cli import COMMANDS
from agent.cli.commands.cluster import ACTIONS
from tests.support.gpus import AmdGpu, gpu_job, process_in
from tests.support.nodes import GIB
from tests.support.records import HOUR, fields, lines_of, record, run, text_of
from tests.support.running import COMMAND, ENV, on_terminal, plain, program
from tests.support.shared import GPU_NODE, PROJECT

LONG = "maximiliana.vanderberghe-okonkwo"
EVERY_COMMAND = [[], *([name] for name in COMMANDS), *(["cluster", name] for name in ACTIONS)]


@pytest.fixture
def tables(node, start, cli, save, monkeypatch):
    """Returns a function that gives what each command prints, in a window of some width."""
    node.processors(2, 4, 2).write("etc/passwd", f"{LONG}:x:1001:1001:::")
    gpu, limits = AmdGpu(node, 0), {"cpus": "0-15", "mem_mb": 60_000}
    gpu.set(product_name="AMD Instinct MI300X OAM with a very long marketing name")
    daemon = start(node, "gpus: {interval: 0.1}").probed()
    jobs = [gpu_job(node, 87654321 + n, [0]).set(**limits, cpu_seconds=9e6) for n in range(4)]
    for job in jobs:
        gpu.open(process_in(job.step("interactive", **limits, cpu_seconds=9e6)), 50 * GIB)
        daemon.wait_for("step_sample", job=str(job.id), gpu_mem_peak_bytes=50 * GIB)
    cli("declare", "--root", node, "--job", job.id, "--remove", "--state", "OUT_OF_MEMORY")
    job.remove()
    daemon.wait_for("job_ended")
    steps = [record("step_ended", step="interactive", oom_kills=12)]
    tasks = (
        run(87654321 + n, array_id=f"87654321_{1000 + n}", state="OUT_OF_MEMORY") for n in (1, 2)
    )
    nodes = (run(5, host=f"{LONG}-{n}", steps=steps, oom_kills=12) for n in (1, 2))
    big = fields(user=LONG, cpus=10**6, seconds=9000 * HOUR, mem_allocated_bytes=2**60, gpus=8)
    log = save("log", text_of([big, *lines_of(*tasks, *nodes, run(6, steps=steps))]))
    asked = ("jobs", "jobs --ended", "steps", "steps --ended", "gpus", "topology", "status", "node")

    def tables(columns):
        monkeypatch.setenv("COLUMNS", str(columns))
        outcomes = {each: cli(*each.split(), "--socket", daemon.socket) for each in asked}
        for each in ("usage", "report 87654321", "report 5", "report 6"):
            outcomes[each] = cli(*each.split(), "--from", log)
        outcomes |= {each: cli(each, "--root", node) for each in ("doctor", "top")}
        return {name: outcome.out.splitlines() for name, outcome in outcomes.items()}

    return tables


def headings_in(lines):
    ruled = (line for line, below in pairwise(lines) if "──" in below)
    return [re.split(r"  +", line.strip()) for line in ruled]


def test_tables_fit_the_window_use_a_wider_one_and_are_explained(tables, cli):
    narrow, wide = tables(80), tables(160)
    for command, lines in narrow.items():
        assert lines, command
        assert [line for line in lines if len(line) > 80 and "agent.d" not in line] == [], command
        assert max(map(len, wide[command])) <= 160
        explained = cli(command.split()[0], "--help").out
        for headings in headings_in(wide[command]):
            assert len(set(headings)) == len(headings)
            assert [each for each in headings if each not in " ".join(explained.split())] == []
    assert narrow["steps"][2].startswith("87654321.interactive  maximilia")
    assert wide["steps"][2].split()[1] == LONG
    for command in ("jobs", "jobs --ended", "steps", "steps --ended"):
        assert len(headings_in(narrow[command])[0]) < len(headings_in(wide[command])[0])


@pytest.mark.parametrize("command", EVERY_COMMAND, ids=" ".join)
def test_help_fits_the_window_and_breaks_no_word(cli, monkeypatch, command):
    texts = []
    monkeypatch.undo()  # the real defaults, which the help names
    for columns in (80, 160):
        monkeypatch.setenv("COLUMNS", str(columns))
        texts.append(cli(*command, "--help").out)
    assert max(map(len, texts[0].splitlines())) <= 80
    assert texts[0].split() == texts[1].split()
    assert not re.search(
        r"(?m)^[A-Z, ]*[A-Z]  ", texts[1].replace("\n  ", "\n> ")
    )  # a column, filled
    assert not re.search(r"(?m)^  --[a-z-]+( [A-Z]+)?\n(?!   )", texts[1])  # a flag with no help


def test_a_job_with_no_memory_limit_holds_no_share(node, cli):
    node.job(7, cpus="0-1").step(0)
    for command in ("jobs", "steps"):
        assert re.search(r"no limit +- ", cli(command, "--root", node).out)
    assert cli("jobs", "--json", "--root", node).records[0]["mem_scaling"] == 25


def test_licenses_are_mentioned_only_on_a_node_of_pbs(node, cli):
    node.processors(2, 4, 2).gpus(1)
    assert "license" not in cli("topology", "--root", node).out
    node.write("etc/pbs.conf", "PBS_START_MOM=1")
    assert "needs 1 PBS license" in cli("topology", "--root", node).out


def test_a_real_terminal_gets_the_same_table():
    lines = plain(on_terminal("steps", "--root", GPU_NODE)).splitlines()
    assert (
        max(map(len, lines))
        <= 80
        < len(plain(on_terminal("steps", "--root", GPU_NODE, columns=160)).splitlines()[0])
    )


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("st", "status steps"),
        ("steps --e", "--ended"),
        ("steps --job 5 --us", "--user"),
        ("cluster ro", "route"),
        ("cluster fit --gp", "--gpus"),
        ("config ", "check show"),
        ("usage --by a", "account"),
        ("steps --root ", ""),
    ],
)
def test_bash_completes_commands_flags_and_choices(tmp_path, typed, offered):
    program(tmp_path / "node-agent", f'exec {" ".join(COMMAND)} "$@"')
    script = """
        . "$0"; COMP_WORDS=(node-agent "$@"); COMP_CWORD=$#
        _node_agent node-agent; echo "${COMPREPLY[*]}"
    """
    argv = ["bash", "-c", script, PROJECT / "packaging/completion.bash", *typed.split(" ")]
    env = ENV | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert sorted(subprocess.check_output(argv, env=env, text=True).split()) == offered.split()
