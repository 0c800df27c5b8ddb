"""The shipped scripts that drain a node, with the real command, and stand-ins for NHC and Slurm."""

import os
import shutil
import signal
import subprocess

import pytest

from tests.support.running import COMMAND, ENV, program, until
from tests.support.shared import PROJECT

# What a check uses of NHC. Its `die` gives the message to eval, in single quotes.
NHC = f"""
set -f
NHC_START_TS=0 ONLINE_NODE=resume
log() {{ echo "$@" >&2; }}
syslog() {{ :; }}
resume() {{ echo resumed; }}
die() {{ eval echo drained "'$2'"; exit "$1"; }}
. {PROJECT}/config/nhc/node_agent.nhc
check_node_agent && $ONLINE_NODE
"""
NO_VERDICT = {
    "typo": "expct: {sockets: 9}",
    "no-lstopo": "expect: {sockets: 9}\ntopology: {source: hwloc, lstopo: /absent}",
    "failed-lstopo": "expect: {sockets: 9}\ntopology: {source: hwloc, lstopo: /bin/false}",
    "no-pci": "expect: {gpus: 9}",
}


@pytest.fixture
def configure(node, tmp_path):
    """Makes a `node-agent` that reads the test's node, by this config."""
    node.processors(2, 2, 2)

    def configure(config):
        (tmp_path / "agent.yaml").write_text(config)
        flags = f"--root {node.path} --config {tmp_path}/agent.yaml"
        program(tmp_path / "node-agent", f'exec {" ".join(COMMAND)} "$@" {flags}')

    return configure


@pytest.fixture
def nhc(tmp_path):
    def run(timeout=120, elapsed=0):
        env = ENV | {"NODE_AGENT": str(tmp_path / "node-agent"), "TIMEOUT": str(timeout)}
        env["PATH"] = f"{tmp_path}:{env['PATH']}"
        with (tmp_path / "log").open("w") as log:
            argv = ["bash", "-c", f"SECONDS={elapsed}{NHC}"]
            done = subprocess.run(argv, env=env, stdout=subprocess.PIPE, stderr=log, timeout=100)
        return done.returncode, done.stdout.decode(), (tmp_path / "log").read_text()

    return run


@pytest.fixture
def slurm(tmp_path):
    """What the script asks of scontrol."""

    def run(sinfo="echo idle"):
        program(tmp_path / "sinfo", sinfo)
        program(tmp_path / "scontrol", 'echo "$*"')
        env = {"PATH": str(tmp_path), "PYTHONPATH": ENV["PYTHONPATH"], "SLURMD_NODENAME": "n1"}
        script = PROJECT / "config/slurm/health-check.sh"
        return subprocess.run([script], env=env, capture_output=True, text=True).stdout

    return run


def test_a_healthy_node_passes(configure, nhc, slurm):
    configure("expect: {sockets: 2}")
    assert nhc() == (0, "resumed\n", "")
    assert nhc(timeout=0) == (0, "resumed\n", "")
    assert slurm() == ""


def test_a_verdict_drains_even_after_a_check_that_could_not_run(configure, nhc, slurm):
    configure("expect: {gpus: 1, min_memory: 128G}")
    verdict = "expected at least 128G of memory, found 64G"
    assert nhc()[:2] == (1, f"drained check_node_agent:  {verdict}\n")
    assert slurm() == f"update NodeName=n1 State=DRAIN Reason=node-agent: {verdict}\n"


@pytest.mark.parametrize("config", NO_VERDICT.values(), ids=NO_VERDICT)
def test_without_a_verdict_the_node_is_neither_drained_nor_resumed(configure, nhc, slurm, config):
    configure(config)
    status, done, log = nhc()
    assert (status, done, slurm()) == (0, "", "")
    assert "no verdict" in log


@pytest.mark.parametrize("script", [None, "exit 1", "kill -KILL $$", "echo expected >&2; exit 1"])
def test_a_missing_or_broken_program_is_no_verdict_in_nhc(nhc, tmp_path, script):
    if script:
        program(tmp_path / "node-agent", script)
    assert nhc()[:2] == (0, "")


def test_nhc_does_not_wait_for_a_process_that_outlives_its_signals(nhc, tmp_path):
    pid = tmp_path / "pid"
    program(tmp_path / "node-agent", f"setsid sh -c 'echo $$ >{pid}; exec sleep 600'")
    try:
        status, done, log = nhc(timeout=4)
    finally:
        os.kill(int(until(lambda: pid.exists() and pid.read_text())), signal.SIGKILL)
    assert (status, done) == (0, "")
    assert "no answer" in log


def test_nothing_is_started_when_nhc_has_no_time_left(configure, nhc):
    configure("expect: {sockets: 9}")
    assert nhc(timeout=120, elapsed=119)[:2] == (0, "")


@pytest.mark.parametrize("script", ["nhc", "slurm"])
def test_a_timeout_is_no_verdict_and_leaves_no_lstopo(configure, nhc, slurm, tmp_path, script):
    program(tmp_path / "timeout", f'echo $$ >{tmp_path}/timer; exec {shutil.which("timeout")} "$@"')
    # Filling the pipe makes it wait until the agent is reading.
    time_is_up = f"head -c 200000 /dev/zero; kill -ALRM $(cat {tmp_path}/timer)"
    lstopo = program(tmp_path / "hung", f"echo $$ >{tmp_path}/pid; {time_is_up}; exec sleep 600")
    configure(f"expect: {{sockets: 9}}\ntopology: {{source: hwloc, lstopo: {lstopo}, timeout: 1h}}")
    assert (nhc()[1] if script == "nhc" else slurm()) == ""
    pid = (tmp_path / "pid").read_text().strip()
    until(lambda: not os.path.exists(f"/proc/{pid}/exe"), "lstopo to be gone")


def test_a_verdict_stays_text_in_nhc(nhc, tmp_path):
    program(tmp_path / "node-agent", """echo "expected GPU '; echo \\$HOME * '" """)
    assert nhc()[:2] == (1, "drained check_node_agent:  expected GPU ; echo $HOME * \n")


@pytest.mark.parametrize("sinfo", ["echo drained*", "echo inval", "echo reboot^", "exit 1"])
def test_a_reason_that_slurm_may_already_have_is_kept(slurm, tmp_path, sinfo):
    program(tmp_path / "node-agent", "echo 'expected 4 GPUs, found 3'")
    assert slurm(sinfo) == ""
