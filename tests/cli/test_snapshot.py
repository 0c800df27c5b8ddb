import gzip
import os
import stat

import pytest

from tests.support import shared
from tests.support.running import parse_lines

NEW_IN_A_COPY = dict.fromkeys(("step_key", "job_key", "read_time", "boot_time"))
QUERIES = ("jobs", "steps", "gpus", "node", "topology", "doctor", "health")


def answers(cli, root):
    """Each query's records, less the keys, which are of the directories themselves."""
    found = {}
    for query in QUERIES:
        outcome = cli(query, "--json", "--root", root, config="expect: {gpus: 4}")
        lines = outcome.out.replace("GPUs replayed from the snapshot", "GPUs read")
        found[query] = [record | NEW_IN_A_COPY for record in parse_lines(lines)]
        assert found[query] or query in ("jobs", "steps", "gpus"), outcome.err
    return found


@pytest.fixture
def copy_of(cli, tmp_path):
    def capture(root):
        assert cli("snapshot", tmp_path / "out.tar.gz", "--root", root).status == 0
        return shared.unpack(tmp_path / "out.tar.gz", tmp_path / "copy")

    return capture


@shared.each_bundled_root
def test_a_bundled_nodes_snapshot_gives_the_same_records(cli, copy_of, root):
    assert answers(cli, copy_of(root)) == answers(cli, root)


@pytest.mark.parametrize("archive", shared.files("nodes/*-cgroup-v[12].tar.gz"))
def test_a_real_nodes_snapshot_gives_the_same_records(cli, copy_of, archive, tmp_path):
    root = shared.unpack(archive, tmp_path / "real") / "root"
    copy = copy_of(root)
    assert answers(cli, copy) == answers(cli, root)
    assert len(list(copy.rglob("*"))) < len(list(root.rglob("*"))) / 3


def test_this_machines_snapshot_has_its_hardware(cli, copy_of):
    copied = cli("topology", "--json", "--root", copy_of("/"))
    real = cli("topology", "--json", "--root", "/", config="topology: {source: sysfs}")
    assert copied == real
    assert copied.records[0]["threads"] == os.sysconf("SC_NPROCESSORS_ONLN")


def test_nothing_of_a_users_process_is_in_it(copy_of, node, steps_of, tmp_path):
    task = node.process(1001, name="SECRET", title="./SECRET --key")
    node.write(f"proc/{task}/environ", "TOKEN=SECRET")
    node.write("etc/passwd", "alice:SECRET:1001:1001:SECRET:/:\nSECRET:x:5:5:::")
    node.write("proc/mounts", "SECRET:/home /home nfs rw 0 0")
    step = node.job(7, directory="s5K1KKYAYG5D00").step(0, pid=task)
    stepds = step.file("x").parent.parent / "slurm/cgroup.procs"
    stepds.write_text(f"{task}\n{stepds.read_text()}")
    assert steps_of(copy_of(node))["7.0"]["user"] == "alice"
    assert b"SECRET" not in gzip.decompress((tmp_path / "out.tar.gz").read_bytes())


def test_a_jobs_start_is_in_it_but_not_the_name_of_its_task(copy_of, node, steps_of, tmp_path):
    node.write("proc/stat", "cpu 1 1 1 1 1 1 1 1\nbtime 1700000000")
    node.job(7).step(0, pid=node.process(1001, name="SECRET) 1", started=50))
    assert steps_of(copy_of(node))["7.0"]["start_time"] == 1_700_000_050
    assert b"SECRET" not in gzip.decompress((tmp_path / "out.tar.gz").read_bytes())


def test_slurms_files_give_the_same_findings_and_nothing_else(cli, copy_of, node, tmp_path):
    node.job(7)
    main = (
        "ClusterName=a\\#1 # SECRET\nJobCompPass=SECRET\nInclude /opt/%c.conf\nInclude /etc/passwd"
    )
    node.write("spool/conf-cache/slurm.conf", main)
    node.write("spool/conf-cache/cgroup.conf", "ConstrainCores=yes\nA=SECRET\nInclude gone.conf")
    node.write("opt/a#1.conf", "NodeName=SECRET\nTaskPlugin=task/affinity,\\\ntask/cgroup")
    node.write("etc/passwd", "SECRET:x:5:5:::")
    (node.path / "run/slurm").mkdir(parents=True)
    (node.path / "run/slurm/conf").symlink_to("/spool/conf-cache")
    copied = answers(cli, copy_of(node))
    assert copied == answers(cli, node)
    verdicts = {finding["check"]: finding["verdict"] for finding in copied["doctor"]}
    assert (verdicts["cores"], verdicts["memory"]) == ("ok", "note")
    assert b"SECRET" not in gzip.decompress((tmp_path / "out.tar.gz").read_bytes())


def test_a_snapshots_declarations_never_expire(cli, copy_of, node, steps_of):
    cli("declare", "--root", node, "--job", "7", "--step", "a", "--cpus", "4")
    copy = copy_of(node)
    os.utime(copy / "run/node-agent-steps/7@a.json", (0, 0))
    assert steps_of(copy)["7.a"]["cpus"] == 4


def test_it_is_private_and_overwrites_nothing(cli, node, tmp_path):
    out = tmp_path / "out.tar.gz"
    cli("snapshot", out, "--root", node)
    assert stat.S_IMODE(out.stat().st_mode) == 0o600
    before = out.read_bytes()
    (tmp_path / "link").symlink_to("nowhere")
    for path in (out, tmp_path / "link"):
        refusal = f"node-agent: {path}: File exists\n"
        assert cli("snapshot", path, "--root", node) == (2, "", refusal)
    assert (out.read_bytes(), (tmp_path / "nowhere").exists()) == (before, False)
