"""The commands on a login node, and those of the hub's administrator."""

import gzip
import json
import os
import sqlite3
import stat
import time
from contextlib import closing

import pytest

from tests.support.advice import job, serial
from tests.support.hubs import NOBODY
from tests.support.nodes import GIB
from tests.support.records import BOB, HOUR, LINES, START, fields, lines_of, record, run, text_of
from tests.support.running import pick, until
from tests.support.shared import GPU_NODE
from tests.support.skips import needs_root
from tests.support.users import ask_as

RUNS = (
    run(7, busy=[1, 8, 2], account="physics", nodes=2, steps=[record("step_ended")]),
    run(7, busy=[4, 4, 4], host="n2"),
    run(8, busy=[1, 1], start=START + 60, **BOB),
)


@pytest.fixture
def login(hub, join):
    return join(hub, "login", "--login")


def without(field, records):
    return [{name: value for name, value in each.items() if name != field} for each in records]


def test_a_login_node_gives_the_figures_that_the_logs_do(hub, login, cli, save):
    hub.send(*RUNS)
    log = save("log", text_of(lines_of(*RUNS)))
    cut = ("--since", START + 900)
    for command in (
        ("usage", "--by", "account"),
        ("usage", "--by", "account", "--csv", *cut),
        ("jobs", "--ended", "--sort", "unused", "--account", "physics", *cut),
        ("jobs", "--ended", "--user", "bob", "--json"),
    ):
        expected = cli(*command, "--from", log).out
        assert expected.count("\n") >= 1 + ("--json" not in command)
        for socket in (login.socket, hub.socket):
            assert cli(*command, "--socket", socket)[:2] == (0, expected)
    reports = (
        cli("report", 7, "--json", *source)
        for source in (("--from", log), ("--socket", login.socket))
    )
    from_log, from_hub = (without("timeline", each.records) for each in reports)
    assert (from_hub[0], [each["host"] for each in from_hub]) == (from_log[0], ["n1", "n2"])


def test_running_jobs_are_listed_with_their_nodes_and_the_agents_own_node_is_still_there(
    hub, login, cli
):
    assert cli("jobs", "--socket", login.socket).out == "No jobs are running.\n"
    hub.send(run(7, event="job_sample", start=time.time() - 900, seconds=720))
    table = cli("jobs", "--socket", login.socket).out
    assert ("HOST" in table, "n1" in table) == (True, True)
    assert "3m0" in cli("report", 7, "--socket", login.socket).out.partition("As of")[2]
    assert login.get("jobs?local=yes")["jobs"] == []
    assert cli("status", "--json", "--socket", login.socket).records[0]["host"] == "login"


@needs_root
def test_the_hub_is_told_who_asks_by_the_kernel_and_by_no_one_else(hub, join):
    login = join(hub, "login", "--login", config="socket: {group: '4000'}")
    hub.send(*RUNS)
    for asked in (login, hub):
        own, others, none, sums = ask_as(
            asked, 1002, ["runs?job=8", "runs?job=7", "runs?job=99", "usage"]
        )
        assert (len(own["runs"]), others) == (1, none)
        assert ([group["name"] for group in sums["groups"]], sums["filtered"]) == (["bob"], True)
    until(lambda: len(ask_as(login, 1003, ["usage"], groups=[4000])[0]["groups"]) == 2)


def test_with_no_id_a_report_is_of_the_job_that_it_is_in_or_else_the_latest(
    hub, login, cli, monkeypatch
):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    assert "no job of yours is known to the hub" in cli("report", "--socket", login.socket).err
    own = {"uid": str(os.getuid())}
    hub.send(run(5, **own), run(6, start=START + 5, **own), run(7, start=START + 99, uid="77"))
    assert cli("report", "--socket", login.socket).out.startswith("Job 6 ")
    monkeypatch.setenv("SLURM_JOB_ID", "5")
    assert cli("report", "--socket", login.socket).out.startswith("Job 5 ")


def test_a_report_says_what_would_have_served_the_recent_jobs_of_that_name(hub, login, cli):
    def md(number, gibibytes, **more):
        start = time.time() - 40 * HOUR + 2 * number * HOUR
        need = {"mem_peak_bytes": gibibytes * GIB, "mem_needed_peak_bytes": gibibytes * GIB}
        return job(number, **{"start": start, "name": "md"} | need | more)

    hub.send(md(1, 5), md(2, 1), md(3, 14, name="other"), md(4, 14, **BOB), md(5, 14, start=START))
    (report,) = cli("report", 2, "--json", "--socket", login.socket).records
    assert [finding["options"] for finding in report["findings"]] == [["--mem=1300M"]]
    assert pick(report["recent"], "jobs", "options") == (
        ["2", "1"],
        ["--cpus-per-task=8", "--mem=6G", "--time=2:00:00"],
    )
    assert (
        "Recent  For both of the last 2 jobs named md"
        in cli("report", 2, "--socket", hub.socket).out
    )


