"""The closing record of a job or a step whose end was not seen."""

import pytest

from agent.runs.unseen_end import close_job
from tests.support.records import HOUR, record


@pytest.mark.parametrize(("millicpus", "percent"), [(250, 100), (None, 25)])
def test_efficiency_is_against_a_fraction_of_a_cpu_where_that_is_known(millicpus, percent):
    last = record("job_sample", cpus=1, millicpus=millicpus, cpu_seconds=HOUR / 4)
    assert close_job(last).cpu_efficiency_percent == percent


@pytest.mark.parametrize(("seen", "idle"), [(3000, 1), (600, None)])
def test_a_gpu_is_idle_only_if_it_was_seen_for_most_of_the_life(seen, idle):
    end = close_job(record("job_sample", gpu_use=[{"totals": {"seen_seconds": seen}}]))
    assert (end.gpus_idle, end.gpu_busy_percent, end.gpu_seen_seconds) == (idle, 0, seen)
