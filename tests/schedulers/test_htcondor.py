import os

import pytest

from tests.support import shared
from tests.support.nodes import MIB, Node
from tests.support.running import HOUR, parse_lines, pick
from tests.support.skips import needs_root

BASE = "system.slice/condor.service/htcondor"
OLD = f"{BASE}/condor_var_lib_condor_execute_slot1_1@node1"
NEW = f"{BASE}/_var_lib_condor_execute_slot1_1@node1.slice"


def slot(node, path=OLD, uid=1001, cpus=1, starter=900):
    pid = node.process(uid)
    node.write(f"proc/{pid}/status", f"Name:\tsleep\nPPid:\t{starter}\nUid:" + f"\t{uid}" * 4)
    return node.cgroup_at(path, mem_mb=384, pid=pid, weight=100 * cpus)


def log(node, *lines):
    text = "\n".join(f"12/29/26 10:00:00 {line}" for line in lines)
    node.write("var/log/condor/StartLog", text)


def ad(node, execute, starter, name, job, more=""):
    text = f'{more}\r\nGlobalJobId = "node1#9.9#1"\r\nJobId = "{job}"\r\nName = "{name}"\r'
    node.write(f"{execute}/dir_{starter}/htcondor/.update.ad", text)


@pytest.mark.parametrize(
    ("cgroup", "path"),
    [("v2", OLD), ("v2", NEW), *((v, OLD.partition(".service/")[2]) for v in ("v1", "v2"))],
)
def test_a_slot_has_its_owner_cpus_and_memory(tmp_path, steps_of, cgroup, path):
    node = Node(tmp_path / "root", cgroup=cgroup)
    slot(node, path, cpus=2).set(cpus="0-15")
    (step,) = steps_of(node).values()
    figures = ("scheduler", "job", "user", "cpus", "mem_allocated_bytes")
    assert pick(step, *figures) == ("htcondor", "slot1_1@node1", "alice", 2, 384 * MIB)


@pytest.mark.parametrize("execute", ["var/lib/condor/execute", "local_disk/condor_1/execute"])
def test_the_id_is_in_the_ad_of_the_jobs_own_starter(node, steps_of, execute):
    slot(node, f"{BASE}/_{execute.replace('/', '_')}_slot1_1@node1.slice")
    ad(node, execute, 800, "slot1_1@node1", "4.0")  # of the slot's last job, not yet removed
    ad(node, execute, 900, "slot1_1@node1", "5.0")
    assert list(steps_of(node)) == ["5.0"]


@pytest.mark.parametrize(
    ("lines", "job"),
    [
        (["slot1_1: Remote job ID is 4.0", "slot1_1: Remote job ID is 5.2"], "5.2"),
        (["(pid:35) (D_ALWAYS) slot1_1: Remote job ID is 5.2"], "5.2"),
        (["slot1_1: Remote job ID is 5.2", "slot1_11: Remote job ID is 6.0"], "5.2"),
        (
            ["slot1_1: Remote job ID is 5.2", "slot1_2: Owner is slot1_1: Remote job ID is 6.0"],
            "5.2",
        ),
        (["x" * 2 * MIB, "slot1_1: Remote job ID is 5.2"], "5.2"),
        (["slot1_1: Remote job ID is 4.0", "slot1_1: State change: starter exited"], None),
    ],
    ids=range(6),
)
def test_or_else_it_is_in_the_log_unless_that_job_has_ended(node, steps_of, lines, job):
    slot(node), log(node, *lines)
    assert list(steps_of(node)) == [job or "slot1_1@node1"]


def test_doctor_says_why_a_slot_stands_in(node, cli):
    slot(node)
    findings = {
        each["check"]: each for each in parse_lines(cli("doctor", "--json", "--root", node).out)
    }
    assert findings["job_ids"]["fix"].startswith("let the agent read /var/log/condor/StartLog")
    assert findings["processes"]["verdict"] == "ok"


