"""Which cgroups under a root are steps, and whose."""

from unittest import mock

import pytest

from agent.errors import SourceError
from agent.node.root import Root
from tests.support.fields import CPU, MEMORY
from tests.support.nodes import GIB, MIB, SCOPE, Node
from tests.support.running import pick
from tests.support.tracking import declare

SLUID = "s5K1KKYAYG5D00"


def test_every_kind_of_step_is_found_with_its_jobs_owner(any_node, steps_of):
    job = any_node.job(7, uid=1002, cpus="0-3", mem_mb=16384)
    names = ["0", "0+1", "12", "batch", "extern", "interactive"]
    for name in names:
        job.step(name, cpu_seconds=2.5, peak=GIB, kinds=(30, 20, 10))
    steps = steps_of(any_node)
    assert {step["step"] for step in steps.values()} == set(names)
    for step in steps.values():
        assert pick(step, "scheduler", "job", "uid", "user") == ("slurm", "7", "1002", "bob")
        assert pick(step, *CPU, *MEMORY) == (4, "step", 25, 16 * GIB, "step", 25)
        assert step["cpu_seconds"] == 2.5
        assert pick(step, "mem_used_bytes", "mem_peak_bytes") == (100 * MIB, GIB)
        assert pick(step, "mem_anon_bytes", "mem_shared_bytes", "mem_cache_bytes") == (30, 20, 10)


@pytest.mark.parametrize(
    ("cgroup", "scope"),
    [
        ("v2", "system.slice/gpu1.example.org_slurmstepd.scope"),
        ("v2", "hpc.slice/slurmstepd.scope"),
        ("v2", "hpc.slice/hpc-slurm.slice/n_1_slurmstepd.scope"),
        ("v1", "slurm_gpu1.example.org"),
    ],
)
def test_scopes_are_found_under_any_name_and_slice(tmp_path, steps_of, cgroup, scope):
    node = Node(tmp_path / "root", cgroup=cgroup)
    node.job(7, scope=scope).step(0)
    node.job(8).step(0)
    assert list(steps_of(node)) == ["7.0", "8.0"]


def test_a_user_cannot_pass_their_own_cgroups_off_as_slurms(node, steps_of):
    delegated = "user.slice/user-1001.slice/user@1001.service"
    node.job(7, scope=f"{delegated}/a.slice/slurmstepd.scope").step(0)
    node.cgroup_at("system.slice/slurmstepd.scope/system")
    assert steps_of(node) == {}


def test_a_sluid_gives_way_to_the_job_id_if_that_can_be_read(node, steps_of):
    job = node.job(4711, directory=SLUID)
    job.step("extern")
    job.step(0)
    keys = {name: step["step_key"] for name, step in steps_of(node).items()}
    assert list(keys) == ["4711.0", "4711.extern"]
    for title in node.path.glob("proc/*/cmdline"):
        title.unlink()
    assert steps_of(node)[f"{SLUID}.0"]["step_key"] == keys["4711.0"]


def test_a_tasks_title_cannot_name_the_job(node, steps_of):
    node.job(1, directory=SLUID).step(0, pid=node.process(1001, title="slurmstepd: [666.0]"))
    assert list(steps_of(node)) == ["1.0"]


def test_the_owner_is_root_only_if_a_task_of_its_own_is(node, steps_of):
    node.job(1).step("extern")
    node.job(2, uid=0).step("batch")
    node.job(3).step(0, pid=node.process(0, "slurmstepd"))
    assert [step["user"] for step in steps_of(node).values()] == [None, "root", None]


@pytest.mark.parametrize(
    ("cgroup", "path", "scheduler", "job"),
    [
        ("v1", "pbs_jobs.service/jobid/123[4].server", "pbs", "123[4].server"),
        ("v2", "pbs_jobs.service/jobs/123", "pbs", "123"),
        ("v1", "torque/1182724.batch", "torque", "1182724.batch"),
        ("v1", "lsf/cluster1/job.5301.26144.1671", "lsf", "5301"),
        ("v2", "lsf/cluster1/job.5301.26144.1671", "lsf", "5301"),
    ],
)
def test_other_schedulers_jobs_are_steps(tmp_path, steps_of, cgroup, path, scheduler, job):
    node = Node(tmp_path / "root", cgroup=cgroup)
    node.cgroup_at(path, cpus="0-7", mem_mb=16384, pid=node.process(1002))
    node.cgroup_at("pbs_jobs.service/jobid/9.server.orphan")
    (step,) = steps_of(node).values()
    assert pick(step, "scheduler", "job", "step", "user") == (scheduler, job, None, "bob")
    assert pick(step, *CPU, *MEMORY) == (8, "job", 50, 16 * GIB, "job", 25)


