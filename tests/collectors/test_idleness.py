import pytest

from agent.collectors.idleness import IdlenessCollector
from agent.config import Config
from agent.jobs.snapshot import JobsSnapshot, SampledJob
from tests.support.records import record


def idle_after(*work, collector=None, each=lambda tick: {}):
    """`work` has the CPU time of each tick of 30 s."""
    collector = collector or IdlenessCollector(None, Config())
    for tick in range(len(work) + 1):
        figures = {"seconds": 30 * tick, "cpu_seconds": sum(work[:tick])} | each(tick)
        sample = record("job_sample", **figures)
        fields = collector.job_fields(sample)
        collector.end_tick(JobsSnapshot(jobs=(SampledJob(sample, None),)))
    return fields.get("idle_seconds")


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        ([], None),
        ([30, 30], 0),
        ([30, 0.1, 0, 0.5], 90),
        ([0, 0, 0, 30], 0),
        ([0, 0, 30, 0], 30),
        ([0] * 100 + [20], 3000),  # it frees its memory as it is killed
        ([0] * 100 + [20, 20], 0),
        ([0] * 120 + [30, 0] * 10, 30),
    ],
    ids=lambda each: str(each)[-20:],
)
def test_the_time_since_it_last_worked(work, expected):
    assert idle_after(*work) == expected


def test_work_on_a_gpu_counts_and_an_unread_gpu_leaves_it_unknown():
    assert idle_after(0, 0, each=lambda tick: {"gpus": 1, "gpu_seconds": 20 * tick}) == 0
    assert idle_after(0, 0, each=lambda tick: {"gpus": 1, "gpu_seconds": 5}) == 60
    assert idle_after(0, 0, each=lambda tick: {"gpus": 1}) is None


def test_a_suspension_is_not_idleness():
    assert idle_after(0, 0, 0, each=lambda tick: {"suspended_seconds": 20 * tick}) == 30


def test_it_goes_on_after_a_restart():
    collector = IdlenessCollector(None, Config())
    collector.restore(record("job_sample", seconds=900, cpu_seconds=9, idle_seconds=600))
    later = record("job_sample", seconds=1000, cpu_seconds=9)
    assert collector.job_fields(later) == {"idle_seconds": 700}
