import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.cgroups.files import Limits
from agent.schedulers import kubernetes
from agent.schedulers.scheduler import Slot
from tests.support import shared
from tests.support.nodes import MIB, SCOPE, Node, write
from tests.support.running import HOUR, pick

ON = "schedulers: {kubernetes: {enabled: true}}"
UID = "fc68d43b-12d9-4422-a891-bff1a943c56d"
SLICE = UID.replace("-", "_")
POD = f"kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{SLICE}.slice"
CONTAINER = "58c2" * 16


def add_container(pod, name=f"cri-containerd-{CONTAINER}.scope", uid=1002):
    node = pod.node
    node.write(f"var/log/containers/train-0_ml_main-{CONTAINER}.log", "")
    pid = node.process(uid)
    write(pod.file(f"{name}/cgroup.procs", "freezer"), pid)


@pytest.mark.parametrize(
    ("cgroup", "path", "container"),
    [
        ("v2", POD, f"cri-containerd-{CONTAINER}.scope"),
        ("v2", f"kubepods.slice/kubepods-pod{SLICE}.slice", f"crio-{CONTAINER}.scope"),
        ("v2", f"kubepods/pod{UID}", CONTAINER),
        ("v1", f"kubepods/burstable/pod{UID}", CONTAINER),
    ],
)
def test_a_pod_counts_only_where_turned_on(tmp_path, steps_of, cgroup, path, container):
    node = Node(tmp_path / "root", cgroup=cgroup)
    sandbox, weight = node.process(65535, "pause"), 10 if cgroup == "v2" else 256
    pod = node.cgroup_at(path, cpus="0-15", mem_mb=200, weight=weight, quota=50_000, pid=sandbox)
    add_container(pod, container)
    assert steps_of(node) == {}
    step = steps_of(node, ON)[UID]
    assert pick(step, "scheduler", "pod", "user") == ("kubernetes", "ml/train-0", "bob")
    assert pick(step, "cpus", "millicpus", "cpu_scaling") == (1, 250, 2)
    assert step["mem_allocated_bytes"] == 200 * MIB


def weight_of(millicpus):
    return 1 + (max(2, millicpus * 1024 // 1000) - 2) * 9999 // 262142


@given(st.integers(30, 256_000))
def test_any_request_is_found_within_27_millicpus_and_exactly_if_it_is_the_limit(request):
    read, weight = kubernetes.SCHEDULER.millicpus, weight_of(request)
    assert abs(read(Limits(cpu_weight=weight), Slot()) - request) < 27
    assert (
        read(Limits(cpu_weight=weight, cpu_quota=request * 100, cpu_period=100_000), Slot())
        == request
    )
    assert read(Limits(cpu_shares=request * 1024 // 1000), Slot()) == request


def test_the_usual_requests_are_exact_and_none_is_0():
    read = kubernetes.SCHEDULER.millicpus
    for request in range(50, 64_001, 50):
        assert read(Limits(cpu_weight=weight_of(request)), Slot()) == request
    assert read(Limits(cpu_weight=1), Slot()) == read(Limits(cpu_shares=2), Slot()) == 0


def test_fractions_add_up_before_they_are_rounded(node, cli):
    for number in range(5):
        node.cgroup_at(f"kubepods/pod{number}", weight=10, mem_mb=100)
    node.cgroup_at("kubepods/besteffort/pod9", weight=1)
    (totals,) = cli("node", "--json", "--root", node, config=ON).records
    assert pick(totals, "cpus_allocated", "cpus_free") == (2, 14)
    assert " 0.25 " in cli("jobs", "--root", node, config=ON).out


def test_a_pod_gets_its_name_and_owner_from_a_container_that_comes_much_later(node, track):
    agent = track(node, optional=["kubernetes"])
    pod = node.cgroup_at(POD, weight=10, pid=node.process(65535, "pause"))
    agent.wait(300)
    assert pick(agent.lines("job_started")[0], "job", "pod", "uid") == (UID, None, None)
    (node.mount / POD / CONTAINER).mkdir()
    agent.wait(0.2)
    add_container(pod, CONTAINER)
    agent.wait(1)
    pod.remove()
    agent.wait()
    assert pick(agent.lines("job_ended")[0], "pod", "user") == ("ml/train-0", "bob")


def test_a_pod_gives_way_to_the_jobs_of_a_slurmd_in_it(node, track, steps_of):
    agent = track(node, optional=["kubernetes"])
    pod = node.cgroup_at(POD, weight=20)
    agent.wait(2)
    job = node.job(7, scope=f"{POD}/{CONTAINER}/{SCOPE}", cpus="0-1")
    job.step(0)
    agent.wait(1)
    assert list(agent.tick()) == list(steps_of(node, ON)) == ["7.0"]
    job.remove()
    agent.wait(1)
    assert agent.tick() == steps_of(node, ON) == {}
    pod.finish().remove()
    agent.wait(1)
    assert agent.lives() == {UID: (1, 1), "7.0": (1, 1)}


def test_a_reload_turns_pods_on_and_off_and_an_older_pattern_still_works(node, start):
    node.cgroup_at(POD)
    daemon = start(node, interval=HOUR)
    daemon.reload(ON)
    daemon.wait_for("job_started", job=UID)
    daemon.reload("steps: {patterns: ['kubepods.slice/*/kubepods-*-pod{job}.slice']}")
    daemon.wait_for("job_ended", job=UID)
    daemon.wait_for("job_started", job=SLICE, scheduler="cgroup")


def test_a_snapshot_keeps_the_pods_name(node, cli, steps_of, tmp_path):
    add_container(node.cgroup_at(POD))
    assert cli("snapshot", tmp_path / "out.tar.gz", "--root", node, config=ON).status == 0
    copy = shared.unpack(tmp_path / "out.tar.gz", tmp_path / "copy")
    assert steps_of(copy, ON)[UID]["pod"] == "ml/train-0"


def test_a_pod_answers_to_its_name(node, cli, start):
    pod = node.cgroup_at(POD)
    add_container(pod)
    daemon = start(node, ON)
    daemon.wait_for("job_sample", pod="ml/train-0")
    pod.remove()
    daemon.wait_for("job_ended")
    report = cli("report", "ml/train-0", "--socket", daemon.socket).out
    assert report.startswith(f"Job {UID} (pod ml/train-0) of bob")
