"""What a released version wrote still opens whole. Each folder of data/released is one commit's.

`agent.yaml` is from `config show`, and `lines.jsonl` from `run --once` on the snapshot.
"""

import shutil

import pytest
import yaml

from tests.support.lsf import record
from tests.support.nodes import GIB
from tests.support.running import parse_lines, pick, run_once
from tests.support.schema import assert_valid
from tests.support.shared import PROJECT, unpack

NEW_IN_EACH_RUN = ("timestamp", "run_id", "seq", "step_key")


@pytest.fixture(params=sorted((PROJECT / "tests/data/released").iterdir()), ids=lambda d: d.name)
def stored(request):
    return request.param


def only_keys_of(old, new):
    """`new`, less the keys that have been added since `old`."""
    if isinstance(old, dict):
        return {key: only_keys_of(old[key], new[key]) for key in old if key not in NEW_IN_EACH_RUN}
    if isinstance(old, list):
        return [only_keys_of(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_the_config_keeps_every_value(cli, stored):
    old = yaml.safe_load((stored / "agent.yaml").read_text())
    new = yaml.safe_load(cli("config", "show", "--config", stored / "agent.yaml").out)
    assert only_keys_of(old, new) == old


def test_the_lines_fit_the_schema(stored):
    assert_valid(parse_lines((stored / "lines.jsonl").read_text()))


def test_the_snapshot_gives_the_same_lines(stored, tmp_path):
    old = parse_lines((stored / "lines.jsonl").read_text())
    new = parse_lines(run_once(unpack(stored / "snapshot.tar.gz", tmp_path / "root")).stdout)
    new = [line for line in new if line["event"] in {each["event"] for each in old}]
    assert only_keys_of(old, new) == only_keys_of(old, old)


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


def test_the_lsf_checkpoint_resumes_after_the_jobs_that_were_read(node, start, stored, save):
    checkpoint = save("lsf.json", (stored / "lsf.json").read_bytes())
    log = save("lsb.acct", (stored / "lsb.acct").read_text() + record(3))
    daemon = start(node, f"lsf: {{file: {log}, checkpoint: {checkpoint}}}")
    assert daemon.wait_for("job_finished")["job"] == "3"
    assert daemon.lines("source_failed") == daemon.lines("accounting_gap") == []
