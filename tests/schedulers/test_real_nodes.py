"""Snapshots of other schedulers' nodes, less all that an unprivileged user could not read."""

import json
import shutil
import subprocess

import pytest

from tests.support import shared
from tests.support.nodes import MIB
from tests.support.running import COMMAND, pick, program
from tests.support.shared import PROJECT

PODS = "schedulers: {kubernetes: {enabled: true}}"


def unprivileged(archive, directory):
    """Returns the root, and what the scheduler and the kernel said."""
    root = shared.unpack(archive, directory) / "root"
    for line in (directory / "truth/modes.txt").read_text().splitlines():
        mode, _, name = line.split(" ", 2)
        if not int(mode, 8) & 0o004:
            path = root / name
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    return root, json.loads((directory / "truth/expected.json").read_text())


@pytest.mark.parametrize("archive", shared.files("nodes/others/[fhko]*.tar.gz"))
def test_every_job_is_found_once_with_its_figures(cli, archive, tmp_path):
    root, truth = unprivileged(archive, tmp_path / "node")
    has_no_ids = truth["version"] == "23.9.6"  # the snapshot lacks StartLog
    expected = sorted(
        (
            job["slot" if has_no_ids else "job"],
            job.get("pod"),
            str(job["uid"]),
            job["scheduler"]["cpus"] and round(1000 * job["scheduler"]["cpus"]),
            job["cgroup"]["mem_mb"] and round(job["cgroup"]["mem_mb"] * MIB),
        )
        for job in truth["steps"]
    )
    for command in ("jobs", "steps"):
        found = cli(command, "--json", "--root", root, config=PODS).records
        figures = ("job", "pod", "uid", "millicpus", "mem_allocated_bytes")
        assert sorted(pick(job, *figures) for job in found) == expected
        assert {job["scheduler"] for job in found} == {truth["scheduler"].removeprefix("open")}


@pytest.mark.parametrize("config", ["", PODS])
@pytest.mark.parametrize("archive", shared.files("nodes/others/slurm-*-pod.tar.gz"))
def test_slurm_in_a_pod_is_counted_and_the_pod_is_not(steps_of, archive, config, tmp_path):
    root, truth = unprivileged(archive, tmp_path / "node")
    found = steps_of(root, config)
    assert {
        name: pick(step, "uid", "cpus", "mem_allocated_bytes") for name, step in found.items()
    } == {
        f"{step['job']}.{step['step']}": (
            str(step["uid"]),
            step["slurm"]["cpus"],
            step["slurm"]["mem_mb"] * MIB,
        )
        for step in truth["slurm_steps"]
    }


@pytest.mark.parametrize("archive", shared.files("nodes/others/gridengine-*.tar.gz"))
def test_grid_engines_node_is_not_called_idle(cli, archive, tmp_path):
    root, _ = unprivileged(archive, tmp_path / "node")
    (root / "sys/fs/cgroup/cpuset/slurm").mkdir()
    out = cli("steps", "--root", root).out
    assert "idle" not in out
    assert "slurm found, with nothing running. The agent looked for slurm, pbs," in out


@pytest.mark.parametrize("archive", shared.files("nodes/others/gridengine-*.tar.gz"))
def test_the_example_prolog_declares_grid_engines_jobs(cli, archive, tmp_path):
    root, truth = unprivileged(archive, tmp_path / "node")
    program(tmp_path / "node-agent", f'exec {" ".join(COMMAND)} "$@" --root {root}')
    program(tmp_path / "id", "case $3 in alice) echo 1001 ;; bob) echo 1002 ;; esac")

    def jobs_after(hook):
        script, spool = PROJECT / "config/gridengine/declare.sh", "var/spool/gridengine/execd/node1"
        for ids in (["1", "0"], ["2", "3"]):
            env = {"PATH": str(tmp_path), "PYTHONPATH": str(PROJECT)}
            subprocess.run([script, hook, root / spool, *ids], env=env, check=True)
        found = cli("jobs", "--json", "--root", root).records
        return [pick(job, "job", "uid", "cpus", "partition") for job in found]

    assert jobs_after("prolog") == [
        (job["job"], str(job["uid"]), job["scheduler"]["cpus"], "all.q") for job in truth["steps"]
    ]
    assert jobs_after("epilog") == []
