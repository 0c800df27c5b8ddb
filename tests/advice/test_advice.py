import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.advice.report import report_of
from agent.formats.units import parse_size
from tests.support.nodes import GIB, MIB
from tests.support.records import HOUR, START, record, run

LEAN = {"mem_peak_bytes": GIB, "mem_needed_peak_bytes": GIB, "busy": [1] * 10}


def advice_on(*runs, **options):
    """That of the last run, by kind."""
    *_, attempts = report_of(runs, **options).jobs.values()
    return {each.kind: each for each in attempts[-1][-1].advice}


def test_a_job_that_used_what_it_had_gets_none():
    assert advice_on(run(busy=[8] * 10)) == {}


def test_fewer_cpus_and_less_memory_come_with_their_evidence():
    assert [each.text for each in advice_on(run(**LEAN)).values()] == [
        "Ask for fewer CPUs, such as 2: it kept 1 of its 8 busy on average, and 1 at its busiest.",
        "Ask for --mem=1300M: its peak was 1G of the 16G that it had.",
    ]


def test_another_scheduler_is_not_given_slurms_flag():
    assert "Ask for 1300M of memory" in advice_on(run(scheduler="pbs", **LEAN))["less_memory"].text


@pytest.mark.parametrize(
    "doubt",
    [
        {"seconds": 59},
        {"suspended_seconds": HOUR - 30},
        {"event": "job_sample"},
        {"state": "CANCELLED"},
        {"state": "TIMEOUT"},
        {"exit_code": 1},
        {"exit_signal": 9},
        {"oom_kills": 1},
        {"wall_seconds": None, "complete": False},
        {"cpus": None, "mem_allocated_bytes": None},
        {"mem_wait_percent": 30.0},
    ],
    ids=str,
)
def test_nothing_less_is_advised_on_too_little_evidence(doubt):
    assert not advice_on(run(**LEAN | doubt)).keys() & {"fewer_cpus", "less_memory"}


def test_a_job_that_asks_about_itself_is_advised_while_it_runs():
    found = advice_on(run(event="job_sample", **LEAN), is_at_its_end=True, is_whole=None)
    proviso = "If it has done its work and this was its only node, ask for"
    assert [each.text.startswith(proviso) for each in found.values()] == [True, True]


def test_fewer_cpus_must_not_take_memory_that_is_given_by_the_cpu():
    assert advice_on(run(busy=[1] * 10))["fewer_cpus"].text.endswith("memory, with --mem=16G.")


def test_swap_and_huge_pages_count_though_they_were_freed_by_the_end():
    beside = {"mem_swap_peak_bytes": GIB, "mem_huge_peak_bytes": 3 * GIB, "mem_huge_bytes": 0}
    assert advice_on(run(**LEAN, **beside))["less_memory"].mem_bytes == 6 * GIB


def test_a_high_peak_that_did_not_fill_the_limit_may_have_been_a_spike():
    cached = {"mem_peak_bytes": 10 * GIB, "mem_cache_bytes": 9 * GIB}
    assert "less_memory" not in advice_on(run(**LEAN | cached))


def test_a_missed_end_may_hide_the_real_peak():
    assert "less_memory" not in advice_on(run(complete=False, **LEAN))


def test_one_parallel_phase_keeps_its_cpus():
    assert "fewer_cpus" not in advice_on(run(busy=[0.1] * 19 + [8]))


def test_without_a_timeline_the_work_may_have_been_bunched():
    assert advice_on(run(cpu_seconds=HOUR))["fewer_cpus"].cpus == 4
    assert "fewer_cpus" not in advice_on(run(cpu_seconds=2 * HOUR))


def test_a_spike_between_samples_is_covered_by_the_kernels_peak():
    spiky = run(mem_needed_peak_bytes=100 * MIB, mem_peak_bytes=5 * GIB, mem_cache_bytes=0)
    assert advice_on(spiky)["less_memory"].mem_bytes >= 6 * GIB


@pytest.mark.parametrize(
    "figures",
    [{"mem_peak_sampled": True}, {"mem_peak_bytes": 16 * GIB, "mem_cache_bytes": 15 * GIB}],
    ids=["no peak from the kernel", "a file copy"],
)
def test_a_need_that_was_only_sampled_is_doubled_and_takes_a_longer_run(figures):
    less = advice_on(run(**LEAN | figures))["less_memory"]
    assert (less.mem_bytes, "only sampled" in less.text) == (2 * GIB, True)
    assert "less_memory" not in advice_on(run(seconds=200, **LEAN | figures))


