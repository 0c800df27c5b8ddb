"""Real agents and a real hub: through each failure, no run is lost or doubled."""

import random
import select
import shutil
import signal
import socket
import sqlite3
import threading
from contextlib import closing, suppress

from agent.history.store import Entry, Store
from tests.support.records import START, record
from tests.support.running import ENV, HOUR, until


def has(hub, jobs, host="n1"):
    expected = sorted((str(job), host) for job in jobs)
    until(lambda: hub.ended() == expected, f"the hub to have {len(expected)} runs", timeout=60)
    assert sum(group["runs"] for group in hub.get("usage?ended=yes")["groups"]) == len(expected)


def prepare(path, jobs, **changes):
    path.parent.mkdir(exist_ok=True)
    with closing(Store(str(path))) as store:
        ends = [Entry(record(job=job, start=START + job, **changes)) for job in jobs]
        store.write((), store.write(ends, None, START), START)


def test_a_start_and_an_end_go_at_once_and_the_record_is_the_nodes_own(hub, join):
    agent = join(hub, "n1", config="hub: {interval: 1h}")
    job = agent.begin_job(7)
    (running,) = until(lambda: hub.get("jobs")["jobs"])
    assert (running["job"], running["host"]) == ("7", "n1")
    agent.end_job(7, *job)
    has(hub, [7])
    assert hub.get("runs?job=7")["runs"] == agent.get("runs?job=7")["runs"]
    assert hub.get("jobs")["jobs"] == []
    until(lambda: agent.upload["unsent"] == 0)


def test_a_running_job_is_sent_again_and_again(start_hub, join):
    agent = join(hub := start_hub(), "n1")
    job, _ = agent.begin_job(7)
    for seconds in (50, 90):
        job.move(cpu_seconds=seconds)
        until(lambda: [j["cpu_seconds"] for j in hub.get("jobs")["jobs"]] == [seconds])  # noqa: B023


def test_a_node_that_joins_sends_all_that_its_history_has(hub, join, short_path):
    prepare(short_path / "n1/history.db", range(450))
    join(hub, "n1")
    has(hub, range(450))


def test_ends_wait_through_an_outage_and_a_restart_and_outlive_history_keep(hub, join):
    agent = join(hub, "n1")
    hub.kill()
    agent.run_job(7)
    assert "cannot reach the hub" in agent.wait_for("source_failed", source="hub")["error"]
    agent.get("history")
    agent.kill()
    agent.restart(f"history: {{file: {agent.history}, keep: 50ms}}")
    agent.run_job(8)
    agent.ticks(10)
    assert len(agent.get("history")["jobs"]) == 2
    hub.start()
    has(hub, [7, 8])
    assert len(hub.get("runs?job=7")["runs"][0]["steps"]) == 1
    agent.wait_for("source_recovered", source="hub")
    until(lambda: agent.get("history")["jobs"] == [], "what was sent to be removed")
    assert hub.get("hub")["gaps"] == []


def test_either_side_may_be_killed_at_any_moment(hub, join, short_path):
    prepare(short_path / "n1/history.db", range(3000))
    agent, pick = join(hub, "n1"), random.Random(1)
    for mark in (2600, 2000, 1400, 800):
        until(lambda: (agent.upload["unsent"] or 3000) < mark or agent.upload["unsent"] == 0)  # noqa: B023
        if pick.random() < 0.5:
            hub.kill(), hub.start()
        else:
            agent.kill(), agent.restart()
    has(hub, range(3000))


class Tap:
    """Passes connections on to the hub. While `drops`, it loses the reply to each batch."""

    def __init__(self, hub):
        self.drops, self.dropped = True, 0
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self.listener.getsockname()[1]}"
        self.thread = threading.Thread(target=self._serve, args=[hub])
        self.thread.start()

    def _serve(self, hub):
        with suppress(OSError):
            while True:
                with self.listener.accept()[0] as agent, hub.connect() as server, suppress(OSError):
                    turns = [server]  # who has spoken: hello, headers and body are the agent's
                    while data := (side := select.select([agent, server], [], [])[0][0]).recv(
                        2**16
                    ):
                        turns += [side] * (side is not turns[-1])
                        if self.drops and side is server and turns.count(agent) == 3:
                            self.dropped += 1
                            break
                        (server if side is agent else agent).sendall(data)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.thread.join()
        self.listener.close()


def test_a_lost_reply_moves_no_cursor_and_doubles_nothing(hub, join):
    with closing(Tap(hub)) as tap:
        agent = join(hub, "n1", "--url", tap.url)
        agent.run_job(7)
        has(hub, [7])
        dropped = tap.dropped
        until(lambda: tap.dropped > dropped + 1)
        assert agent.upload == {"sent_time": None, "unsent": 2, "gaps": []}
        tap.drops = False
        agent.run_job(8)
        has(hub, [7, 8])
        until(lambda: agent.upload["unsent"] == 0)
        agent.kill()


