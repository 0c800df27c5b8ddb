"""A source needs only its own class and a line in the list, and its failure costs only itself."""

import asyncio

import pytest

from agent.collectors.gpus.collector import GpuCollector
from agent.collectors.interface import Collector
from agent.config import Config
from agent.errors import SourceError
from agent.monitor import monitor
from agent.records import Finding
from tests.support.records import record


class Probe(Collector):
    """Gives its figures in fields that no other collector fills on a node with no GPU."""

    name, follows_jobs = "probe", True
    peaks = None

    def follow(self, jobs):
        self.peaks = {job.key: job.allocation.cpus for job in jobs} | (self.peaks or {})

    def restore(self, last):
        self.peaks[last.job_key] = last.gpu_mem_peak_bytes

    def job_fields(self, record):
        return {"gpu_mem_peak_bytes": self.peaks[record.job_key]}

    def node_fields(self, node, jobs):
        return {"gpus_free": len(node.online)}

    def findings(self, node, jobs):
        yield Finding("probe", "ok", f"{len(jobs.jobs)} jobs")


@pytest.fixture
def ticks(node, monkeypatch):
    """Runs a tick after each change, and returns the last snapshot and all the lines."""
    monkeypatch.setattr(monitor, "COLLECTORS", (*monitor.COLLECTORS, Probe))
    node.job(7, cpus="0-3").step(0)

    async def run(changes, running, watch):
        lines, config = [], Config(root=str(node.path))
        agent = monitor.Monitor(config, lambda *more: lines.extend(more), watch=watch)
        agent.remember(running)
        for change in changes:
            change()
            await agent.tick()
        agent.close()
        return agent.snapshot_with_setup(), lines

    def ticks(*changes, running=(), watch=False):
        return asyncio.run(run(changes or [lambda: None], running, watch))

    return ticks


def test_its_fields_and_findings_join_the_others_and_outlast_a_restart(ticks):
    snapshot, _ = ticks()
    (job,), (step,) = snapshot.workload.job_samples, snapshot.workload.step_samples
    assert (job.gpu_mem_peak_bytes, step.gpu_mem_peak_bytes, snapshot.node.gpus_free) == (4, 4, 16)
    assert Finding("probe", "ok", "1 jobs") in snapshot.setup.findings
    last = record("job_sample", job_key=job.job_key, gpu_mem_peak_bytes=99)
    assert ticks(running=[last])[0].workload.job_samples[0].gpu_mem_peak_bytes == 99


@pytest.mark.parametrize("method", ["read_node", "read_jobs", "end_tick", "job_fields", "facts"])
@pytest.mark.parametrize("error", [SourceError("no meter"), KeyError()], ids=["source", "bug"])
def test_its_failure_is_said_once_and_costs_no_other_figure(ticks, monkeypatch, method, error):
    def fail(*_):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(Probe, method, fail)
        _, lines = ticks(*[lambda: None] * 2, patch.undo, lambda: None)
    events = [line.event for line in lines if getattr(line, "source", "probe") == "probe"]
    assert [each for each in events if "source" in each] == ["source_failed", "source_recovered"]
    assert events.count("internal_error") == isinstance(error, KeyError)
    assert [line.cpu_scaling for line in lines if line.event == "step_sample"] == [25] * 4


def test_a_daemons_tick_gives_up_on_one_that_hangs(ticks, monkeypatch):
    monkeypatch.setattr(monitor, "MAX_COLLECTOR_SECONDS", 2)  # the others have that long too
    monkeypatch.setattr(Probe, "read_jobs", lambda _: asyncio.Event().wait())
    snapshot, _ = ticks(watch=True)
    assert (snapshot.failures, snapshot.node.steps) == (
        {"probe": "it gave no figures in 2 s"},
        1,
    )


def test_a_command_does_not_call_a_node_healthy_that_it_failed_to_check(node, cli, monkeypatch):
    monkeypatch.setattr(GpuCollector, "read_jobs", None)
    health = cli("health", "--root", node)
    assert (health.status, "internal error in gpu_collector" in health.out) == (1, True)
