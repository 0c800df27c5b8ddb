import json
import os
import stat
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.config.settings import StepSettings
from agent.schedulers.declared import files
from agent.schedulers.declared.files import Subject, parse_gpu_ids, parse_id, subject_of
from tests.support import tracking
from tests.support.fields import FIGURES
from tests.support.nodes import GIB
from tests.support.running import HOUR, pick


@pytest.fixture
def declare(cli, node):
    def declare(options):
        assert cli("declare", "--root", node, *options.split()) == (0, "", "")

    return declare


@pytest.fixture
def directory(node):
    return node.path / "run/node-agent-steps"


def test_a_declared_step_needs_no_cgroup(node, start, declare):
    daemon = start(node, interval=HOUR)
    declare("--job a.1 --step mpi --tasks 3 --cpus-per-task 2 --mem 16G --uid 1002 --gpus 0,2-3")
    started = daemon.wait_for("step_started")
    assert pick(started, "scheduler", "job", "step", "user") == ("declared", "a.1", "mpi", "bob")
    assert pick(started, *FIGURES, "cpu_scaling") == (6, "declared", 16 * GIB, "declared", 38)
    assert pick(started, "gpus", "gpu_ids", "cpu_seconds") == (3, ["0", "2", "3"], None)
    assert pick(daemon.get("node"), "cpus_allocated", "cpus_free") == (6, 10)

    declare("--job a.1 --step mpi --cpus 8")
    declare("--job a.1 --step later --cpus 1")
    daemon.wait_for("step_started", step="later")
    declare("--job a.1 --remove")
    ended = daemon.wait_for("step_ended", step="mpi")
    assert pick(ended, "step_key", "cpus", "complete") == (started["step_key"], 8, False)
    declare("--job a.1 --step mpi --cpus 8")
    assert daemon.wait_for("step_started", 2, step="mpi")["step_key"] != started["step_key"]


def test_a_declared_step_comes_before_its_cgroup_and_a_declared_job_after(node, steps_of, declare):
    job = node.job(7, cpus="0-7")
    job.step(0, cpus="0-3", mem_mb=1024)
    job.step(1)
    declare("--job 7 --cpus 12 --mem 8G --gpus 1")
    declare("--job 7 --step 0 --cpus 2 --mem 0")
    steps = steps_of(node)
    assert list(steps) == ["7.0", "7.1"]
    assert pick(steps["7.0"], *FIGURES, "mem_scaling") == (2, "declared", None, "declared", 25)
    assert pick(steps["7.1"], *FIGURES, "gpu_ids") == (8, "step", 8 * GIB, "declared_job", ["1"])


def test_a_step_that_is_declared_before_its_cgroup_exists_is_one_step(node, start, declare):
    daemon = start(node)
    declare("--job 7 --step 0 --cpus 2")
    started = daemon.wait_for("step_started")
    step = node.job(7).step(0, cpu_seconds=3)
    daemon.wait_for("step_sample", cpu_seconds=3, cpus=2, step_key=started["step_key"])
    step.finish()
    daemon.wait_for("step_ended", complete=True, step_key=started["step_key"])
    declare("--job 7 --remove")
    assert daemon.ticks()["steps"] == 0
    assert (len(daemon.lines("step_started")), len(daemon.lines("step_ended"))) == (1, 1)


def test_declared_jobs_count_in_the_totals_once(node, cli, declare):
    node.gpus(4)
    node.job(7).step(0)
    declare("--job 7 --cpus 4 --mem 1G --gpus 0,1")
    declare("--job 8 --cpus 2 --mem 1G --gpus=")
    declare("--job 8 --step 0 --cpus 2")
    (sample,) = cli("node", "--json", "--root", node).records
    totals = ("jobs", "cpus_allocated", "cpus_free", "gpus_allocated", "gpus_free")
    assert pick(sample, *totals) == (2, 6, 10, 2, 2)


def test_a_declaration_that_was_never_removed_expires(node, start, declare, directory):
    declare("--job 7 --step 0 --cpus 2")
    daemon = start(node, "steps: {declared_expire: 1h}")
    daemon.wait_for("step_sample")
    os.utime(directory / "7@0.json", (0, time.time() - 2 * HOUR))
    assert daemon.wait_for("step_ended")["job"] == "7"


def test_a_declaration_that_came_and_went_unread_still_gets_both_lines(node, start, declare):
    declare("--job 1")
    daemon = start(node, interval=HOUR)
    daemon.freeze()
    declare("--job 7 --step 0 --cpus 2")
    declare("--job 7 --remove")
    daemon.thaw()
    assert daemon.wait_for("step_ended")["step_key"] == daemon.wait_for("step_started")["step_key"]


@pytest.mark.parametrize(
    "content",
    ["{", "[]", '{"cpus": -1}', '{"cpu": 1}', '{"version": 2}', "[" * 5000, '{"gpus": ["a b"]}'],
)
def test_a_bad_file_is_named_and_costs_only_itself(node, cli, declare, directory, content):
    declare("--job 7 --step 0 --cpus 2")
    (directory / "8@0.json").write_text(content)
    outcome = cli("steps", "--json", "--root", node)
    assert [step["job"] for step in outcome.records] == ["7"]
    assert f"{directory}/8@0.json: " in outcome.err