def test_each_use_of_a_slot_is_a_new_job(node, start, cli):
    daemon = start(node, interval=HOUR)
    for number, uid in enumerate((1001, 1002, 1001)):
        log(node, f"slot1_1: Remote job ID is 5.{number}")
        job = slot(node, uid=uid)
        daemon.wait_for("job_started", job=f"5.{number}")
        job.remove()
    daemon.wait_for("job_ended", 3)
    ends = daemon.lines("job_ended")
    assert [pick(end, "job", "user") for end in ends] == [
        ("5.0", "alice"),
        ("5.1", "bob"),
        ("5.2", "alice"),
    ]
    assert len({end["job_key"] for end in ends}) == 3
    assert cli("report", "5.1", "--socket", daemon.socket).out.startswith("Job 5.1 of bob")
    assert cli("report", "5", "--socket", daemon.socket).out.startswith("Array 5, 3 tasks")


def test_the_id_outlasts_the_log_across_a_restart(node, track):
    slot(node), log(node, "slot1_1: Remote job ID is 5.0")
    before = track(node)
    log(node)
    agent = track(node, tick=False)
    agent.tracker.remember(before.last_records())
    agent.tick()
    assert list(agent.tick()) == ["5.0"]


@needs_root
def test_the_directorys_owner_is_the_jobs_even_with_no_task_to_see(node, steps_of):
    job = node.cgroup_at(NEW, weight=100)
    os.chown(node.mount / job.path, 1002, 1002)
    assert steps_of(node)["slot1_1@node1"]["user"] == "bob"
    os.chown(node.mount / BASE, 1002, 1002)  # as in a snapshot that bob has unpacked
    assert steps_of(node)["slot1_1@node1"]["user"] is None


def test_a_snapshot_keeps_the_ids_and_no_more_of_the_log(node, cli, steps_of, tmp_path):
    slot(node), slot(node, NEW.replace("1_1", "1_2"), starter=901)
    log(node, "slot1_1: Remote owner is alice@secret", "slot1_1: Remote job ID is 5.0")
    ad(node, "var/lib/condor/execute", 901, "slot1_2@node1", "6.0")
    assert cli("snapshot", tmp_path / "out.tar.gz", "--root", node).status == 0
    copy = shared.unpack(tmp_path / "out.tar.gz", tmp_path / "copy")
    assert list(steps_of(copy)) == ["5.0", "6.0"]
    assert (copy / "var/log/condor/StartLog").read_text() == "slot1_1: Remote job ID is 5.0\n"


def test_each_slot_of_a_full_node_gets_its_id_from_the_log(node, steps_of):
    for number in range(64):
        slot(node, OLD.replace("1_1", f"1_{number}"))
    log(node, *(f"slot1_{number}: Remote job ID is 5.{number}" for number in range(64)))
    assert set(steps_of(node)) == {f"5.{number}" for number in range(64)}


@pytest.mark.parametrize("name", ["slot1_2@startd_gpu1@n1", "slot_gpu1_1@n1", "backfill2@n1"])
def test_a_slot_may_have_any_name(node, steps_of, name):
    slot(node, OLD.replace("slot1_1@node1", name))
    assert list(steps_of(node)) == [name]


@pytest.mark.parametrize(
    ("node_cpus", "in_ad", "cpus"),
    [(100, None, 1), (256, None, None), (256, 1, 1), (256, 128, 128)],
)
def test_the_default_weight_is_one_cpu_only_where_it_cannot_be_over_100(
    tmp_path, steps_of, node_cpus, in_ad, cpus
):
    node = Node(tmp_path / "root", cpus=node_cpus)
    slot(node, NEW)
    if in_ad:
        ad(node, "var/lib/condor/execute", 900, "slot1_1@node1", "5.0", f"Cpus = {in_ad}")
    assert [step["cpus"] for step in steps_of(node).values()] == [cpus]


def test_an_ad_that_comes_after_the_logs_line_still_gives_the_cpus(node, start):
    node.online("0-255")
    slot(node, NEW), log(node, "slot1_1: Remote job ID is 5.0")
    daemon = start(node)
    daemon.wait_for("job_sample", job="5.0", cpus=None)
    ad(node, "var/lib/condor/execute", 900, "slot1_1@node1", "5.0", "Cpus = 128")
    assert daemon.wait_for("job_sample", cpus=128)["earlier_allocations"] is None