def test_the_hungriest_node_or_task_decides_and_a_missing_one_forbids():
    hungry = run(host="n0", **LEAN | {"mem_peak_bytes": 5 * GIB, "busy": [3] * 10})
    found = advice_on(hungry, run(**LEAN))
    assert (found["fewer_cpus"].cpus, found["less_memory"].mem_bytes) == (4, 6 * GIB)
    assert advice_on(run(5, array_id="4_1"), run(6, array_id="4_2", **LEAN)) == {}
    assert advice_on(run(**LEAN), is_whole=False) == {}


def test_a_requeue_is_no_failure_but_what_the_job_needed_before_it_counts():
    before = {"start": START - 2 * HOUR, "state": "REQUEUED"}
    assert len(advice_on(run(**before, **LEAN), run(**LEAN))) == 2
    assert advice_on(run(**before), run(**LEAN)) == {}


@pytest.mark.parametrize("other", [{"uid": "7"}, {"scheduler": "cgroup"}])
def test_another_job_that_once_had_the_id_does_not_count(other):
    assert len(advice_on(run(start=START - 9 * HOUR, state="FAILED", **other), run(**LEAN))) == 2


def test_a_short_spell_on_another_node_does_not_make_the_job_short():
    spell = run(host="n0", seconds=30, **LEAN)
    assert advice_on(spell, run(**LEAN))["less_memory"].text.startswith(
        "Ask for --mem=1300M on each"
    )


@pytest.mark.parametrize(
    ("figures", "kind", "words"),
    [
        (
            {"oom_kills": 2, "mem_peak_bytes": 16 * GIB},
            "more_memory",
            "--mem=32G: it ran out of its 16G (2 OOM kills)",
        ),
        (
            {"state": "OUT_OF_MEMORY", "oom_kills": None, "complete": False},
            "more_memory",
            "--mem=32G",
        ),
        ({"oom_kills": 1}, "more_memory", "12G of its 16G (1 OOM kill): a step's own limit, or"),
        (
            {"oom_kills": 1, "mem_peak_bytes": 16 * GIB, "mem_scaling": 94},
            "more_memory",
            "--mem=32G on a larger node",
        ),
        ({"oom_kills": 1, "mem_allocated_bytes": None}, "more_memory", "no known limit"),
        (
            {"oom_kills": 5, "steps": [record("step_ended", oom_kills=1, mem_allocated_bytes=GIB)]},
            "more_memory",
            "Give step 0 more memory, such as --mem=2G: it ran out of its own 1G (1 OOM kill)",
        ),
        (
            {"steps": [record("step_ended", oom_kills=1, mem_allocated_bytes=5 * GIB)]},
            "more_memory",
            "--mem=10G, and the job 5G more too",
        ),
        ({"state": "TIMEOUT"}, "more_time", "time limit after 1h00m"),
        ({"cpu_wait_percent": 90.0}, "cpu_wait", "more processes or threads than its 8 CPUs"),
        ({"cpu_wait_percent": 90.0, "cpu_seconds": HOUR}, "cpu_wait", "bound to too few"),
        ({"io_wait_percent": 60.0, "cpu_seconds": 60}, "io_wait", "on I/O 60% of the time"),
        ({"mem_wait_percent": 15.0, "mem_swap_peak_bytes": GIB}, "mem_wait", "1G in swap"),
    ],
)
def test_what_went_wrong_is_named(figures, kind, words):
    found = advice_on(run(**figures))
    assert list(found) == [kind]
    assert words in found[kind].text


@given(
    needed=st.integers(1, 64 * GIB),
    spike=st.integers(0, 8 * GIB),
    cache=st.integers(0, 64 * GIB),
    aside=st.integers(0, GIB),
    is_sampled=st.booleans(),
    busy=st.lists(st.floats(0, 64), min_size=5, max_size=30),
)
def test_what_is_advised_would_have_been_enough(needed, spike, cache, aside, is_sampled, busy):
    memory = {"mem_allocated_bytes": 136 * GIB, "mem_needed_peak_bytes": needed}
    memory |= {"mem_peak_bytes": needed + spike + cache, "mem_peak_sampled": is_sampled}
    found = advice_on(
        run(cpus=64, busy=busy, mem_cache_bytes=cache, mem_swap_peak_bytes=aside, **memory)
    )
    if less := found.get("less_memory"):
        asked = parse_size(re.search(r"--mem=(\w+)", less.text)[1]) * MIB
        assert 1.19 * (needed + spike + aside) <= asked == less.mem_bytes < 136 * GIB
    if fewer := found.get("fewer_cpus"):
        assert max(busy) <= fewer.cpus < 64
