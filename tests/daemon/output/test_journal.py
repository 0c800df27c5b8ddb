"""The samples that go to the journal keep within what rsyslog passes on."""

import os
from collections import Counter

import pytest

from agent.daemon.output.journal import LineBudget

RSYSLOGS_LIMIT = 20_000  # in 20 ticks of the default interval


def written(jobs, steps, limit=8000):
    """The lines of each of 200 ticks."""
    budget, ticks = LineBudget(0), []
    for tick in range(200):
        wanted = {"jobs": jobs, "steps": steps}
        ticks.append(
            Counter({k: n for k, n in wanted.items() if budget.allows(k, limit, 30 * tick)})
        )
        budget.spend(1 + ticks[-1].total())
    return ticks


@pytest.mark.parametrize(("jobs", "steps"), [(256, 768), (768, 2304), (1, 3000)])
def test_a_full_node_leaves_room_for_other_services(jobs, steps):
    ticks = written(jobs, steps)
    assert (
        max(sum(ticks[at : at + 20], Counter()).total() for at in range(200)) < 0.8 * RSYSLOGS_LIMIT
    )
    assert sum(bool(tick["jobs"]) for tick in ticks) >= 100


def test_jobs_are_sampled_on_every_tick_while_only_steps_need_give_way():
    ticks = written(256, 768)
    assert all(tick["jobs"] for tick in ticks)
    assert 20 < sum(bool(tick["steps"]) for tick in ticks) < 60


@pytest.mark.parametrize(("jobs", "steps", "limit"), [(128, 256, 8000), (5000, 5000, 0)])
def test_within_the_limit_or_with_none_nothing_is_left_out(jobs, steps, limit):
    assert {tick.total() for tick in written(jobs, steps, limit)} == {jobs + steps}


@pytest.mark.parametrize("is_journal", [False, True])
def test_only_the_journal_gets_fewer_samples(node, start, short_path, is_journal):
    (short_path / "lines.jsonl").touch()
    status = os.stat(short_path / "lines.jsonl")
    node.job(7).steps(8)
    env = {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino + (not is_journal)}"}
    daemon = start(node, "output: {journal_lines: 80}", env=env)
    daemon.ticks(20)
    assert (0 < len(daemon.lines("step_sample")) < 40) == is_journal
    assert len(daemon.get("steps")["steps"]) == 8
