import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.advice import SERIAL, SMALL, findings, job, options, serial, step
from tests.support.nodes import GIB
from tests.support.records import HOUR, START

MISSED = {"complete": False, "cpu_efficiency_percent": 12.5}


def fewer(**changes):
    return options(serial(**changes)).get("fewer_cpus")


def threads(count, tasks=1, name="batch", **changes):
    seconds = count * tasks * HOUR
    work = {"busy_threads": count, "cpu_seconds": seconds, "busy_threads_cpu_seconds": seconds}
    return step(name, tasks=tasks, **work | changes)


def test_the_finding_tells_cores_from_threads():
    assert findings(serial(threads_per_core=2))["fewer_cpus"].text == (
        "Ask for --cpus-per-task=2: of its 8 CPUs (4 cores), it kept 1 busy on average, "
        "and 1 at its busiest."
    )


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"threads_per_core": 2, "cpus_per_task": 4}, "--cpus-per-task=1"),  # nomultithread
        (
            {"threads_per_core": 2, "cpus_per_task": 4, "busy": [4] * 10, "steps": [threads(4)]},
            None,
        ),
        ({"threads_per_core": 2, "busy": [2] * 10, "steps": [threads(2)]}, "--cpus-per-task=4"),
        ({"steps": []}, "--cpus-per-task=4"),  # its work may have come in bursts
        ({"steps": [step(**SERIAL | {"busy_threads": 8})]}, "--cpus-per-task=4"),
        ({"busy": [1.9] * 10, "steps": [step(cpu_seconds=1.9 * HOUR)]}, "--cpus-per-task=5"),
        ({"busy": [3] * 10, "steps": []}, None),
        ({"busy": [0.1] * 19 + [8]}, None),
        (MISSED | {"read_time": START + HOUR - 30}, "--cpus-per-task=1"),
        (MISSED | {"read_time": START + HOUR - 600}, "--cpus-per-task=5"),
        ({"cpu_wait_percent": None}, None),
        ({"cpu_wait_percent": 30.0}, None),
        ({"io_wait_percent": 15.0, "suspended_seconds": HOUR / 2}, None),
        ({"request": {"cpus_per_gpu": 8}}, None),
        ({"steps": [], "time_limit_seconds": 4320}, "--cpus-per-task=5"),
    ],
    ids=str,
)
def test_how_many_are_enough(changes, expected):
    assert fewer(**changes) == expected


def test_each_task_keeps_its_threads():
    ranks = {"cpus_per_task": 4, "request": {"tasks": 2}, "busy": [4] * 10}
    assert fewer(steps=[step(), threads(2, tasks=2, name=0)], **ranks) == "--cpus-per-task=2"


def test_steps_that_ran_together_each_keep_theirs():
    steps = [step(), threads(2, name=0), threads(2, name=1)]
    assert fewer(steps=steps, busy=[4] * 10) == "--cpus-per-task=4"


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([step(**SERIAL)], "--ntasks=1"),
        ([step(), step(0, tasks=8, **SERIAL)], None),
        ([step(program_copies=8, **SERIAL)], None),  # such as mpirun -np 8
        ([step(program_copies=None, **SERIAL)], None),
        ([step(**SERIAL | {"cpu_seconds": HOUR + 48})], None),  # an mpirun between two censuses
    ],
)
def test_fewer_tasks_are_advised_only_to_a_script_that_started_none(steps, expected):
    assert fewer(steps=steps, cpus_per_task=1, request={"tasks": 8}) == expected


def test_nor_to_one_whose_gpus_may_go_by_the_task():
    assert fewer(cpus_per_task=1, request={"tasks": 8}, gpus=8) is None


@pytest.mark.parametrize(
    ("tasks", "per_task", "script", "expected"),
    [
        (4, 4, threads(4), None),  # its threads may follow either option
        (2, 8, threads(8), "--ntasks=1"),
        (2, 8, threads(1), "--cpus-per-task=1"),
        (4, 4, threads(4, program_copies=4), "--cpus-per-task=1"),
    ],
)
def test_a_script_of_several_tasks_keeps_the_cpus_that_its_threads_may_follow(
    tasks, per_task, script, expected
):
    script, busy = replace(script, cpus=16), [script.busy_threads] * 10
    assert (
        fewer(cpus=16, cpus_per_task=per_task, request={"tasks": tasks}, steps=[script], busy=busy)
        == expected
    )


@pytest.mark.parametrize("own", [["--cpus-per-task"], ["--mem-per-cpu"], None])
def test_no_option_mends_an_srun_that_names_its_own_cpus(own):
    finding = findings(serial(steps=[step(), step(0, srun_options=own, **SERIAL)]))["fewer_cpus"]
    assert (finding.options, "An srun that names" in finding.text) == ((), True)


@pytest.mark.parametrize(
    ("memory", "expected"),
    [
        ({"mem_peak_bytes": 5 * GIB}, {"fewer_cpus": "--cpus-per-task=1 --mem-per-cpu=6G"}),
        ({"mem_peak_sampled": True}, {"fewer_cpus": "--cpus-per-task=1 --mem-per-cpu=16G"}),
        ({"mem_peak_bytes": 1.5 * GIB}, {"fewer_cpus": "--cpus-per-task=1"}),
        ({}, {"fewer_cpus": "--cpus-per-task=1", "less_memory": "--mem-per-cpu=1300M"}),
    ],
)
def test_fewer_cpus_do_not_take_away_memory_that_it_needs(memory, expected):
    whole = {key: value if isinstance(value, bool) else int(value) for key, value in memory.items()}
    assert options(serial(mem_per_cpu_bytes=2 * GIB, **whole)) == expected


def test_with_the_form_of_the_request_unknown_there_is_a_count_and_no_option():
    finding = findings(serial(cpus_per_task=None, request=None, threads_per_core=2))["fewer_cpus"]
    assert (finding.text.partition(":")[0], finding.options) == ("Ask for 1 core", ())


@given(st.lists(st.tuples(st.integers(0, 32), st.integers(1, 600)), min_size=1, max_size=20))
def test_a_job_of_any_phases_is_slowed_by_at_most_the_threshold(phases):
    """Each phase keeps some threads busy for some seconds, unseen by any tick or census."""
    seconds, work = sum(length for _, length in phases), sum(n * length for n, length in phases)
    ran = job(
        cpus=32,
        cpus_per_task=32,
        seconds=seconds,
        cpu_seconds=work,
        time_limit_seconds=None,
        **SMALL,
    )
    if finding := findings(ran).get("fewer_cpus"):
        cpus = finding.evidence["advised_cpus"]
        assert sum(length * max(1, n / cpus) for n, length in phases) <= 1.1501 * seconds
