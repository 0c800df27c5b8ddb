"""The schedule of readings, on a simulated clock."""

from collections import defaultdict
from itertools import pairwise

import pytest

from agent.collectors.processes.budget import Budget
from agent.collectors.processes.schedule import Timing, plan

PLANNING_SECONDS = 0.0001


class Job:
    def __init__(self, cost):
        self.cost, self.read_at = cost, 0.0

    def wanted_pause(self, interval, *, is_tight):
        return interval

    def due_at(self, pause):
        return self.read_at + pause


def simulate(jobs, seconds=7200):
    """When each job was read, and the percent of a CPU that all of it took."""
    budget, now, spent, times = Budget(0.5, now=0), 0.0, 0.0, defaultdict(list)
    while now < seconds:
        due, next_at = plan(jobs, budget, Timing(30, 30, now // 30 * 30), now)
        cost = PLANNING_SECONDS + sum(job.cost for job in due)
        budget.spend(cost, now)
        for job in due:
            job.read_at = now
            times[job].append(now)
        now, spent = now + cost if due else next_at + 1e-6, spent + cost
    return times, 100 * spent / now


def longest_pause(times):
    return max(later - earlier for earlier, later in pairwise(times))


def test_small_jobs_are_read_a_second_before_each_tick():
    times, _ = simulate([Job(0.001) for _ in range(20)], seconds=100)
    assert {tuple(map(round, own)) for own in times.values()} == {(29, 59, 89)}


@pytest.mark.parametrize("costs", [[0.25], [0.25] * 25, [0.25, 0.01, 0.01, 0.04] * 5])
def test_large_jobs_cost_only_their_own_detail(costs):
    small, large = [Job(0.001) for _ in range(10)], list(map(Job, costs))
    times, percent = simulate(large + small)
    assert max(longest_pause(times[job]) for job in small) < 31
    assert min(len(times[job]) for job in large) >= 2
    assert 0.3 < percent < 0.41


def test_more_small_jobs_than_the_budget_pays_for_share_it():
    times, percent = simulate([Job(0.001) for _ in range(300)])
    assert (len(times), max(map(longest_pause, times.values())) < 125) == (300, True)
    assert percent < 0.41


def test_a_long_rest_saves_only_so_much():
    assert Budget(0.5, now=0).left(10**6) == pytest.approx(2.4)
