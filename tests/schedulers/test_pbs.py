"""OpenPBS, in the order of events that its hook was seen to have."""

import shutil

import pytest

from tests.support.nodes import MIB, V1_UNLIMITED, Cgroup, Node, write
from tests.support.records import fields, text_of
from tests.support.running import parse_lines, pick

JOBS = "pbs_jobs.service/jobid"
FIGURES = ("user", "cpus", "mem_allocated_bytes", "mem_source")


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path / "root", cgroup="v1")
    (node.mount / "memory" / JOBS).mkdir(parents=True)
    return node


class Job(Cgroup):
    """As the hook first makes it: in three hierarchies, with no limit and no task."""

    def __init__(self, node, job):
        super().__init__(node, f"{JOBS}/{job}")
        self.set(mem_mb=None, cpu_seconds=0, used=0).tasks("")

    def tasks(self, pid):
        for controller in ("cpuset", "memory", "cpu,cpuacct"):
            write(self.file("cgroup.procs", controller), pid)
        return self

    def run(self, uid=1001, state="S", **limits):
        pid = self.node.process(uid)
        self.node.write(f"proc/{pid}/stat", f"{pid} (app) {state} 1")
        return self.set(**limits).tasks(pid)


def test_the_start_waits_for_the_limits_and_the_owner_whatever_the_ticks(node, track):
    agent, job = track(node), Job(node, "7[3].node1")
    assert job.file("memory.limit_in_bytes").read_text() == f"{V1_UNLIMITED}\n"
    agent.wait(1.5)
    assert agent.tick() == {}
    job.set(cpus="0-1", mem_mb=300)
    agent.wait(2)
    job.run()
    agent.wait(0.3)
    job.set(cpu_seconds=0.5, used=MIB, peak=2 * MIB).tasks("")
    agent.wait(4)
    job.remove()
    agent.wait()
    for event in ("job_started", "step_started", "step_ended", "job_ended"):
        (line,) = agent.lines(event)
        assert pick(line, "array_id", *FIGURES) == ("7[3]", "alice", 2, 300 * MIB, "job")
    assert pick(line, "complete", "cpu_seconds") == (True, 0.5)
    assert line["wall_seconds"] < 1


def test_a_job_with_no_task_here_starts_anyway_and_gets_its_owner_later(node, track):
    agent, job = track(node), Job(node, "6.node1").set(cpus="0", mem_mb=300)
    agent.wait(60)
    assert pick(agent.lines("job_started")[0], *FIGURES) == (None, 1, 300 * MIB, "job")
    job.run(1002)
    agent.wait(0.1)
    job.remove()
    agent.wait()
    assert agent.lines("job_ended")[0]["user"] == "bob"


def test_an_orphan_ends_when_it_is_renamed(node, track):
    agent, job = track(node), Job(node, "6.node1").run(cpus="0")
    agent.wait(1)
    for directory in list(node.mount.glob(f"*/{job.path}")):
        directory.rename(f"{directory}.orphan")
    agent.wait(20)
    assert agent.lives() == {"6.node1": (1, 1)}


@pytest.mark.parametrize(("shares", "cpus"), [(2000, 2), (1000, 1), (1024, None), (2, None)])
def test_under_the_cpu_controller_the_cpus_come_from_the_shares(node, steps_of, shares, cpus):
    job = Job(node, "6.node1").run()
    write(job.file("cpu.shares", "cpu,cpuacct"), shares)
    write(job.file("cpu.cfs_quota_us", "cpu,cpuacct"), 206000)
    assert steps_of(node)["6.node1"]["cpus"] == cpus


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_suspended_jobs_cpus_are_not_counted_twice(node, cli, is_hidden):
    Job(node, "6.node1").run(state="T", cpus="0-3", mem_mb=100)
    Job(node, "8.node1").run(cpus="0-3", mem_mb=100)
    for directory in list(node.path.glob("proc/[0-9]*")) if is_hidden else ():
        shutil.rmtree(directory)
    (totals,) = cli("node", "--json", "--root", node).records
    assert pick(totals, "cpus_allocated", "cpus_free", "mem_allocated_bytes") == (4, 12, 200 * MIB)
    suspended = [job["suspended"] for job in cli("jobs", "--json", "--root", node).records]
    assert suspended == ([None, None] if is_hidden else [True, False])


@pytest.mark.parametrize(
    ("path", "job"),
    [
        ("pbspro/7.head", "7.head"),
        (r"pbspro.slice/pbspro-7\x5b3\x5d.pbs\x2d01.slice", "7[3].pbs-01"),
        (r"pbspro.slice/pbspro-7\x1b.slice", r"7\x1b"),
        ("pbspro.slice/pbspro-7.head.orphan.slice", None),
        ("pbspro/7.head.orphan", None),
    ],
)
def test_the_layouts_of_releases_18_and_19(node, steps_of, path, job):
    node.cgroup_at(path, cpus="0")
    assert [pick(step, "scheduler", "job") for step in steps_of(node).values()] == (
        [("pbs", job)] if job else []
    )


TYPED = {
    "6": ["6.node1"],
    "6.node1": ["6.node1"],
    "7[3]": ["7[3].node1"],
    "7": ["7[3].node1", "7[4].node1"],
    "7[]": ["7[3].node1", "7[4].node1"],
    "7[].node1": ["7[3].node1", "7[4].node1"],
    "66": [],
}


def test_a_job_answers_to_the_ids_that_people_type_running_or_ended(node, cli, start):
    daemon = start(node)
    jobs = [Job(node, job).run(cpus="0") for job in ("6.node1", "7[3].node1", "7[4].node1")]
    daemon.wait_for("job_started", 3)

    def found(*flags):
        asked = (
            cli("jobs", "--json", "--socket", daemon.socket, "--job", j, *flags) for j in TYPED
        )
        return [sorted(job["job"] for job in outcome.records) for outcome in asked]

    assert found() == list(TYPED.values())
    for job in jobs:
        job.remove()
    daemon.wait_for("job_ended", 3)
    assert found("--ended") == list(TYPED.values())
    assert cli("report", "7[]", "--socket", daemon.socket).out.startswith("Array 7, 2 tasks")


def test_a_log_answers_to_them_too(cli, save):
    log = save("log", text_of([fields(job="6.node1"), fields(job="7[3].node1", array_id="7[3]")]))
    for typed, job in (("6", "6.node1"), ("7[3]", "7[3].node1"), ("7[].node1", "7[3].node1")):
        assert cli("report", typed, "--json", "--from", log).records[0]["job"] == job


@pytest.mark.parametrize(
    ("cgroup", "fix"), [("v1", "qmgr -c"), ("v2", "does not work on cgroup v2")]
)
@pytest.mark.parametrize("sign", ["service", "config", "config beside Slurm"])
def test_doctor_tells_a_node_whose_hook_is_off(tmp_path, cli, cgroup, fix, sign):
    node = Node(tmp_path / "other", cgroup=cgroup)
    if sign == "service":
        node.cgroup_at("system.slice/pbs.service")
    else:
        node.write("etc/pbs.conf", "PBS_SERVER=head\r\nPBS_START_MOM=1\r")
    if "Slurm" in sign:
        node.job(1)
    findings = parse_lines(cli("doctor", "--json", "--root", node).out)
    (finding,) = (each for each in findings if "its cgroups hook is off" in each["found"])
    assert fix in finding["fix"]
    assert not any("hierarchy=1" in (each["fix"] or "") for each in findings)