def test_a_pattern_makes_any_cgroups_steps(any_node, steps_of):
    any_node.cgroup_at("system.slice/run-r1f.scope", mem_mb=16384)
    any_node.cgroup_at("system.slice/runXr2Xscope")
    any_node.cgroup_at("launcher/u1001/a/part-\udcff\x1b", cpus="0-3")
    steps = steps_of(
        any_node,
        "steps: {patterns: ['system.slice/run-{job}.scope', '/l*/u{uid}/{job}/part-{step}']}",
    )
    assert set(steps) == {"r1f", "a.\\udcff\\x1b"}
    assert pick(steps["r1f"], "scheduler", "mem_scaling") == ("cgroup", 25)
    assert pick(steps["a.\\udcff\\x1b"], "user", "cpus") == ("alice", 4)


def test_a_pattern_cannot_hide_slurms_steps_and_may_start_with_the_mount(node, steps_of):
    node.job(7).step(0)
    node.cgroup_at("system.slice/mine.scope")
    config = "steps: {patterns: ['/sys/fs/cgroup/system.slice/{job}.scope']}"
    assert list(steps_of(node, config)) == ["7.0", "mine"]


def test_cgroups_can_be_mounted_elsewhere(node, steps_of):
    node.job(7).step(0)
    node.mount.rename(node.path / "cgroup")
    assert list(steps_of(node, "steps: {cgroup_mount: /cgroup}")) == ["7.0"]


def test_no_cgroup_is_looked_for_below_16_directories(node, steps_of):
    for slices in (13, 14):
        node.job(slices, scope="a.slice/" * slices + "slurmstepd.scope").step(0)
    assert list(steps_of(node)) == ["13.0"]


@pytest.mark.parametrize(
    ("cgroup", "scope"),
    [
        ("v2", "kubepods/burstable/pod1/abc/system.slice/slurmstepd.scope"),
        ("v2", "system.slice/docker-abc.scope/n1_slurmstepd.scope"),
        ("v2", "lxc.payload.n1/system.slice/slurmstepd.scope"),
        ("v1", "docker/abc/slurm"),
    ],
)
def test_slurm_is_found_in_any_container(tmp_path, track, cgroup, scope):
    node = Node(tmp_path / "root", cgroup=cgroup)
    for number in range(5):
        node.cgroup_at(f"docker/{number}")
    agent = track(node)
    node.job(7, scope=scope).step(0)
    agent.wait(2)
    assert agent.lives() == {"7.0": (1, 0)}
    assert list(agent.tick()) == ["7.0"]


def test_a_directory_that_is_renamed_into_a_jobs_place_is_still_watched(node, track):
    job = node.job(7)
    (node.mount / SCOPE / "new").mkdir()
    agent = track(node)
    job.remove()
    (node.mount / SCOPE / "new").rename(node.mount / job.path)
    agent.wait(1)
    job.step(0)
    agent.wait(1)
    assert agent.lives() == {"7.0": (1, 0)}


def test_a_service_that_cannot_be_read_hides_no_job(node, cli):
    node.job(7, cpus="0-1").step(0)
    node.cgroup_at("system.slice/private.service")
    identity = Root.identity

    def refusing(root, path):
        if path.endswith("private.service"):
            raise SourceError(f"{path}: Permission denied")
        return identity(root, path)

    with mock.patch.object(Root, "identity", refusing):
        assert cli("node", "--json", "--root", node).records[0]["cpus_free"] == 14


@pytest.mark.parametrize(
    ("limits", "figures"),
    [
        ({"quota": 150_000}, (2, 1500, 9)),
        ({"quota": 150_000, "cpus": "0-3"}, (4, 4000, 25)),
        ({"quota": None}, (None, None, None)),
    ],
)
def test_a_pattern_has_its_cpus_from_a_quota_if_not_a_cpuset(any_node, steps_of, limits, figures):
    any_node.cgroup_at("launcher/a", **limits)
    step = steps_of(any_node, "steps: {patterns: ['launcher/{job}']}")["a"]
    assert pick(step, "cpus", "millicpus", "cpu_scaling") == figures


def test_a_declaration_comes_before_a_quota(node, steps_of):
    node.cgroup_at("launcher/5", quota=1_600_000)
    declare(node, 5, cpus=2)
    assert steps_of(node, "steps: {patterns: ['launcher/{job}']}")["5"]["cpus"] == 2


def test_a_scheduler_that_is_not_here_takes_no_directory_from_a_pattern(node, steps_of):
    node.cgroup_at("user.slice/user-500.slice")
    assert list(steps_of(node, "steps: {patterns: ['user.slice/user-{job}.slice']}")) == ["500"]