def test_version_1_files_are_read_as_stored(node, steps_of, directory):
    directory.mkdir(parents=True)
    (directory / "7@0.json").write_text(
        '\ufeff{"version":1,"instance":"ab","cpus":0,"node_tasks":2,"cpus_per_task":2,\r\n'
        '"mem_mb":1024,"uid":1001,"gpus":["3"]}\r\n'
    )
    step = steps_of(node)["7.0"]
    assert pick(step, "cpus", "mem_allocated_bytes", "user", "gpus") == (4, GIB, "alice", 1)


def test_the_files_are_readable_whatever_the_umask(declare, directory):
    umask = os.umask(0o077)
    try:
        declare("--job 7")
    finally:
        os.umask(umask)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (directory, *directory.iterdir())]
    assert modes == [0o755, 0o644]


@pytest.mark.parametrize(
    "options", ["--job ../x", "--job a@b", "--job 7 --step .x", "--job 7 --gpus 3-1"]
)
def test_an_id_cannot_leave_the_directory(node, cli, directory, options):
    assert cli("declare", "--root", node, *options.split()).status == 2
    assert not directory.exists()


def test_nothing_is_written_through_a_link_out_of_the_root(node, cli, tmp_path):
    (tmp_path / "outside").mkdir()
    (node.path / "run").symlink_to(tmp_path / "outside")
    assert "leads out of the root" in cli("declare", "--root", node, "--job", "7").err
    assert list((tmp_path / "outside").iterdir()) == []


ids = st.from_regex(r"[a-z0-9][a-z0-9_.+\[\]-]{0,12}", fullmatch=True)


@given(ids, st.none() | ids)
def test_a_files_name_gives_its_subject_back(job, step):
    subject = Subject(parse_id(job), step)
    assert subject_of(subject.file) == subject


@given(st.lists(st.integers(0, 999), max_size=20))
def test_gpu_ids_read_back(numbers):
    assert parse_gpu_ids(",".join(map(str, numbers))) == tuple(map(str, numbers))


def test_a_tick_notices_that_a_declaration_has_changed_or_expired(node, track, monkeypatch):
    tracking.declare(node, 7, 0, cpus=2)
    agent = track(node)
    assert agent.tick()["7.0"]["cpus"] == 2

    link = node.path.with_name("link")  # a write through this raises no event in the directory
    link.hardlink_to(node.path / files.DIRECTORY / "7@0.json")
    link.write_text(json.dumps(json.loads(link.read_text()) | {"cpus": 12}))
    assert agent.tick()["7.0"]["cpus"] == 12

    later = time.time() + StepSettings().declared_expire + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert agent.tick() == {}


@pytest.mark.parametrize("limit", ["90m", "5400", "1:30:00", "0-01:30:00"])
def test_a_job_can_be_declared_with_its_name_nodes_and_time_limit(node, cli, limit):
    flags = ("--name", "a\n{b}" + "c" * 300, "--nodes", 3, "--time-limit", limit)
    assert cli("declare", "--root", node, "--job", 7, *flags).status == 0
    (job,) = cli("jobs", "--json", "--root", node).records
    assert pick(job, "name", "nodes", "time_limit_seconds") == ("a\n{b}" + "c" * 251, 3, 5400)


@pytest.mark.parametrize(
    "flags", [("--time-limit", "1:30"), ("--nodes", 0), ("--step", 0, "--name", "a")], ids=str
)
def test_but_not_with_a_limit_that_is_ambiguous_nor_for_a_step(node, cli, flags):
    assert cli("declare", "--root", node, "--job", 7, *flags).status == 2


def test_what_no_cgroup_shows_is_in_no_file_that_others_can_read(cli, node):
    for job in (7, 8):
        cli("declare", "--root", node, "--job", job, "--account", "grant", "--name", "secret")
    cli("declare", "--root", node, "--job", 8, "--remove", "--state", "FAILED")
    written = [path for path in (node.path / "run").rglob("*") if path.is_file()]
    assert sorted(path.name for path in written) == ["7.json", "7.private", "8.json"]
    (public,) = (path.read_text() for path in written if path.stat().st_mode & 0o007)
    assert not any(word in public for word in ("grant", "secret", "FAILED"))
    (job,) = cli("jobs", "--json", "--root", node).records
    assert (job["account"], job["name"]) == ("grant", "secret")


def test_a_private_file_does_not_outlast_a_declaration_that_was_deleted(declare, directory):
    for job in ("running", "deleted", "removed", "being-written"):
        declare(f"--job {job} --account grant")
    for job in ("deleted", "removed", "being-written"):
        (directory / f"{job}.json").unlink()
    for job in ("running", "deleted"):
        os.utime(directory / f"{job}.private", (time.time() - HOUR,) * 2)
    declare("--job removed --remove")
    declare("--job next")
    left = sorted(path.name for path in directory.iterdir())
    assert left == ["being-written.private", "next.json", "running.json", "running.private"]


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_text("garbled")])
def test_a_private_file_that_cannot_be_read_costs_only_what_is_in_it(cli, node, start, spoil):
    cli("declare", "--root", node, "--job", 7, "--cpus", 2, "--account", "grant")
    spoil(node.path / "run/node-agent-steps/7.private")
    outcome = cli("jobs", "--json", "--root", node)
    assert (outcome.records[0]["cpus"], outcome.records[0]["account"], outcome.err) == (2, None, "")
    assert "7.private" in start(node).wait_for("source_failed")["error"]
