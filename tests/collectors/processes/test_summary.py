"""What the readings of a job's processes add up to."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.collectors.processes import programs
from agent.collectors.processes.summary import Summary
from agent.records import Program
from tests.support.nodes import MIB
from tests.support.procfs import Process
from tests.support.records import record


def figures(use, *names):
    return tuple(getattr(use, name) for name in names)


def test_threads_count_by_their_work_and_not_by_their_number(job, node):
    job.has(Process(node, 100, "java", threads=40).work(0.2, 30, 29, 1)).read()
    assert figures(job.use, "program", "threads", "usable_cpus", "seconds") == ("java", 2, 2, 30)
    assert figures(job.programs["java"], "threads", "processes", "cpu_seconds") == (40, 1, 60.2)


@pytest.mark.parametrize(
    ("cpus", "allowed", "usable"),
    [
        ("2", "2", 1),
        ("0-3", "0-3", 4),
        ("0-15", "0-15", 4),
        (["0", "1", "2", "3"], "0-3", 4),
        (["0-3", "0", "0", "0"], "0-3", 2),
        (["0-1", "0-1", "0-1", "0-3"], "0-3", 3),
    ],
)
def test_how_many_threads_could_run_at_once(job, node, cpus, allowed, usable):
    job.has(Process(node, 100, threads=4, cpus=cpus).work(7, 7, 7, 7, wait=21)).read()
    assert figures(job.use, "allowed_cpus", "usable_cpus", "cpu_wait_seconds") == (
        allowed,
        usable,
        84,
    )


def test_a_kernel_without_schedstat_gives_no_wait(job, node):
    process = Process(node, 100)
    (node.path / "proc/100/task/100/schedstat").unlink()
    job.has(process.work(30, has_schedstat=False)).read()
    assert (job.use.cpu_wait_seconds, job.programs["app"].cpu_wait_seconds) == (None, None)


def test_each_way_of_working_has_its_own_sum(job, node):
    job.has(process := Process(node, 100, threads=4))
    for threads in (1, 4, 4, 1, 4):
        process.work(*[30] * threads)
        job.read()
    uses = [figures(use, "threads", "seconds", "cpu_seconds") for use in job.summary.shown_uses]
    assert uses == [(4, 90, 360), (1, 60, 60)]


def test_a_late_way_of_working_is_not_crowded_out_by_many_earlier_ones(job, node):
    for number in range(20):
        threads = number + 2
        job.has(
            Process(node, 1000 + 50 * number, threads=threads, age=-job.now).work(*[9] * threads)
        )
        job.read(20)
    job.has(late := Process(node, 200, "late", age=-job.now))
    for _ in range(3):
        late.work(30)
        job.read()
    assert figures(job.use, "program", "seconds") == ("late", 90)


def test_ranks_are_a_steps_tasks_or_else_the_children_of_one_parent(job, node):
    job.has(Process(node, 99, "mpirun"), *(Process(node, n, parent=99) for n in range(100, 104)))
    Process(node, 101, parent=99).work(30)
    assert figures(job.read().use, "ranks", "working_ranks") == (4, 1)
    job.summary = Summary()
    job.has(Process(node, 200, "sleep"), task=1)
    assert figures(job.read().use, "ranks", "working_ranks") == (2, 1)


def test_a_reused_id_and_an_exec_are_told_apart(job, node):
    job.has(first := Process(node, 100, "bash").work(5)).read()
    first.work(20, name="gmx")
    job.read()
    Process(node, 100, "gmx", age=-70).work(10)
    job.read()
    assert {name: each.cpu_seconds for name, each in job.programs.items()} == {"gmx": 30, "bash": 5}
    assert [each.running for each in job.programs.values()] == [True, False]


def test_the_main_program_of_an_idle_job_is_not_its_shell(job, node):
    job.has(Process(node, 100, "slurm_script", mib=9).work(0.3), Process(node, 101, "cat", mib=3))
    assert next(iter(job.read().programs)) == "cat"


def test_mapped_files_count_once_and_a_spike_between_readings_counts(job, node):
    job.has(*(Process(node, pid, mib=10) for pid in (100, 101, 102))).read()
    assert job.programs["app"].mem_peak_bytes == 26 * MIB
    node.write("proc/100/task/100/status", "VmHWM:\t 512000 kB")
    node.write("proc/100/stat", (node.path / "proc/100/stat").read_text().replace(" S ", " R "))
    assert job.read().programs["app"].mem_peak_bytes == 500 * MIB


@pytest.mark.parametrize(
    ("state", "is_suspended", "seconds"),
    [("D", False, 60), ("I", False, 60), ("S", False, 0), ("D", True, 0)],
)
def test_a_wait_for_storage_shows_in_the_states(job, node, state, is_suspended, seconds):
    job.has(Process(node, 100, threads=2).work(state=state))
    for _ in range(3):
        job.read(is_suspended=is_suspended)
    assert job.programs["app"].storage_wait_seconds == seconds


def test_growth_is_kept_in_five_points_however_long_it_goes_on(job, node):
    job.has(process := Process(node, 100))
    for step in range(41):
        process.work(1, mib=102 + 10 * step)
        job.read()
    trend = job.programs["app"].mem_trend
    assert (trend.seconds, [size // MIB for size in trend.bytes]) == (
        1200,
        [100, 200, 300, 400, 500],
    )


def test_one_jump_across_a_long_gap_is_no_trend(job, node):
    job.has(process := Process(node, 100)).read(1).read(1)
    process.work(1, mib=900)
    assert job.read(600).programs["app"].mem_trend is None


def test_a_restart_counts_nothing_twice(job, node):
    job.has(process := Process(node, 100, threads=2).work(30, 30)).read()
    shown = {"programs": job.summary.shown_programs, "thread_use": job.summary.shown_uses}
    job.summary = Summary.of_record(record("job_sample", **msgspec.to_builtins(shown)), job.now)
    for _ in range(2):
        process.work(30, 30)
        job.read()
    assert job.programs["app"].cpu_seconds == 180
    assert figures(job.use, "seconds", "cpu_seconds") == (60, 120)


def test_nor_does_one_whose_first_reading_is_partial(job, node):
    job.has(*(Process(node, pid, age=30).work(30) for pid in range(100, 110))).read()
    shown = msgspec.to_builtins(job.summary.shown_programs)
    job.summary = Summary.of_record(record("job_sample", programs=shown), job.now)
    assert job.read(most=8).read().programs["app"].cpu_seconds == 300


def test_a_scripts_serial_programs_are_one_way_of_working(job, node):
    for number in range(20):
        job.has(Process(node, 100 + number, f"p{number}", age=-job.now).work(30)).read()
    assert figures(job.use, "threads", "cpu_seconds") == (1, 600)


def test_a_process_that_is_hidden_for_a_while_has_not_ended(job, node):
    job.has(process := Process(node, 100).work(30)).read()
    process.exit()
    assert job.read().reading.is_hidden
    process.work(60)
    assert job.read().programs["app"].cpu_seconds == 90
    assert job.use.cpu_seconds == 30


def test_too_many_threads_or_processes_are_read_in_part(job, node):
    many = Process(node, 100, threads=50).work(*[2] * 50)
    job.has(many, Process(node, 200, "b").work(2), Process(node, 300, "c").work(2)).read(most=10)
    assert (job.use.partial, job.use.threads) == (True, 11)
    assert {name: each.cpu_seconds for name, each in job.programs.items()} == {"app": 100, "b": 2}


def test_a_storm_of_names_keeps_the_summary_small(job, node):
    main = Process(node, 50, "main")
    for turn in range(4):
        storm = [Process(node, 100 + n, f"n{turn}-{n}", age=-job.now).work(1) for n in range(40)]
        job.has(main.work(30), *storm).read(most=200)
    assert len(job.summary.tallies) <= 2 * programs.MAX_KEPT
    assert (next(iter(job.programs)), len(job.programs) <= 8) == ("main", True)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"tty": 34816}, True),
        ({"name": "jupyter-lab"}, True),
        ({"name": "jupyter-nbconve"}, False),
        ({}, False),
    ],
)
def test_a_job_with_a_terminal_or_a_server_is_interactive(job, node, changes, expected):
    assert job.has(Process(node, 100, **changes)).read().summary.is_interactive == expected


@given(st.lists(st.integers(0, 10**9), max_size=8), st.integers(0, 10**13))
def test_the_parts_add_up_to_the_jobs_time(hundredths, microseconds):
    seen = [Program(name="p", cpu_seconds=each / 100) for each in hundredths]
    *_, remainder = parts = programs.with_remainder(seen, microseconds / 1e6)
    assert remainder.name is None
    assert sum(each.cpu_seconds for each in parts) == pytest.approx(microseconds / 1e6, abs=1e-5)