def test_the_login_nodes_settings_of_advice_apply(start_hub, join, cli):
    login = join(
        hub := start_hub(), "login", "--login", config="advice: {less_memory: {enabled: no}}"
    )
    hub.send(serial())
    found = cli("report", 7, "--json", "--socket", login.socket).records[0]["findings"]
    assert [finding["rule"] for finding in found] == ["fewer_cpus"]


def test_a_compute_nodes_secret_cannot_read_and_a_hub_that_is_down_is_named(start_hub, join, cli):
    login = join(hub := start_hub(), "n1", config="hub: {login: true}")
    hub.send(*RUNS)
    dropped_in = login.directory / "agent.d/50-hub.yaml"
    dropped_in.write_text(dropped_in.read_text().replace("login: false", "login: true"))
    login.reload(login.config.read_text().replace("hub: {login: true}", ""))
    refused = cli("report", 7, "--socket", login.socket)
    assert (refused.status, refused.out) == (1, "")
    assert "a compute node's secret can only add records" in refused.err
    hub.kill()
    for command in ("report", "usage", "jobs"):
        assert (
            "cannot reach the hub at https://127.0.0.1:"
            in cli(command, "--socket", login.socket).err
        )


def test_import_adds_logs_once_and_in_any_parts(hub, cli, save):
    lines = [json.dumps(line) + "\n" for line in lines_of(*RUNS)]
    whole = save("whole", "".join(lines))
    first = save("first.gz", gzip.compress("".join(lines[:2]).encode()))
    assert hub.command("import", first).stdout == "Read 1 run; 1 had something new for the hub.\n"
    hub.command("import", save("rest", "\ufeff" + "".join(lines[2:]).replace("\n", "\r\n")))
    assert hub.command("import", whole).stdout.startswith("Read 3 runs; ")
    assert "0 had something new" in hub.command("import", whole, first).stdout
    for command in (("usage", "--json"), ("report", 7, "--json")):
        found, expected = (
            cli(*command, *source).records
            for source in (("--socket", hub.socket), ("--from", whole))
        )
        assert found[0] == expected[0]


def test_import_names_what_it_leaves_out_and_takes_the_rest(start_hub, save):
    bad = [fields(job=9, host=None), fields(job=10, cpu_seconds=-1)]
    done = (hub := start_hub()).command("import", save("log", text_of(LINES + bad)), "missing")
    assert done.returncode == 1
    for words in (
        "log: line 8: cpu_seconds",
        "missing: No such file",
        "job 9 on a node: its lines name",
    ):
        assert words in done.stderr
    assert hub.ended() == [("7", "n1"), ("8", "n1")]


def test_a_site_moves_to_postgresql_while_its_hub_runs(start_hub, postgresql, join, cli):
    agent = join(hub := start_hub(), "n3")
    hub.send(*RUNS)
    before = cli("report", 7, "--socket", hub.socket)
    url = postgresql.new_database()
    assert "Copied 3 runs" in hub.command("move", "--to", url).stdout
    agent.run_job(9)
    until(lambda: ("9", "n3") in hub.ended())
    hub.kill(), hub.start()
    assert hub.get("hub")["database"].startswith("postgresql://")
    assert cli("report", 7, "--socket", hub.socket) == before
    until(lambda: hub.ended() == [("7", "n1"), ("7", "n2"), ("8", "n1"), ("9", "n3")])
    again = hub.command("move", "--database", f"sqlite:///{hub.state}/hub.db", "--to", url)
    assert (again.returncode, "it has a hub's records" in again.stderr) == (2, True)


def test_only_the_certificate_and_the_settings_are_for_others_to_read(start_hub, tmp_path):
    (hub := start_hub()).send(*RUNS)
    hub.command("join", "--into", tmp_path / "etc", "--at", "/etc/node-agent")
    hub.command("backup", tmp_path / "copy.db")
    files = (*hub.state.iterdir(), *(tmp_path / "etc").rglob("*.*"), tmp_path / "copy.db")
    public = {file.name for file in files if file.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)}
    assert public == {"hub.crt", "hub.sock", "agent.d", "50-hub.yaml"}
    assert '"/etc/node-agent/hub.secret"' in (tmp_path / "etc/agent.d/50-hub.yaml").read_text()
    assert "exists already" in hub.command("backup", tmp_path / "copy.db").stderr


