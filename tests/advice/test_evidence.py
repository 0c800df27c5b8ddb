"""Advice to ask for less needs all of a job, and a good end."""

import pytest

from tests.support.advice import (
    SERIAL,
    SMALL,
    findings,
    job,
    last_part,
    options,
    serial,
    step,
    untold,
)
from tests.support.nodes import GIB
from tests.support.records import HOUR, START

LESS = {"fewer_cpus": "--cpus-per-task=1", "less_memory": "--mem=1300M"}


def test_a_job_that_used_what_it_had_gets_nothing_and_a_wasteful_one_its_options():
    assert findings(job(busy=[8] * 10)) == {}
    assert options(serial()) == LESS
    assert last_part(serial()).withheld is None


@pytest.mark.parametrize(
    ("doubt", "reason"),
    [
        ({"seconds": 59}, "too short"),
        ({"suspended_seconds": HOUR - 30}, "too short"),
        ({"event": "job_sample"}, "only once it has ended"),
        ({"state": "CANCELLED"}, "did not finish"),
        ({"state": "TIMEOUT"}, "did not finish"),
        ({"state": None, "exit_code": 0}, "Slurm has not told"),
        ({"exit_code": 1}, "did not finish"),
        ({"exit_signal": 9}, "did not finish"),
        ({"oom_kills": 1}, "did not finish"),
        ({"wall_seconds": None, "complete": False}, "all of its life"),
        ({"time_limit_seconds": HOUR + 60}, "up to its time limit"),
        ({"nodes": 20}, "only 1 of its 20 nodes"),
        ({"array_id": "4_1"}, "1 task of array 4"),
        ({"het_id": "7+0"}, "heterogeneous"),
        ({"request": {"restarts": 1}}, "earlier runs are missing"),
        ({"request": {"exclusive": True}}, "nodes to itself"),
        ({"steps": [step(1, **SERIAL)]}, "all of its steps"),
        ({"cpu_wait_percent": None, "mem_peak_sampled": True}, "no pressure files"),
        ({"busy": [8], "mem_peak_sampled": True}, "how little memory would do"),
        ({"busy": [8], "steps": [step(), step(0, srun_options=None)]}, "one of its sruns"),
    ],
    ids=str,
)
def test_nothing_less_is_advised_on_too_little_evidence(doubt, reason):
    assert not findings(serial(**doubt)).keys() & LESS.keys()
    assert reason in last_part(serial(**doubt)).withheld


@pytest.mark.parametrize(
    "doubt",
    [{"cpus": None, "mem_allocated_bytes": None}, {"mem_wait_percent": 30.0}, {"complete": False}],
    ids=str,
)
def test_a_figure_that_is_missing_is_no_evidence(doubt):
    assert not findings(serial(**doubt)).keys() & LESS.keys()


def test_a_source_that_could_not_be_read_may_have_had_a_part_of_the_job():
    assert findings(serial(), has_all_sources=False) == {}


def test_only_what_the_scheduler_gave_no_way_to_know_becomes_a_condition():
    (finding,) = findings(untold(scheduler="pbs", **SMALL), has_all_sources=None).values()
    assert finding.text.startswith("If it completed and this was its only node, ask for 1300M of")
    assert finding.options == ()
    (finding,) = findings(untold(scheduler="pbs", exit_code=0, nodes=1, **SMALL)).values()
    assert finding.text.startswith("Ask for 1300M of memory")


def test_a_slurm_job_that_asks_about_itself_cannot_know_that_it_will_succeed():
    assert findings(serial(event="job_sample"), is_inside=True) == {}
    of_pbs = untold(scheduler="pbs", event="job_sample", **SMALL)
    assert findings(of_pbs, is_inside=True)["less_memory"].text.startswith(
        "If it has done its work"
    )


def tasks(ids, **changes):
    """By each task's job id."""
    return [
        serial(id_, array_id=f"4_{index}", start=START + index, **changes)
        for id_, index in ids.items()
    ]


@pytest.mark.parametrize(
    ("ids", "is_whole"),
    [
        ({5: 1, 6: 2, 4: 3}, True),
        ({9: 0, 12: 1, 4: 2}, True),
        ({4: 4}, False),
        ({5: 1, 6: 2}, False),
        ({5: 1, 4: 3}, False),
        ({6: 1, 4: 2}, False),  # task 0 may have been job 5
    ],
)
def test_an_array_is_whole_if_the_order_of_its_ids_shows_that(ids, is_whole):
    assert options(*tasks(ids)) == (LESS if is_whole else {})


def test_or_if_slurm_has_told_its_size():
    ids = {20: 3, 4: 7}
    assert options(*tasks(ids), array_tasks=2) == LESS
    assert options(*tasks(ids, request={"array_tasks": 2})) == LESS
    assert "2 of the 3 tasks" in last_part(*tasks(ids), array_tasks=3).withheld


def test_the_hungriest_task_decides_and_a_failed_one_forbids():
    hungry = serial(5, array_id="4_1", mem_peak_bytes=5 * GIB)
    assert options(hungry, *tasks({4: 2}))["less_memory"] == "--mem=6G"
    assert options(serial(5, array_id="4_1", state="FAILED"), *tasks({4: 2})) == {}


def test_what_the_job_needed_before_a_requeue_counts():
    before, again = (
        {"start": START - 2 * HOUR, "state": "REQUEUED"},
        serial(request={"restarts": 1}),
    )
    assert options(serial(**before), again) == LESS
    assert options(job(**before), again) == {}


@pytest.mark.parametrize(
    "other",
    [
        {"uid": "7", "state": "REQUEUED"},
        {"scheduler": "cgroup", "state": None},
        {"name": "older", "state": None},
        {"state": "FAILED"},
        {"state": None, "start": START - 300 * 24 * HOUR},
    ],
    ids=str,
)
def test_another_job_that_once_had_the_id_does_not_count(other):
    assert options(job(**{"start": START - 9 * HOUR} | other), serial(name="new")) == LESS


def test_nor_does_an_older_array():
    old = job(9, array_id="4_5", state="FAILED", start=START - 300 * 24 * HOUR)
    assert options(old, *tasks({5: 1, 4: 2})) == LESS


def test_another_owners_task_among_an_arrays_hides_none_of_them():
    hungry = serial(5, array_id="4_1", mem_peak_bytes=5 * GIB)
    stranger = job(9, array_id="4_5", uid="7", state="FAILED", start=START + 1)
    assert options(hungry, stranger, *tasks({4: 2}))["less_memory"] == "--mem=6G"


def test_a_job_of_htcondor_does_not_speak_for_the_rest_of_its_cluster():
    first, second = (untold(id_, scheduler="htcondor", **SMALL) for id_ in ("5.0", "5.1"))
    assert findings(first).keys() == {"less_memory"}
    assert "its cluster had no other job, ask for" in findings(first)["less_memory"].text
    assert findings(second) == findings(first, second) == {}
    assert "may have more jobs" in last_part(second).withheld


def test_a_task_that_renamed_itself_is_still_of_its_array():
    renamed = serial(5, array_id="4_1", name="sample 1", mem_peak_bytes=5 * GIB)
    assert options(renamed, *tasks({4: 2}, name="all"))["less_memory"] == "--mem=6G"
