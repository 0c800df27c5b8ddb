"""The shipped rsyslog and logrotate files, and the manual's recipes, with the real programs."""

import gzip
import json
import os
import re
import stat
import subprocess
from hashlib import sha256
from pathlib import Path

import pytest

from agent.lsf.framing import MAX_RECORD_BYTES
from tests.support.backlog import following_jobs
from tests.support.lsf import record
from tests.support.running import (
    HOUR,
    assert_none_missing,
    lines_in,
    matching,
    parse_lines,
    program,
    serving,
    until,
)
from tests.support.shared import PROJECT
from tests.support.skips import needs

RECIPES = re.findall(r"```sh\n(.*?)```", (PROJECT / "docs/logs.md").read_text(), re.DOTALL)


def shipped(name, directory):
    """A shipped file, with /var/log moved to `directory`."""
    path = directory / os.path.basename(name)
    path.write_text((PROJECT / "config" / name).read_text().replace("/var/log/", f"{directory}/"))
    path.chmod(0o644)
    return path


@pytest.fixture
def rsyslog(short_path):
    """The example, running, with `short_path` as its /var/log."""
    (short_path / "node-agent").mkdir(mode=0o755)
    conf = shipped("rsyslog/node-agent.conf", short_path)
    conf.write_text(f'global(workDirectory="{short_path}")\n{conf.read_text()}')
    with serving(["rsyslogd", "-n", "-f", conf, "-i", short_path / "pid"]) as process:
        yield process


@needs("rsyslogd", "logrotate")
def test_rsyslog_gets_every_seq_once_across_rotations_of_both_files(
    node, start, short_path, rsyslog
):
    collected = short_path / "node-agent-collected.jsonl"

    def let_more_arrive():
        until(lambda: len(lines_in(collected)) > 200, "rsyslog")

    rule = shipped("logrotate.conf", short_path)
    rotate = ["logrotate", "--force", "--state", short_path / "state", rule]
    is_asked = '[ "$*" = "kill --signal=HUP rsyslog.service" ]'
    program(short_path / "systemctl", f"{is_asked} && kill -HUP {rsyslog.pid}")
    node.job(7).steps(5)
    daemon = start(node, f"output: {{file: {short_path}/node-agent/agent.jsonl}}")
    for _ in range(2):
        let_more_arrive()
        subprocess.run(rotate, check=True, env={"PATH": f"{short_path}:{os.environ['PATH']}"})
    let_more_arrive()
    daemon.stop()
    until(lambda: matching(lines_in(collected), "agent_stopped"))
    lines = parse_lines(gzip.decompress(Path(f"{collected}.2.gz").read_bytes()))
    lines += lines_in(Path(f"{collected}.1")) + lines_in(collected)
    lines.sort(key=lambda line: line["seq"])
    assert_none_missing(lines)
    assert (lines[-1]["event"], lines[-1]["lines_dropped"]) == ("agent_stopped", 0)
    assert (short_path / "node-agent/agent.jsonl.2.gz").exists()
    assert not collected.stat().st_mode & stat.S_IROTH


@needs("rsyslogd")
def test_rsyslog_takes_the_longest_lines_unchanged_but_no_half_line(
    node, start, short_path, rsyslog
):
    log, collected = (
        short_path / "node-agent/agent.jsonl",
        short_path / "node-agent-collected.jsonl",
    )
    config = following_jobs(short_path, [1000, 100_000])
    with (short_path / "lsb.acct").open("a", encoding="utf-8") as accounts:
        accounts.write(record(3, user="\x9b2J\u202e"))
        accounts.write(record(4, queue="\x01" * (MAX_RECORD_BYTES - 500)))
    log.write_bytes(b'{"half')
    daemon = start(node, f"{config}\noutput: {{file: {log}}}", HOUR)
    until(lambda: log.stat().st_size > 6 * MAX_RECORD_BYTES, "the longest line")
    daemon.stop()
    written = log.read_bytes().removeprefix(b'{"half\n')
    until(lambda: collected.exists() and collected.stat().st_size >= len(written), "rsyslog")
    assert sha256(collected.read_bytes()).digest() == sha256(written).digest()


@needs("jq", "awk")
def test_the_recipes_get_the_lines_that_journald_has_split(tmp_path):
    lines = [json.dumps({"timestamp": "x" * (size - 17)}) for size in (99, 49152, 120_000, 99)]
    entries = [line[at : at + 49152] for line in lines for at in range(0, len(line), 49152)]
    (tmp_path / "journal").write_text("\n".join(["Started.", *entries, "Stopped.\n"]))
    program(tmp_path / "journalctl", f"cat {tmp_path}/journal")
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    output = subprocess.check_output(["sh", "-ec", RECIPES[0] + "lines"], env=env)
    assert parse_lines(output) == list(map(json.loads, lines))


@needs("jq", "awk")
def test_the_recipes_answer_their_questions(node, start, tmp_path):
    gpus = node.processors(1, 8, 2).gpus(2)
    daemon = start(node, "topology: {interval: 0.05}").probed()
    steps = [
        node.job(7, cpus="0-14").step(0, cpu_seconds=0),
        node.job(8, uid=1002, cpus="15").step(0, cpu_seconds=0),
    ]
    daemon.wait_for("step_started", 2)
    gpus[1].rename(tmp_path / "pulled")
    daemon.wait_for("topology_changed")
    steps[0].finish(cpu_seconds=0.01)
    steps[1].finish(cpu_seconds=0.01, oom_kills=2)
    daemon.wait_for("step_ended", 2)
    daemon.stop()

    program(tmp_path / "journalctl", f"echo Started node-agent.service.; cat {daemon.output}")
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    outputs = [
        subprocess.check_output(["sh", "-ec", RECIPES[0] + recipe], env=env, text=True)
        for recipe in RECIPES[1:]
    ]
    killed, lost = ([line.split("\t") for line in output.splitlines()] for output in outputs)
    assert [row[1:] for row in killed] == [["n1", "8.0", "bob", "2"]]
    assert [row[1:] for row in lost] == [["n1", "lost GPU 0000:01:00.0 (10de:2330)"]]
