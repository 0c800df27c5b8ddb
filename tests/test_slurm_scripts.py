"""The shipped scripts of config/slurm, with stand-ins for Slurm's commands."""

import json
import subprocess

import pytest

from tests.support.running import COMMAND, ENV, pick, program
from tests.support.shared import PROJECT


@pytest.mark.parametrize(
    ("host", "threads", "cpus"), [("n1", 1, 6), ("n1", 2, 0), ("n3", 2, 12), ("n2", None, 6)]
)
def test_the_example_prolog_declares_this_nodes_cpus(node, tmp_path, host, threads, cpus):
    if threads:
        node.processors(1, 16 // threads, threads)
    directory = node.path / "run/node-agent-steps"
    program(tmp_path / "node-agent", f'exec {" ".join(COMMAND)} "$@" --root {node.path}')
    env = {"PATH": str(tmp_path), "PYTHONPATH": ENV["PYTHONPATH"], "SLURMD_NODENAME": host}
    env |= {"SLURM_JOB_ID": "7", "SLURM_JOB_UID": "1001", "SLURM_JOB_GPUS": "0,3"}
    env |= {"SLURM_NODELIST": "n[1-3]", "SLURM_JOB_CPUS_PER_NODE": "6(x2),12"}
    subprocess.run([PROJECT / "config/slurm/prolog.sh"], env=env, check=True)
    declared = json.loads((directory / "7.json").read_text())
    assert pick(declared, "cpus", "uid", "gpus") == (cpus, 1001, ["0", "3"])
    subprocess.run([PROJECT / "config/slurm/epilog.sh"], env=env, check=True)
    assert list(directory.iterdir()) == []


@pytest.mark.parametrize("script", ["prolog.sh", "epilog.sh"])
def test_the_prolog_and_epilog_exit_0_when_everything_fails(tmp_path, script):
    program(tmp_path / "node-agent", "exit 1")
    done = subprocess.run([PROJECT / "config/slurm" / script], env={"PATH": str(tmp_path)})
    assert done.returncode == 0


@pytest.mark.parametrize(
    ("answer", "state", "drains"),
    [
        ("echo 'expected $(4) GPUs'; echo more; exit 1", "mixed", True),
        ("echo 'expected 4 GPUs'; exit 1", "draining", False),
        ("echo healthy", "idle", False),
        ("echo bad config >&2; exit 2", "idle", False),
        ("echo 'cannot check the hardware: no lstopo'; exit 1", "idle", False),
    ],
)
def test_the_health_check_drains_only_on_a_verdict(tmp_path, answer, state, drains):
    program(tmp_path / "node-agent", answer)
    program(tmp_path / "sinfo", f"echo {state}")
    program(tmp_path / "scontrol", "printf '%s|' \"$@\"")
    env = {"PATH": str(tmp_path), "SLURMD_NODENAME": "n1"}
    asked = subprocess.check_output([PROJECT / "config/slurm/health-check.sh"], env=env, text=True)
    assert asked == drains * "update|NodeName=n1|State=DRAIN|Reason=node-agent: expected $(4) GPUs|"


@pytest.mark.parametrize(
    ("status", "recipient", "is_sent"),
    [(0, "a@b.org", False), (127, "a@b.org,c", True), (2, "a,-X", False), (2, "|sh", False)],
)
def test_mail_goes_out_even_if_the_command_cannot_start(tmp_path, status, recipient, is_sent):
    program(tmp_path / "node-agent", f"exit {status}")
    program(tmp_path / "mail", 'printf "%s\\n" "$@"')
    argv = [PROJECT / "config/slurm/mail.sh", "-s", "a $(b) *", recipient]
    done = subprocess.run(argv, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["-s", "a $(b) *", recipient] * is_sent
