import json

import pytest

from tests.support import shared
from tests.support.nodes import Node
from tests.support.running import limited_to, parse_lines


@pytest.fixture
def doctor(cli):
    """The findings by check, and those of them that are gaps."""

    def run(root, *more, config=None):
        outcome = cli("doctor", "--json", "--root", root, *more, config=config)
        findings = parse_lines(outcome.out)
        gaps = {each["check"]: each for each in findings if each["verdict"] == "gap"}
        assert outcome.status == bool(gaps)
        assert all(gap["costs"] for gap in gaps.values())
        return {each["check"]: each for each in findings}, gaps

    return run


@pytest.mark.parametrize("archive", shared.files("nodes/*.tar.gz"))
def test_it_is_right_on_the_labs_snapshots(doctor, archive, tmp_path):
    snapshot = shared.unpack(archive, tmp_path / "snapshot")
    truth = json.loads((snapshot / "truth/expected.json").read_text())
    findings, gaps = doctor(snapshot / "root")
    assert findings["cgroups"]["found"].startswith(truth["cgroup"])
    assert findings["scheduler"]["found"].startswith("slurm in ")
    assert findings["scheduler"]["found"].endswith(f": {len(truth['steps'])} steps")
    conf = (snapshot / "truth/cgroup.conf").read_text()
    keys = {"cores": "ConstrainCores", "memory": "ConstrainRAMSpace"}
    assert set(gaps) == {check for check in keys if f"{keys[check]}=no" in conf}
    assert all(f"{keys[check]}=yes" in gaps[check]["fix"] for check in gaps)
    assert "daemon" not in findings


def test_it_notes_jobs_whose_gpus_are_unknown_until_they_are_declared(doctor, cli, node):
    node.gpus(2)
    node.job(7, cpus="0", mem_mb=1).step(0)
    assert "declare --gpus" in doctor(node)[0]["gpus"]["fix"]
    cli("declare", "--root", node, "--job", "7", "--gpus", "0")
    assert "gpus" not in doctor(node)[0]


def test_without_a_scheduler_it_says_where_it_looked(doctor, node):
    assert "slurmstepd.scope" in doctor(node)[1]["scheduler"]["found"]
    node.cgroup_at("system.slice/slurmd.service")
    assert "ProctrackType=proctrack/cgroup" in doctor(node)[1]["scheduler"]["fix"]


def test_on_an_idle_node_slurms_own_config_tells(doctor, node):
    node.job(7)
    assert doctor(node)[0]["cores"]["verdict"] == "note"
    node.write("etc/slurm/cgroup.conf", "constraincores = YES\r\n#ConstrainRAMSpace=yes\r")
    assert set(doctor(node)[1]) == {"memory"}
    assert doctor(node, config="controller: {enabled: true}")[1] == {}
    node.write("etc/slurm/slurm.conf", "TaskPlugin=task/affinity # not cgroup")
    assert "task/cgroup" in doctor(node)[1]["cores"]["fix"]


def test_it_follows_include_and_the_last_setting_wins(doctor, node):
    node.job(7)
    node.write("etc/slurm/slurm.conf", "ClusterName=Lab\nTaskPlugin=none\nInclude /opt/%c.conf")
    node.write("opt/lab.conf", "include tasks.conf")
    node.write("etc/slurm/tasks.conf", 'TaskPlugin="task/affinity,\\\ntask/cgroup"')
    node.write("etc/slurm/cgroup.conf", "ConstrainRAMSpace=yes\nInclude limits.conf")
    node.write("etc/slurm/limits.conf", "ConstrainCores=Up\nConstrainRAMSpace=no")
    findings, gaps = doctor(node)
    assert (findings["cores"]["found"], set(gaps)) == ("Slurm constrains cores", {"memory"})


@pytest.mark.parametrize(
    ("name", "line", "reason"),
    [
        ("slurm.conf", "Include gone.conf", "/etc/slurm/gone.conf is missing"),
        ("cgroup.conf", "Include /gone.conf", "/gone.conf is missing"),
        ("cgroup.conf", "Include ../../../outside.conf", "/outside.conf is missing"),
        ("cgroup.conf", "\nA=b\nInclude cgroup.conf", "cgroup.conf: line 3: too many Includes"),
    ],
)
def test_a_setting_behind_an_include_that_fails_is_unknown(doctor, node, save, name, line, reason):
    node.job(7)
    save("outside.conf", "ConstrainCores=yes")
    node.write("etc/slurm/cgroup.conf", "ConstrainCores=yes")
    node.write(f"etc/slurm/{name}", line)
    cores = doctor(node)[0]["cores"]
    assert cores["verdict"] == "note"
    assert reason in cores["found"]