@needs_root
def test_what_root_makes_in_the_hubs_directory_is_the_hubs(start_hub, cli):
    (hub := start_hub()).kill()
    for path in (hub.state, *hub.state.iterdir()):
        os.chown(path, NOBODY, NOBODY)
    assert cli("hub", "rotate", "--state", str(hub.state)).status == 0
    assert {path.stat().st_uid for path in hub.state.iterdir()} == {NOBODY}
    assert os.geteuid() == 0


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("keep_details: 6M", "line 1: keep_details: '6M' could be minutes or months"),
        ("keep_details: 2y\nkeep_sums: 1y", "keep_sums is shorter"),
        ("suport_group: x", "did you mean support_group?"),
        ("account_viewers: [alice]", "account_viewers must hold keys"),
        (
            "account_viewers:\n  x: alice, bob",
            "line 2: account_viewers.x: expected a list of users",
        ),
        ("account_viewers:\n  x: a\n  X: b", "line 3: account_viewers.x: repeated key"),
        ("database: mysql://u:hunter2@h/d", "database: expected postgresql://"),
        ("database: postgresql://u:hunter2@127.0.0.1:x/d", "URL cannot be read"),
        ("database: sqlite:////proc/none/hub.db", "/proc/none/hub.db: No such"),
        ("key: k.pem", "certificate and key go together"),
        ("{certificate: c.pem, key: k.pem}", "cannot use c.pem with k.pem"),
        ("listen: 9818", "expected a host and a port"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_place_and_no_password(
    cli, short_path, settings, words
):
    flags = ("--state", str(short_path)) + ("--listen", "127.0.0.1:0") * ("listen" not in settings)
    status, _, error = cli("hub", "run", *flags, config=settings)
    assert (status != 0, words in error, "hunter2" in error) == (True, True, False), error


def test_a_second_hub_in_one_directory_and_a_command_with_none_are_refused(
    start_hub, cli, tmp_path
):
    assert "already running" in start_hub().command("run").stderr
    for action in (("join", "--into", tmp_path), ("import", "log"), ("rotate",)):
        assert (
            "no hub has run in" in cli("hub", *map(str, action), "--state", str(tmp_path / "x")).err
        )


def test_a_database_of_a_newer_release_or_another_program_is_left_alone(start_hub, tmp_path):
    (hub := start_hub()).kill()
    with closing(sqlite3.connect(hub.state / "hub.db")) as db, db:
        db.execute("UPDATE format_version SET version_num = '9'")
    assert "it has format 9, from a newer node-agent" in hub.command("run").stderr
    with closing(sqlite3.connect(tmp_path / "other.db")) as db:
        db.execute("CREATE TABLE runs (x)")
    refused = hub.command("run", "--database", f"sqlite:///{tmp_path}/other.db")
    assert (refused.returncode, "another program's tables" in refused.stderr) == (2, True)


def test_import_tells_clusters_apart_ends_old_runs_and_names_a_huge_figure(hub, cli, save):
    lines = [fields("job_started", seconds=0), fields(cluster="a"), fields(cluster="b")]
    lines += fields("job_sample", job=8), fields("job_sample", job=9, mem_anon_bytes=10**20)
    log = save("log", text_of(lines))
    assert "left out job 9 on n1: Expected `int` <=" in hub.command("import", log, log).stderr
    assert hub.command("import", log).stdout.startswith("Read 3 runs; 0 had")
    assert (hub.get("jobs")["jobs"], len(hub.ended())) == ([], 3)


def test_a_mistyped_database_is_refused_and_not_made(start_hub, postgresql, tmp_path):
    hub, to = start_hub(), f"sqlite:///{tmp_path}/new.db"
    for url in (f"sqlite:///{tmp_path}/typo.db", postgresql.new_database()):
        assert hub.command("move", "--database", url, "--to", to).returncode == 2
        assert hub.command("backup", "--database", url, tmp_path / "copy.db").returncode == 2
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "command", [["reload"], ["health", "--learn"], ["doctor", "--root", GPU_NODE]]
)
def test_a_command_for_an_agent_refuses_the_hubs_socket(start_hub, cli, command):
    status, _, error = cli(*command, "--socket", start_hub().socket)
    assert (status, "that socket is the hub's" in error) == (2, True)
