"""The text that one scrape leaves for the next."""

import asyncio
import re

import pytest
from msgspec.structs import replace

from agent.config import Config
from agent.config.settings import MetricsSettings
from agent.monitor.metrics import Exposition
from agent.monitor.monitor import Monitor
from agent.records import Viewer

ROOT = Viewer("0", sees_all=True, is_rate_limited=False)
ALICE = Viewer("1001", sees_all=False, is_rate_limited=True)
BOB = Viewer("1002", sees_all=False, is_rate_limited=True)


@pytest.fixture
def snapshot(node):
    node.job(7, uid=1001).step(0)
    node.job(8, uid=1002).step(0)
    return sample(node)


def sample(node):
    async def once():
        monitor = Monitor(Config(root=str(node.path)))
        await monitor.once()
        return monitor.snapshot()

    return asyncio.run(once())


def jobs_in(text):
    return set(re.findall(r'job_id="(\d+)"', text))


def test_no_viewer_gets_the_series_that_were_made_for_another(snapshot):
    exposition = Exposition()
    alice_in_the_group = ALICE._replace(sees_all=True)
    for viewer, jobs in [
        (ROOT, {"7", "8"}),
        (ALICE, {"7"}),
        (BOB, {"8"}),
        (alice_in_the_group, {"7", "8"}),
        (ALICE, {"7"}),
    ]:
        assert jobs_in(exposition.text(snapshot, viewer)) == jobs


def test_a_change_of_metrics_steps_shows_before_the_next_tick(snapshot):
    exposition = Exposition()
    for steps in (True, False, True):
        config = replace(snapshot.config, metrics=MetricsSettings(steps=steps))
        text = exposition.text(replace(snapshot, config=config), ROOT)
        assert ("node_agent_step_" in text) == steps


def test_a_new_job_shows_in_the_next_scrape(snapshot, node):
    exposition = Exposition()
    exposition.text(snapshot, ROOT)
    node.job(9).step(0)
    assert jobs_in(exposition.text(sample(node), ROOT)) == {"7", "8", "9"}


def test_the_age_of_the_sample_moves_on_while_no_job_changes(snapshot):
    exposition = Exposition()
    exposition.text(snapshot, ROOT)
    text = exposition.text(replace(snapshot, sample_age_seconds=99.0), ROOT)
    assert "\nnode_agent_sample_age_seconds 99.0\n" in text
