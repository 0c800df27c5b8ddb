"""Every step of every real node's snapshot, through `run --once`."""

import json
from collections import Counter

import pytest

from agent.node.cpus import parse_cpu_list
from agent.scaling import cpu_scaling, mem_scaling
from tests.support import shared
from tests.support.nodes import MIB
from tests.support.running import matching, parse_lines, pick, run_once
from tests.support.schema import assert_valid

NINE_JOBS = [f"{scope}0092{job}" for scope in "123" for job in (48, 49, 50)]
# Job, step: uid, CPU %, memory %, bytes in use, CPU seconds. From the data's own notes.
PUBLIC = {
    "slurm-v1-two-jobs": {
        ("10", "batch"): ("20821", 5, 1, 356352, 0.007710215),
        ("11", "0"): ("20821", 100, 97, 6121259008, 33145.604864551),
        ("11", "batch"): ("20821", 100, 97, 5455872, 0.838305177),
        ("11", "extern"): ("20821", 100, 97, 0, 0),
    },
    "slurm-v2-one-job": {
        ("4", "0"): ("20821", 25, 22, 4030464, 0.108134),
        ("4", "extern"): ("20821", 25, 22, 430080, 0.000734),
    },
    "slurm-v2-three-scopes": {
        (job, step): ("1000" if job[0] == "1" else None, 3, 26, *use)
        for job in NINE_JOBS
        for step, use in {
            "3": (4100452352, 2023.493168),
            "batch": (7286784, 52.032326),
            "extern": (278528, 0),
        }.items()
    },
    "slurm-v1-three-roots": {
        (job, "0"): ("1000", 50, 100, 40194048, 1.012410966) for job in NINE_JOBS
    },
    "torque-v1": {("1182724.batch", None): (None, 100, 99, 82553999360, 152995.785583781)},
}


def once(root):
    done = run_once(root)
    assert (done.returncode, done.stderr) == (0, "")
    lines = parse_lines(done.stdout)
    assert {line["event"] for line in lines} == {
        "topology",
        "node_sample",
        "job_sample",
        "step_sample",
    }
    assert_valid(lines)
    return lines


def cpus_in(files):
    return len(parse_cpu_list(files.get("cpuset.cpus") or ""))


def own_limits(step):
    """The CPUs and MiB that the step's own cgroup was given; None where it was given none."""
    files = step["cgroup"]["files"]
    own = files.get("step/user", files["step"])
    limits = [int(text) for name, text in own.items() if "memory" in name and text.isdigit()]
    limit = min(limits, default=2**63)
    return cpus_in(own) or None, limit // MIB if limit < 2**62 else None


@pytest.mark.parametrize("archive", shared.files("nodes/*.tar.gz"))
def test_the_labs_snapshots_give_each_step_its_cgroups_limits(archive, tmp_path):
    snapshot = shared.unpack(archive, tmp_path / "snapshot")
    truth = json.loads((snapshot / "truth/expected.json").read_text())
    online, total_kb = pick(truth["node"], "online_cpus", "mem_total_kb")
    steps_of_job = Counter(step["job"] for step in truth["steps"])
    expected, job_cpus = [], {}
    for step in truth["steps"]:
        cpus, mebibytes = own_limits(step)
        has_no_task = step["step"] == "extern" and steps_of_job[step["job"]] == 1
        expected.append(
            (
                str(step["job"]),
                step["step"],
                None if has_no_task and truth["cgroup"] == "v2" else str(step["uid"]),
                cpus,
                cpus and cpu_scaling(online, cpus=cpus).percent,
                mebibytes and mebibytes * MIB,
                mem_scaling(total_kb, mebibytes or 0).percent,
            )
        )
        job_cpus[step["job"]] = cpus_in(step["cgroup"]["files"]["job"])

    lines = once(snapshot / "root")
    steps = matching(lines, "step_sample")
    fields = ("job", "step", "uid", "cpus", "cpu_scaling", "mem_allocated_bytes", "mem_scaling")
    assert Counter(pick(step, *fields) for step in steps) == Counter(expected)
    for step in steps:
        assert None not in pick(step, "cpu_seconds", "mem_used_bytes")
    assert {line["host"] for line in lines} == {"node1"}
    (node,) = matching(lines, "node_sample")
    assert pick(node, "cpus_online", "steps") == (online, len(expected))
    assert node["cpus_allocated"] == (sum(job_cpus.values()) or None)


@pytest.mark.parametrize("archive", shared.files("nodes/public/*.tar.gz"))
def test_other_monitors_snapshots_give_the_figures_in_their_notes(archive, tmp_path):
    name = archive.name.removesuffix(".tar.gz")
    steps = matching(once(shared.unpack(archive, tmp_path / "snapshot") / name), "step_sample")
    fields = ("uid", "cpu_scaling", "mem_scaling", "mem_used_bytes", "cpu_seconds")
    assert {pick(step, "job", "step"): pick(step, *fields) for step in steps} == PUBLIC[name]
    assert len(steps) == len(PUBLIC[name])
