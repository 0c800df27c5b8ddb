"""The shipped rsyslog and logrotate files, and the manual's recipes, with the real programs."""

import os
import re
import subprocess

from tests.support.running import assert_none_missing, lines_in, program, serving, until
from tests.support.shared import PROJECT
from tests.support.skips import needs


def shipped(name, directory):
    """A shipped file, with /var/log moved to `directory`."""
    path = directory / os.path.basename(name)
    path.write_text((PROJECT / "config" / name).read_text().replace("/var/log/", f"{directory}/"))
    path.chmod(0o644)
    return path


@needs("rsyslogd", "logrotate")
def test_rsyslog_gets_every_seq_once_and_parsed_across_rotations(node, start, short_path):
    def collected():
        return lines_in(short_path / "node-agent-collected.jsonl")

    def let_more_arrive():
        count = len(collected())
        until(lambda: len(collected()) > count + 200, "rsyslog")

    (short_path / "node-agent").mkdir(mode=0o755)
    conf = shipped("rsyslog/node-agent.conf", short_path)
    conf.write_text(f'global(workDirectory="{short_path}")\n{conf.read_text()}')
    rule = shipped("logrotate.conf", short_path)
    rotate = ["logrotate", "--force", "--state", short_path / "state", rule]
    node.job(7).steps(5)
    daemon = start(node, f"output: {{file: {short_path}/node-agent/agent.jsonl}}")
    with serving(["rsyslogd", "-n", "-f", conf, "-i", short_path / "pid"]):
        for _ in range(2):
            let_more_arrive()
            subprocess.run(rotate, check=True)
        let_more_arrive()
        daemon.stop()
        until(lambda: any(line["event"] == "agent_stopped" for line in collected()))
    lines = sorted(collected(), key=lambda line: line["seq"])
    assert_none_missing(lines)
    assert (lines[-1]["event"], lines[-1]["lines_dropped"]) == ("agent_stopped", 0)
    assert (short_path / "node-agent/agent.jsonl.2.gz").exists()


@needs("jq")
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
    manual = (PROJECT / "docs/collectors.md").read_text()
    recipes = re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    outputs = [
        subprocess.check_output(["sh", "-ec", recipes[0] + recipe], env=env, text=True)
        for recipe in recipes[1:]
    ]
    waste, killed, lost = ([line.split("\t") for line in output.splitlines()] for output in outputs)
    assert [row[1] for row in waste] == ["alice", "bob"]
    assert [row[1:] for row in killed] == [["n1", "8.0", "bob", "2"]]
    assert [row[1:] for row in lost] == [["n1", "lost GPU 0000:01:00.0 (10de:2330)"]]