def test_a_hub_that_is_restored_from_a_backup_is_filled_again(hub, join, new_database, tmp_path):
    agent = join(hub, "n1")
    agent.run_job(7)
    has(hub, [7])
    assert hub.command("backup", tmp_path / "copy.db").stdout.startswith("Copied 1 run to")
    agent.run_job(8)
    has(hub, [7, 8])
    until(lambda: agent.upload["unsent"] == 0)
    hub.kill()
    copy = f"sqlite:///{tmp_path}/copy.db"
    assert hub.command("move", "--database", copy, "--to", new_database()).returncode == 0
    hub.start()
    has(hub, [7, 8])
    assert hub.get("hub")["gaps"] == []


def test_what_a_restored_hub_lacks_and_the_node_has_removed_is_a_gap_on_both(
    hub, join, tmp_path, cli
):
    agent = join(hub, "n1", config="")
    until(lambda: agent.upload["sent_time"])
    hub.command("backup", tmp_path / "copy.db")
    agent.reload(f"history: {{file: {agent.history}, keep: 50ms}}\nhub: {{interval: 0.3s}}")
    agent.run_job(7)
    until(lambda: agent.get("history")["jobs"] == [])
    hub.kill()
    hub.start("--database", f"sqlite:///{tmp_path}/copy.db")
    (gap,) = until(lambda: hub.get("hub")["gaps"])
    assert (gap["cause"], gap["host"]) == ("unsent", "n1")
    assert (
        "before the hub had them" in agent.wait_for("source_failed", source="hub_records")["error"]
    )
    assert "Hub's gap" in cli("status", "--socket", agent.socket).out
    usage = cli("usage", "--socket", hub.socket)
    assert (usage.status, "jobs may be missing: n1: jobs that ran" in usage.err) == (1, True)


def test_a_new_history_file_doubles_no_running_job_and_is_a_gap(hub, join):
    agent = join(hub, "n1")
    agent.run_job(6)
    job = agent.begin_job(7)
    until(lambda: hub.get("jobs")["jobs"])
    agent.kill()
    for path in agent.directory.glob("history.db*"):
        path.unlink()
    agent.restart()
    agent.wait_for("job_started", job="7")
    agent.end_job(7, *job)
    agent.run_job(8)
    has(hub, [6, 7, 8])
    assert [gap["cause"] for gap in hub.get("hub")["gaps"]] == ["replaced"]
    assert [gap["cause"] for gap in agent.upload["gaps"]] == ["replaced"]


def test_a_node_with_no_disk_sends_everything_as_it_stops_and_leaves_no_gap(start_hub, join):
    config = "history: {on_disk: false}\nhub: {interval: 1h}"
    agent = join(hub := start_hub(), "n1", config=config)
    agent.run_job(7)
    assert agent.stop() == 0
    assert hub.ended() == [("7", "n1")]
    assert [node["state"] for node in hub.get("hub")["nodes"]] == ["stopped"]
    agent.restart(config)
    agent.run_job(8)
    has(hub, [7, 8])
    assert [gap["cause"] for gap in hub.get("hub")["gaps"]] == ["earlier"]  # from when it joined


def test_a_history_that_a_power_cut_has_set_back_skips_nothing(hub, join, short_path):
    prepare(file := short_path / "n1/history.db", range(3))
    shutil.copy(file, earlier := short_path / "earlier.db")
    prepare(file, range(3, 6))
    agent = join(hub, "n1")
    has(hub, range(6))
    agent.stop()
    shutil.copy(earlier, file)
    prepare(file, range(100, 250))  # with the numbers that the others had
    agent.restart()
    has(hub, [*range(6), *range(100, 250)])


def test_a_damaged_record_and_one_that_the_hub_refuses_are_named_and_block_nothing(
    hub, join, short_path
):
    prepare(file := short_path / "n1/history.db", range(3))
    prepare(file, [3], account="a\0b")
    prepare(file, [4])
    with closing(sqlite3.connect(file)) as db, db:
        db.execute("UPDATE ends SET record = substr(record, 1, 300) WHERE job = '1'")
    agent = join(hub, "n1")
    has(hub, [0, 2, 4])
    agent.wait_for("source_failed", 2, source="hub_records")
    errors = " ".join(line["error"] for line in agent.lines("source_failed", source="hub_records"))
    assert "job 3: account has a null character" in errors
    assert f"the record with key n1-1-{START + 1} is unreadable" in errors
    assert "job 3: account" in hub.errors.read_text()
    assert sorted(gap["cause"] for gap in hub.get("hub")["gaps"]) == ["rejected", "unsent"]


def test_a_hung_hub_costs_a_node_no_sample_and_does_not_keep_it_from_stopping(start_hub, join):
    agent = join(hub := start_hub(), "n1")
    until(lambda: agent.upload["sent_time"])
    hub.process.send_signal(signal.SIGSTOP)
    agent.run_job(7)
    ticks = len(agent.lines("node_sample"))
    agent.wait_for("source_failed", source="hub")
    assert len(agent.lines("node_sample")) > ticks + 5
    assert agent.stop() == 0
    hub.process.send_signal(signal.SIGCONT)
    agent.restart()
    has(hub, [7])


