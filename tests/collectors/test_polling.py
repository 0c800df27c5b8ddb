"""A source that is slow, or is not there."""

import asyncio
import threading

import pytest

from agent.collectors import polling
from agent.collectors.energy import collector as energy
from agent.collectors.interface import Context, NodeFacts
from agent.collectors.io import collector as io
from agent.config import Config
from agent.jobs.snapshot import JobsSnapshot
from agent.node.root import Root
from agent.runtime.sources import Sources
from tests.support import meters
from tests.support.running import matching, parse_lines, pick, run_once
from tests.support.shared import unpack

NODE = NodeFacts(name="n1")


class SlowRoot(Root):
    """A read of a file whose path has `slow` in it hangs until `recovered` is set."""

    def __init__(self, path):
        super().__init__(path)
        self.slow, self.recovered = "nothing", threading.Event()

    def content(self, path, **options):
        if self.slow in path:
            self.recovered.wait()
        return super().content(path, **options)


def collectors_on(root, config=None, **more):
    context = Context(root, Sources(lambda *lines: None), None, watch=True, **more)
    return [kind(context, config or Config()) for kind in (energy.EnergyCollector, io.IoCollector)]


async def tick(collectors):
    fields = {}
    for each in collectors:
        await each.measure(NODE)
        fields |= each.node_fields(NODE, JobsSnapshot())
    return {each.kind for each in fields["io"] or ()} | {fields["power_watts"] and "rapl"}


@pytest.mark.parametrize(
    ("slow", "source"), [("energy_uj", "rapl"), ("mountstats", "nfs"), ("md_stats", "lustre")]
)
def test_one_that_hangs_costs_only_its_own_figures_and_one_wait(node, monkeypatch, slow, source):
    everything = {"rapl", "nfs", "lustre", "infiniband", "ethernet"}
    collectors = collectors_on(root := SlowRoot(str(node.path)))
    failures, turns = collectors[0].context.sources.failures, iter(range(1, 10**6))

    async def found():
        meters.everything(node, next(turns), mounts=1)
        return await tick(collectors) - {None}

    async def run():
        await found()
        root.slow = slow
        assert await found() == everything - {source}
        assert failures == {source: "it gave no figures in 2 s"}
        monkeypatch.setattr(polling, "MAX_READ_SECONDS", 3600)
        assert await found() == everything - {source}
        root.recovered.set()
        while await found() != everything:
            pass
        assert failures == {}

    asyncio.run(asyncio.wait_for(run(), 60))


def test_a_node_with_none_starts_no_thread_and_follows_no_job(node, monkeypatch):
    collectors = collectors_on(Root(str(node.path)))
    asyncio.run(tick(collectors))
    monkeypatch.setattr(threading.Thread, "start", lambda _: 1 / 0)
    assert asyncio.run(tick(collectors)) == {None}
    assert [each.follows_jobs for each in collectors] == [False, False]
    assert collectors[0].context.sources.failures == {}


def test_between_long_ticks_rapl_is_read_so_that_no_wrap_is_missed(node, monkeypatch):
    monkeypatch.setattr(energy, "MAX_PAUSE_SECONDS", 0)
    meters.rapl(node, joules=0, wraps_at=10**9)
    joules = iter(range(400, 4001, 400))

    class Wrapping(Root):
        def content(self, path, **options):
            if path.endswith("energy_uj") and (now := next(joules, None)):
                meters.rapl(node, joules=now, wraps_at=10**9)
            return super().content(path, **options)

    async def run():
        collector = collectors_on(Wrapping(str(node.path)))[0]
        await collector.measure(NODE)
        while joules.__length_hint__():
            await asyncio.sleep(0)
        assert "energy_joules" not in collector.node_fields(NODE, JobsSnapshot())
        await collector.measure(NODE)
        collector.close()
        return collector.node_fields(NODE, JobsSnapshot())["energy_joules"]

    assert asyncio.run(asyncio.wait_for(run(), 60)) == 3600


def test_a_snapshot_has_the_same_sources_and_no_address(node, cli, tmp_path):
    meters.everything(node, 1, mounts=2)
    assert cli("snapshot", tmp_path / "node.tar.gz", "--root", node).status == 0
    copy = unpack(tmp_path / "node.tar.gz", tmp_path / "copy")
    original, replayed = (
        pick(matching(parse_lines(run_once(root).stdout), "node_sample")[0], "io", "power_source")
        for root in (node, copy)
    )
    assert (replayed, len(replayed[0])) == (original, 5)
    assert "10.1.2.3" not in (copy / "proc/self/mountstats").read_text()
