"""The request that would have served all of the recent jobs of one name."""

import pytest

from agent.advice.recent import Similar, recent_advice
from tests.support.advice import job, serial, untold
from tests.support.nodes import GIB
from tests.support.records import HOUR


def need(gibibytes):
    return dict.fromkeys(("mem_peak_bytes", "mem_needed_peak_bytes"), round(gibibytes * GIB))


def advice(*jobs):
    """Each is a run, or a list of one job's. The first is the one that is reported on."""
    similar = [
        each if isinstance(each, Similar) else Similar(each if isinstance(each, list) else [each])
        for each in jobs
    ]
    return recent_advice(similar[0].runs, similar, None)


def options(*jobs):
    return " ".join(advice(*jobs).options)


def test_each_resource_is_that_of_the_job_which_needs_most_of_it():
    day = {"time_limit_seconds": 24 * HOUR}
    jobs = (
        job(1, **need(1), **day),
        job(2, **need(5), **day),
        job(3, **need(1), seconds=3 * HOUR, **day),
    )
    assert options(*jobs) == "--cpus-per-task=8 --mem=6G --time=6:00:00"
    found = advice(*jobs)
    assert (found.jobs, found.mem_bytes, found.seconds) == (["1", "2", "3"], 6 * GIB, 6 * HOUR)


def test_one_job_is_not_enough():
    assert advice(job(1)) is None
    assert advice(job(1), job(2, seconds=5)) is None


def test_jobs_that_asked_for_different_amounts_are_compared_by_what_they_needed():
    small = job(1, mem_allocated_bytes=2 * GIB, **need(1.5))
    assert "--mem=6G" in options(small, job(2, mem_allocated_bytes=64 * GIB, **need(5)))


def test_fewer_cpus_only_if_each_could_do_with_them():
    assert "--cpus-per-task=1 " in options(serial(1), serial(2))
    assert "--cpus-per-task=8 " in options(serial(1), job(2))


def test_a_job_that_would_get_more_cpus_than_it_had_gets_memory_for_them():
    narrow = job(
        1, cpus=2, cpus_per_task=2, cpu_seconds=2 * HOUR, mem_allocated_bytes=2 * GIB, **need(1.5)
    )
    assert "--mem=8G" in options(narrow, job(2, **need(1)))


def test_memory_that_goes_by_the_cpu_is_advised_so():
    by_cpu = {"mem_per_cpu_bytes": 2 * GIB}
    assert "--mem-per-cpu=770M" in options(job(1, **need(1), **by_cpu), job(2, **need(5), **by_cpu))


def test_with_different_terms_or_unknown_ones_there_are_amounts_and_no_options():
    found = advice(job(1, **need(1), mem_per_cpu_bytes=2 * GIB), job(2, **need(5)))
    assert found.options == ()
    assert "ask for 8 CPUs, 6G of memory and a time limit of 2h00m." in found.text
    found = advice(untold(1, **need(1)), untold(2, **need(5)))
    assert (found.options, found.text[:17], found.mem_bytes) == ((), "If they completed", 6 * GIB)


def test_a_job_that_ran_out_raises_the_request_and_is_not_called_served():
    killed = job(2, state="OUT_OF_MEMORY", oom_kills=1, seconds=20, **need(16))
    late = job(3, state="TIMEOUT", seconds=2 * HOUR)
    found = advice(job(1, **need(1)), killed, late)
    assert found.options == ("--cpus-per-task=8", "--mem=32G", "--time=4:00:00")
    assert "2 ran out of memory or time, and may need still more" in found.text


def test_a_false_start_is_left_out_unless_it_had_used_much():
    good = job(1, **need(4)), job(2, **need(5))
    typo = job(3, state="FAILED", exit_code=1, seconds=2, **need(0.01))
    assert "--mem=6G" in options(*good, typo)
    assert "leaves out 1 that stopped early" in advice(*good, typo).text
    assert "--mem=16G" in options(*good, job(3, state="CANCELLED", **need(7)))


@pytest.mark.parametrize("peak", [12 * GIB, None])
def test_a_short_job_that_completed_is_not_left_out_by_its_samples_alone(peak):
    short = job(3, seconds=20, mem_needed_peak_bytes=GIB, mem_peak_bytes=peak)
    assert "--mem=16G" in options(job(1, **need(4)), job(2, **need(5)), short)


def test_a_job_of_which_a_part_is_missing_keeps_all_that_it_had():
    assert "--mem=16G" in options(job(1, **need(1)), job(2, **need(1), complete=False))
    task = Similar([job(5, array_id="4_0", **need(1))], array_tasks=9)
    assert "--mem=16G" in options(job(1, **need(1)), task)


def test_a_job_with_other_nodes_or_tasks_is_another_kind_of_work():
    wide = [job(3, host=host, nodes=2, **need(14)) for host in ("n1", "n2")]
    tasks = job(4, request={"tasks": 8}, cpus_per_task=1, **need(14))
    assert advice(job(1, **need(1)), job(2, **need(5)), wide, tasks).jobs == ["1", "2"]


@pytest.mark.parametrize("threads", [1, 2])
def test_memory_that_goes_by_the_cpu_is_not_multiplied_by_another_jobs_cpus(threads):
    by_cpu = {"mem_per_cpu_bytes": 2 * GIB, "threads_per_core": threads}
    found = options(serial(1, **need(12), **by_cpu), job(2, **need(12), **by_cpu))
    assert found.startswith("--cpus-per-task=8 --mem-per-cpu=2G")


def test_one_cpu_with_much_memory_beside_many_with_little():
    one = {"cpus": 1, "cpus_per_task": 1, "cpu_seconds": HOUR, "mem_per_cpu_bytes": 16 * GIB}
    found = options(job(1, **one), job(2, mem_per_cpu_bytes=2 * GIB))
    assert found.startswith("--cpus-per-task=8 --mem-per-cpu=2G")


def test_there_is_none_that_leaves_out_the_job_of_the_report():
    earlier = [Similar([job(number, **need(1))]) for number in (1, 2)]
    assert recent_advice([job(3, event="job_sample", **need(15))], earlier, None) is None