def test_a_secret_is_replaced_with_no_record_lost(start_hub, join):
    hub = start_hub()
    agent = join(hub, "n1")
    until(lambda: agent.upload["sent_time"])
    agent.freeze()
    assert hub.command("rotate").returncode == 0
    assert "n1: still the old one" in hub.command("status").stdout
    agent.thaw()
    agent.run_job(7)
    has(hub, [7])
    hub.command("rotate", "--finish")
    assert "does not know this secret" in agent.wait_for("source_failed", source="hub")["error"]
    agent.run_job(8)
    hub.command("join", "--into", agent.directory)
    has(hub, [7, 8])
    assert "old one" not in hub.command("status").stdout


def test_an_agent_gives_nothing_to_a_server_with_another_certificate(start_hub, join):
    hub, other = start_hub(), start_hub(name="other")
    shutil.copy(hub.state / "node.secrets", other.state)
    agent = join(hub, "n1", "--url", f"https://127.0.0.1:{other.port}")
    assert (
        "its certificate is not the one" in agent.wait_for("source_failed", source="hub")["error"]
    )
    assert other.get("hub")["nodes"] == []


def test_several_hubs_serve_one_database_and_an_agent_turns_to_the_other(
    start_hub, join, postgresql
):
    first = start_hub(url := postgresql.new_database())
    shutil.copytree(first.state, first.state.with_name("second"), ignore=lambda *_: ["hub.sock"])
    second = start_hub(url, name="second")
    urls = [f"--url=https://127.0.0.1:{hub.port}" for hub in (first, second)]
    agent = join(first, "n1", *urls)
    for job, (down, up) in enumerate([(first, second), (second, first)]):
        down.kill()
        agent.run_job(job)
        has(up, range(job + 1))
        down.start()


def test_the_hub_outlasts_an_outage_of_its_database(start_hub, join, postgresql):
    agent = join(hub := start_hub(postgresql.new_database()), "n1")
    postgresql.stop()
    try:
        agent.run_job(7)
        assert "the hub has failed" in agent.wait_for("source_failed", source="hub")["error"]
        assert hub.ask("usage")[0] == 503
    finally:
        postgresql.start()
    has(hub, [7])


def test_silent_and_unhealthy_nodes_are_listed_until_they_are_forgotten(start_hub, join):
    hub = start_hub()
    silent = join(hub, "n1")
    join(hub, "n2", config="expect: {min_memory: 1T}")
    join(hub, "n3")
    until(lambda: len(hub.get("hub")["nodes"]) == 3)
    silent.kill()
    states = ["silent", "unhealthy", "ok"]
    until(lambda: [node["state"] for node in hub.get("hub")["nodes"]] == states, timeout=HOUR / 60)
    status = hub.command("status")
    assert status.returncode == 1
    for words in ("n1: since 20", "n2: expected", "1 ok"):
        assert words in status.stdout
    assert [gap["cause"] for gap in hub.get("usage")["gaps"]] == ["silent"]
    assert hub.command("forget", "n1").returncode == 0
    assert "knew nothing of n1" in hub.command("forget", "n1").stderr
    assert hub.get("usage")["gaps"] == []


def test_a_node_with_a_new_name_doubles_nothing(hub, join):
    agent = join(hub, "n1")
    agent.run_job(6)
    has(hub, [6])
    job = agent.begin_job(7)
    until(lambda: hub.get("jobs")["jobs"] and agent.upload["unsent"] == 0)
    agent.reload(f"host: n1.example.org\n{agent.config.read_text()}")
    agent.end_job(7, *job)
    until(
        lambda: hub.ended() == [("6", "n1"), ("7", "n1.example.org")] and not agent.upload["unsent"]
    )
    assert hub.get("usage")["groups"][0]["runs"] == 2
    assert [node["host"] for node in hub.get("hub")["nodes"]] == ["n1.example.org"]


def test_the_sites_own_certificate_is_checked_by_its_authority_and_its_name(
    start_hub, join, monkeypatch
):
    (other := start_hub(name="other")).kill()  # its certificate is for localhost, and signs itself
    hub = start_hub(None, f"certificate: {other.state}/hub.crt\nkey: {other.state}/hub.key")
    by_name, by_address = (
        f"--url=https://{host}:{hub.port}" for host in ("localhost", "127.0.0.1")
    )
    refused = [join(hub, "n1", by_name)]
    monkeypatch.setitem(ENV, "SSL_CERT_FILE", f"{other.state}/hub.crt")
    refused.append(join(hub, "n2", by_address))
    join(hub, "n3", by_name).run_job(7)
    has(hub, [7], "n3")
    for agent in refused:
        assert "certificate verify failed" in agent.wait_for("source_failed", source="hub")["error"]
