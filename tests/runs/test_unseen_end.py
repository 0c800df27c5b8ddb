"""The closing record of a job or a step whose end was not seen."""

import pytest

from agent.runs.unseen_end import close_job
from tests.support.records import HOUR, record


@pytest.mark.parametrize(("millicpus", "percent"), [(250, 100), (None, 25)])
def test_efficiency_is_against_a_fraction_of_a_cpu_where_that_is_known(millicpus, percent):
    last = record("job_sample", cpus=1, millicpus=millicpus, cpu_seconds=HOUR / 4)
    assert close_job(last).cpu_efficiency_percent == percent
