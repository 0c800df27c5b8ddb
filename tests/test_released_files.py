"""What a released version wrote still opens whole. Each folder of data/released is one commit's.

`agent.yaml` is from `config show`, and `lines.jsonl` from `run --once` on the snapshot.
`job-lines.jsonl` and `history.db.gz` are a daemon's, which saw job 811 end and left 812 running.
"""

import gzip
import os
import shutil
import sqlite3
from contextlib import closing

import msgspec
import pytest
import yaml

from agent.history.life import Clocks
from agent.history.store import Search, Store
from agent.node.root import Root
from agent.schedulers.declared import outcomes
from agent.schedulers.reported import Outcome
from tests.support.lsf import record
from tests.support.nodes import GIB, MIB
from tests.support.running import matching, parse_lines, pick, run_once
from tests.support.schema import assert_valid
from tests.support.shared import PROJECT, unpack

NEW_IN_EACH_RUN = ("timestamp", "run_id", "seq", "step_key", "job_key", "read_time")
FIGURES = ("job_key", "state", "wall_seconds", "cpu_seconds", "mem_peak_bytes")


def each_with(name):
    found = sorted(path.parent for path in PROJECT.glob(f"tests/data/released/*/{name}"))
    assert found
    return pytest.mark.parametrize("stored", found, ids=lambda folder: folder.name)


def only_keys_of(old, new):
    """`new`, less the keys that have been added since `old`."""
    if isinstance(old, dict):
        return {key: only_keys_of(old[key], new[key]) for key in old if key not in NEW_IN_EACH_RUN}
    if isinstance(old, list):
        return [only_keys_of(*pair) for pair in zip(old, new, strict=True)]
    return new


@each_with("agent.yaml")
def test_the_config_keeps_every_value(cli, stored):
    old = yaml.safe_load((stored / "agent.yaml").read_text())
    new = yaml.safe_load(cli("config", "show", "--config", stored / "agent.yaml").out)
    assert only_keys_of(old, new) == old


@each_with("lines.jsonl")
def test_the_lines_fit_the_schema(stored):
    assert_valid(parse_lines((stored / "lines.jsonl").read_text()))


@each_with("snapshot.tar.gz")
def test_the_snapshot_gives_the_same_lines(stored, tmp_path):
    old = parse_lines((stored / "lines.jsonl").read_text())
    new = parse_lines(run_once(unpack(stored / "snapshot.tar.gz", tmp_path / "root")).stdout)
    new = [line for line in new if line["event"] in {each["event"] for each in old}]
    assert only_keys_of(old, new) == only_keys_of(old, old)


@each_with("declarations")
def test_the_declarations_give_their_figures(node, steps_of, stored):
    directory = node.path / "run/node-agent-steps"
    shutil.copytree(stored / "declarations", directory, copy_function=shutil.copyfile)
    node.job(812).step(0)
    figures = {
        name: pick(step, "cpus", "mem_allocated_bytes", "mem_source", "user", "gpu_ids")
        for name, step in steps_of(node).items()
    }
    assert figures == {
        "812.0": (4, 8 * GIB, "declared_job", "alice", ["0"]),
        "812.solve": (4, None, "declared", "alice", ["0"]),
    }


@each_with("lsf.json")
def test_the_lsf_checkpoint_resumes_after_the_jobs_that_were_read(node, start, stored, save):
    checkpoint = save("lsf.json", (stored / "lsf.json").read_bytes())
    log = save("lsb.acct", (stored / "lsb.acct").read_text() + record(3))
    daemon = start(node, f"lsf: {{file: {log}, checkpoint: {checkpoint}}}")
    assert daemon.wait_for("job_finished")["job"] == "3"
    assert daemon.lines("source_failed") == daemon.lines("accounting_gap") == []


@each_with("job-lines.jsonl")
def test_a_log_of_jobs_fits_the_schema_and_gives_its_report(cli, stored):
    log = stored / "job-lines.jsonl"
    assert_valid(lines := parse_lines(log.read_text()))
    (ended,) = matching(lines, "job_ended", job="811")
    (report,) = cli("report", 811, "--json", "--from", log).records
    assert pick(report, *FIGURES) == pick(ended, *FIGURES)


@each_with("history.db.gz")
def test_the_history_has_its_jobs_steps_and_timelines(stored, save):
    history = save("history.db", gzip.decompress((stored / "history.db.gz").read_bytes()))
    lines = parse_lines((stored / "job-lines.jsonl").read_text())
    (ended,) = matching(lines, "job_ended", job="811")
    with closing(Store(str(history))) as store:
        (entry,), _ = store.ended_jobs(Search(), limit=10)
        assert pick(msgspec.to_builtins(entry.record), *FIGURES) == pick(ended, *FIGURES)
        assert entry.timeline[-1].cpu_seconds == ended["cpu_seconds"]
        assert [step.step for step in store.steps_of(ended["job_key"]).ended] == ["0"]
        assert {each.record.job for each in store.recall(Clocks(0, 0)).running} == {"812"}
        assert store.unreadable is None


@each_with("outcomes")
def test_the_epilogs_file_gives_the_jobs_outcome(node, stored):
    shutil.copytree(stored / "outcomes", node.path / outcomes.DIRECTORY)
    assert outcomes.read(Root(str(node.path)), "811") == Outcome(state="COMPLETED", exit_code=0)


@pytest.mark.parametrize("mebibytes", [1, 40])
def test_a_history_that_was_full_has_room_for_this_releases_index(save, mebibytes):
    """That release kept three times its log free: an eighth of the size, or at most 4 MiB."""
    stored = PROJECT / "tests/data/released/23cd604/history.db.gz"
    history, max_bytes = save("history.db", gzip.decompress(stored.read_bytes())), mebibytes * MIB
    copy = """
        INSERT INTO ends SELECT NULL, :key, :key, 0, time, job, array_id, array, uid, user, record,
            '[]' FROM ends WHERE nth_step = 0 LIMIT 1
    """
    with closing(sqlite3.connect(history)) as db, db:
        full = max_bytes - 3 * min(4 * MIB, max_bytes // 8)
        while db.execute("PRAGMA page_count").fetchone()[0] * 4096 < full:
            last = db.execute(copy, {"key": os.urandom(8).hex()}).lastrowid
    with closing(Store(str(history))) as store:
        store.prune(Clocks(0, 0), 86400, max_bytes)
    with closing(sqlite3.connect(history)) as db:
        assert db.execute("SELECT count(*) FROM ends").fetchone() == (last,)
