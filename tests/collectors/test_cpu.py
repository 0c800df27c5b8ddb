"""The CPU that is used outside any job."""

import pytest

from agent.collectors import cpu


@pytest.fixture
def tick(node, track):
    """Lets ten seconds pass on a node of 16 CPUs that is half busy, and returns the figure."""
    node.job(1, cpu_seconds=5000).step("batch")
    agent = track(node, tick=False)
    collector = agent.collector(cpu.CpuCollector)

    def tick(*changes):
        for change in changes:
            change()
            agent.wait(1)
        agent.wait(10 - len(changes))
        agent.tick()
        node.write("proc/stat", f"cpu {agent.now:.0f} 0 0 {agent.now:.0f}")
        collector.read_node()
        collector.end_tick(agent.tracker.snapshot())
        return agent.node_fields(collector)["cpu_outside_jobs_percent"]

    agent.tick()
    assert tick() is None
    return tick


def test_what_a_job_had_used_before_the_agent_started_does_not_count(tick):
    assert tick() == 50


def test_a_job_that_came_and_went_between_two_ticks_counts(node, tick):
    job = node.job(7, cpu_seconds=40)
    steps = []
    assert tick(lambda: steps.append(job.step(0)), lambda: steps[0].finish(), job.remove) == 25
    assert tick() == 50


def test_it_is_unknown_for_the_tick_in_which_a_jobs_end_was_missed(node, tick):
    job = node.job(7, cpu_seconds=40)
    assert tick(lambda: job.step(0), job.remove) is None
    assert tick() == 50


def test_it_is_unknown_while_a_job_has_no_cpu_time(node, tick):
    node.job(7).step(0)
    assert (tick(), tick()) == (None, None)


def test_it_is_never_below_zero(node, tick):
    node.job(7, cpu_seconds=81).step(0)
    assert tick() == 0
