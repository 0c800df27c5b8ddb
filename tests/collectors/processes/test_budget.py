import math

import pytest

from agent.collectors.processes.budget import Budget


def test_whatever_is_asked_it_never_gives_more_than_its_share():
    budget, now, spent = Budget(0.5, now=0), 0.0, 0.0
    while now < 3600:
        budget.spend(0.12, now)
        now, spent = budget.ready_at(now), spent + 0.12
    assert 0.004 < spent / now <= 0.005


def test_a_long_rest_saves_only_so_much():
    assert Budget(0.5, now=0).left(10**6) == pytest.approx(2.7)


def test_a_large_job_gets_what_the_small_ones_leave():
    budget = Budget(0.5, now=0)
    budget.spend(budget.left(0), 0)
    assert budget.largest_share([0.0001] * 10, 0) == math.inf
    assert budget.largest_share([0.0001] * 10 + [0.5], 0) == pytest.approx(0.0026)
    assert budget.largest_share([0.0001] * 10 + [0.5, 0.01], 0) == pytest.approx(0.0013)
