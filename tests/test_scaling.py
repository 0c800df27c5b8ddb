import csv
import doctest
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent import scaling
from agent.scaling import Bounds, cpu_scaling, mem_scaling

TIB_IN_KB = 1024**3


def percent_or_error(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords).percent
    except ValueError:
        return -1


def test_every_result_is_that_of_slurms_own_code():
    with (Path(__file__).parent / "data/scaling.csv").open(newline="") as stream:
        rows = [{key: int(value) for key, value in row.items()} for row in csv.DictReader(stream)]
    assert len(rows) == 3000
    for row in rows:
        step = {key: row[key] for key in ("cpus", "node_tasks", "cpus_per_task")}
        cpu = percent_or_error(cpu_scaling, row["total_cpus"], **step)
        memory = percent_or_error(mem_scaling, row["mem_total_kb"], row["step_mem_mb"])
        assert (cpu, memory) == (row["cpu_scaling"], row["mem_scaling"]), row


@pytest.mark.parametrize("tebibytes", [2, 3, 4, 6, 48])
def test_memory_is_right_beyond_two_tebibytes(tebibytes):
    assert mem_scaling(tebibytes * TIB_IN_KB, tebibytes * 512 * 1024) == (50, False)


def test_only_a_moved_figure_is_flagged():
    bounds = Bounds(min=10, max=80, max_steps_per_node=2)
    shares = [cpu_scaling(100, cpus=cpus, bounds=bounds) for cpus in (9, 10, 80, 81)]
    assert shares == [(10, True), (10, False), (80, False), (80, True)]
    assert mem_scaling(1024, 0, bounds=bounds) == (40, False)
    assert mem_scaling(1024, 0, bounds=Bounds(min=30)) == (30, True)
    assert mem_scaling(1, 30000) == (100, True)


@pytest.mark.parametrize("wrong", [{"min": 5, "max": 4}, {"min": -1}, {"max_steps_per_node": 0}])
def test_impossible_bounds_are_refused(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        Bounds(**wrong)


def test_negative_counts_are_refused():
    with pytest.raises(ValueError, match="negative"):
        cpu_scaling(8, node_tasks=-1, cpus_per_task=-1)
    with pytest.raises(ValueError, match="negative"):
        mem_scaling(8, -1)


@given(st.integers(1, 8192), st.integers(1, 10000))
def test_more_cpus_never_give_a_smaller_share(total, cpus):
    fewer, more = (cpu_scaling(total, cpus=count).percent for count in (cpus, cpus + 1))
    assert 1 <= fewer <= more <= 100


def test_the_docstrings_examples_hold():
    assert doctest.testmod(scaling) == (0, 2)