@pytest.mark.parametrize("target", ["/spool/n1/conf-cache", "../../spool/n1/conf-cache"])
def test_a_configless_nodes_cache_beats_its_local_files(doctor, node, target):
    node.job(7)
    node.write("etc/slurm/slurm.conf", "TaskPlugin=task/none")
    node.write("spool/n1/conf-cache/slurm.conf", "Include tasks.conf")
    node.write("spool/n1/conf-cache/tasks.conf", "TaskPlugin=task/cgroup")
    node.write("spool/n1/conf-cache/cgroup.conf", "ConstrainCores=yes")
    (node.path / "run/slurm").mkdir(parents=True)
    (node.path / "run/slurm/conf").symlink_to(target)
    findings, gaps = doctor(node)
    assert (findings["cores"]["found"], set(gaps)) == ("Slurm constrains cores", {"memory"})


@pytest.mark.parametrize("spool", ["var/spool/slurmd", "var/lib/slurm/slurmd"])
def test_without_the_link_a_cache_counts_only_if_there_is_no_slurm_conf(doctor, node, spool):
    node.job(7)
    node.write(f"{spool}/conf-cache/slurm.conf", "TaskPlugin=task/cgroup")
    node.write(f"{spool}/conf-cache/cgroup.conf", "ConstrainCores=yes")
    node.write("etc/slurm/cgroup.conf", "ConstrainRAMSpace=yes")
    assert set(doctor(node)[1]) == {"memory"}
    node.write("etc/slurm/slurm.conf", "TaskPlugin=task/cgroup")
    assert set(doctor(node)[1]) == {"cores"}


def test_missing_accounting_is_a_gap(doctor, tmp_path):
    node = Node(tmp_path / "root", cgroup="v1")
    node.job(7, cpus="0", mem_mb=1).step(0).file("cpuacct.usage", "cpu,cpuacct").unlink()
    (gap,) = doctor(node)[1].values()
    assert "cpu_seconds" in gap["costs"]
    assert "JobAcctGatherType=jobacct_gather/cgroup" in gap["fix"]


def test_hidden_processes_few_watches_and_a_bad_config_are_gaps(doctor, node):
    node.job(7, cpus="0", mem_mb=1).step(0, pid=1234)
    node.write("proc/mounts", "proc /proc proc rw,hidepid=invisible,gid=5 0 0")
    node.write("proc/sys/fs/inotify/max_user_watches", 128)
    gaps = doctor(node, config="interval: never")[1]
    assert set(gaps) == {"processes", "inotify", "config"}
    assert "hidepid=invisible" in gaps["processes"]["found"]
    assert gaps["processes"]["fix"] == "SupplementaryGroups=5 in the unit"
    assert "line 1: interval" in gaps["config"]["found"]


def test_it_tells_of_the_daemon_and_its_limits(doctor, cli, node, start, short_path):
    node.job(7, cpus="0", mem_mb=1).step(0)
    assert "systemctl enable" in doctor(node, "--socket", short_path / "none")[1]["daemon"]["fix"]
    daemon = start(node, wrapper=limited_to(100))
    findings, gaps = doctor(node, "--socket", daemon.socket)
    assert f"pid {daemon.process.pid}" in findings["daemon"]["found"]
    assert set(gaps) == {"descriptors"}
    assert "fix: LimitNOFILE=" in cli("doctor", "--root", node, "--socket", daemon.socket).out


def test_it_says_what_is_lost_where_slurm_will_not_be_asked_or_will_not_tell(doctor, node):
    def details(settings):
        return doctor(node, config=f"controller: {settings}")[0]["job_details"]

    node.job(7, cpus="0", mem_mb=1).step(0)
    assert details("{scontrol: /bin/true}")["verdict"] == "ok"
    assert details("{enabled: false}")["setting"] == "controller: {enabled: auto}"
    missing = details("{scontrol: /nowhere}")
    assert ("state, array" in missing["costs"], "controller.scontrol" in missing["fix"]) == (
        True,
        True,
    )
    node.write("etc/slurm/slurm.conf", "privatedata=usage,Jobs")
    assert "operator" in details("{scontrol: /bin/true}")["fix"]
