"""Needed memory and the census of a step's processes, on a generated root."""

import os
from subprocess import PIPE, Popen

import pytest

from agent.node.processes import has_no_file_open
from agent.node.root import Root
from tests.support.nodes import MIB, write
from tests.support.running import pick

PAGES = MIB // os.sysconf("SC_PAGESIZE")  # in a MiB
NEEDS = ("mem_needed_peak_bytes", "mem_needed_bound_bytes", "mem_uncharged_bytes")


class Scene:
    """One job with one step, whose cgroups always have the same counters."""

    def __init__(self, node, agent):
        self.node, self.agent, self.pid = node, agent, node.process(1001)
        self.job = node.job(7, cpus="0-7", mem_mb=4096).set(cpu_seconds=0, used=1)
        self.step = self.job.step("batch", pid=self.pid, cpu_seconds=0)
        self.memory()
        agent.wait()

    def memory(self, anon=100, faults=0, refaults=0, **mebibytes):
        counts = {
            key: size * MIB
            for key, size in ({"anon": anon, "file": 0, "shmem": 0} | mebibytes).items()
        }
        counts |= {"pgfault": faults * PAGES, "workingset_refault_file": refaults * PAGES}
        self._write("memory.stat", "\n".join(f"{key} {count}" for key, count in counts.items()))

    def process(self, mapped=0, threads=()):
        """`threads` has the CPU seconds of each."""
        status = f"Name:\tapp\nUid:\t1001\nRssFile:\t{mapped * 1024} kB\nThreads:\t{len(threads)}"
        self.node.write(f"proc/{self.pid}/status", status)
        for id_, seconds in enumerate(threads, self.pid):
            ticks = round(seconds * os.sysconf("SC_CLK_TCK"))
            self.node.write(
                f"proc/{self.pid}/task/{id_}/stat", f"{id_} (a) b) R{' 0' * 10} {ticks} 0 0"
            )

    def descriptors(self, count):
        """The size of a directory cannot be set, so a file stands for it."""
        (self.node.path / f"proc/{self.pid}/fd").write_bytes(bytes(count))

    def node_cache(self, cached, mapped):
        self.node.write(
            "proc/meminfo",
            f"MemTotal: 9999999 kB\nCached: {cached * 1024} kB\nMapped: {mapped * 1024} kB",
        )

    def work(self, seconds, each_second):
        """`each_second` is given the step's age, and returns its CPU time and its system time."""
        for age in range(1, seconds + 1):
            cpu, system = each_second(age)
            self._write(
                "cpu.stat", f"usage_usec {round(cpu * 1e6)}\nsystem_usec {round(system * 1e6)}"
            )
            self.agent.wait(1)

    def end(self):
        self.step.finish()
        self.agent.wait(1)
        self.job.remove()
        self.agent.wait()
        return self.agent.lines("job_ended")[0], self.agent.lines("step_ended")[0]

    def _write(self, name, text):
        for cgroup in (self.job, self.step):
            write(cgroup.file(name), text)


@pytest.fixture
def scene(node, track):
    return Scene(node, track(node))


def mebibytes(record, field):
    return record[field] // MIB


@pytest.mark.parametrize(
    ("stat", "mapped", "needed"),
    [
        ({"file": 900, "inactive_file": 900}, 0, 100),
        ({"slab_reclaimable": 900, "slab_unreclaimable": 7, "pagetables": 3}, 0, 110),
        ({"file": 900, "file_mapped": 300, "inactive_file": 900}, 300, 400),
        ({"file": 900, "active_file": 300, "inactive_file": 600}, 0, 400),
        ({"file": 900, "unevictable": 300, "inactive_file": 600}, 0, 400),
        # Slow storage: reclaim has made active what it cannot drop yet.
        ({"file": 58, "active_file": 40, "inactive_file": 18, "file_dirty": 58}, 0, 100),
        ({"file": 57, "active_file": 25, "inactive_file": 32, "file_writeback": 50}, 0, 100),
        ({"file": 900, "active_file": 300, "inactive_file": 600, "file_dirty": 200}, 0, 400),
        ({}, 300, 400),  # another job had cached the file
        ({"file": 100, "file_mapped": 100}, 300, 400),
        # Nothing counts twice.
        ({"file": 300, "file_mapped": 300, "active_file": 300}, 300, 400),
        ({"file": 300, "file_mapped": 300, "unevictable": 300}, 300, 400),
        ({"file": 300, "shmem": 300, "file_mapped": 300}, 0, 400),
        ({"file": 50, "inactive_file": 50, "unevictable": 100}, 0, 100),  # a locked heap
    ],
    ids=str,
)
def test_what_is_needed(scene, stat, mapped, needed):
    scene.memory(**stat)
    scene.process(mapped)
    scene.work(3, lambda age: (age, 0))
    for record in scene.end():
        assert mebibytes(record, "mem_needed_peak_bytes") == needed
        assert record["mem_efficiency_percent"] == round(100 * needed / 4096, 1)


def test_a_file_that_is_unmapped_between_two_censuses_is_not_taken_for_anothers(scene):
    scene.memory(file=300, file_mapped=300, active_file=300)
    scene.process(300)
    scene.work(3, lambda age: (age, 0))
    scene.memory(file=300, active_file=300)
    assert mebibytes(scene.end()[0], "mem_needed_peak_bytes") == 400


def test_a_cache_that_is_read_again_and_again_is_needed_and_so_may_the_nodes_be(scene):
    scene.memory(file=900, inactive_file=900)
    scene.node_cache(cached=2000, mapped=50)
    scene.work(30, lambda age: (age, age / 5))
    job, _ = scene.end()
    assert [mebibytes(job, f"mem_{what}_bytes") for what in ("needed_peak", "uncharged")] == [
        1000,
        1100,
    ]


@pytest.mark.parametrize(
    ("descriptors", "seen_share", "system_share", "is_rereading"),
    [
        pytest.param(lambda age: 3, 1, 0.1, False, id="no file"),
        pytest.param(lambda age: 12 if age < 2 else 3, 1, 0.1, False, id="only at its launch"),
        pytest.param(lambda age: 4, 1, 0.1, True, id="a file"),
        pytest.param(lambda age: 4 if 7 < age < 10 else 3, 1, 0.1, True, id="a file at times"),
        pytest.param(lambda age: 0, 1, 0.1, True, id="an old kernel"),
        pytest.param(lambda age: 3, 0.9, 0.1, True, id="processes that come and go"),
        pytest.param(lambda age: 3, 1, 0.3, True, id="standard input"),
    ],
)
def test_system_calls_with_no_file_open_are_not_rereading(
    scene, descriptors, seen_share, system_share, is_rereading
):
    def work(age):
        scene.process(threads=[seen_share * (age - 1)])
        scene.descriptors(descriptors(age))
        return age - 1, system_share * (age - 1)

    scene.memory(file=900, inactive_file=900)
    scene.node_cache(cached=2000, mapped=50)
    scene.work(100, work)
    for record in scene.end():
        needs = [mebibytes(record, field) for field in NEEDS]
        assert needs == ([1000, 1000, 1100] if is_rereading else [100, 100, 0])


def test_whether_a_real_process_has_a_file_open(tmp_path):
    is_counted = os.stat("/proc/self/fd").st_size > 0  # from Linux 6.2 on
    command = {"args": ["sh", "-c", "echo; read line"], "stdin": PIPE, "stdout": PIPE}
    with (
        open(tmp_path / "data", "w") as file,
        Popen(**command) as without,
        Popen(**command, pass_fds=[file.fileno()]) as holder,
    ):
        assert [each.stdout.readline() for each in (without, holder)] == [b"\n", b"\n"]
        found = [has_no_file_open(Root("/"), each.pid) for each in (without, holder)]
    assert found == [is_counted, False]
    assert not has_no_file_open(Root("/"), without.pid)


def test_a_file_that_is_read_once_is_not_needed(scene):
    def stream(age):
        scene.memory(file=100 * age, inactive_file=100 * age)
        return age, age / 2

    scene.node_cache(cached=5000, mapped=50)
    scene.work(30, stream)
    job, _ = scene.end()
    assert [mebibytes(job, field) for field in NEEDS] == [100, 100, 0]


@pytest.mark.parametrize("quiet_seconds", [0, 17], ids=["slowly", "after other system calls"])
def test_a_file_that_is_written_once_is_not_taken_for_reread(scene, quiet_seconds):
    def copy(age):
        cache = max(0, age - quiet_seconds) * (200 if quiet_seconds else 8)
        scene.memory(file=cache, inactive_file=cache)
        return age, age

    scene.work(quiet_seconds + 60, copy)
    for record in scene.end():
        assert mebibytes(record, "mem_needed_peak_bytes") == 100


@pytest.mark.parametrize(("seconds", "is_in_doubt"), [(60, True), (15, False)])
def test_rereading_may_hide_behind_output_and_the_bound_allows_for_it(scene, seconds, is_in_doubt):
    def work(age):
        cache = 900 + 10 * min(age, seconds)
        scene.memory(file=cache, inactive_file=cache)
        return age, min(age, seconds) / 3

    scene.node_cache(cached=5000, mapped=50)
    scene.work(60, work)
    job, _ = scene.end()
    needed, bound, uncharged = (mebibytes(job, field) for field in NEEDS)
    assert needed == 100
    assert (bound >= 1000 and uncharged >= 3500) if is_in_doubt else (bound, uncharged) == (100, 0)


@pytest.mark.parametrize("launch_seconds", [0.8, 4])
def test_starting_a_step_is_not_rereading(scene, launch_seconds):
    scene.memory(file=900, inactive_file=900)
    scene.node_cache(cached=5000, mapped=50)
    scene.work(60, lambda age: (age, min(age / 4, 1) * launch_seconds))
    job, _ = scene.end()
    assert [mebibytes(job, field) for field in NEEDS] == [100, 100, 0]


def test_a_short_step_that_lives_in_the_kernel_may_be_rereading(scene):
    scene.memory(file=900, inactive_file=900)
    scene.node_cache(cached=2000, mapped=50)
    scene.work(7, lambda age: (age, age))
    job, _ = scene.end()
    assert [mebibytes(job, field) for field in NEEDS] == [100, 1000, 1100]


def test_the_bound_has_room_for_what_waited_to_be_written(scene):
    scene.memory(file=900, inactive_file=900, file_dirty=150, file_writeback=30)
    scene.work(3, lambda age: (age, 0))
    scene.memory(file=900, inactive_file=900)
    job, _ = scene.end()
    assert [mebibytes(job, field) for field in NEEDS] == [100, 280, 0]


def test_the_bound_outlasts_a_restart(scene, track):
    scene.memory(file=900, inactive_file=900, file_dirty=500)
    scene.work(30, lambda age: (age, 0))
    scene.memory(file=900, inactive_file=900)
    scene.agent.tick()
    old, scene.agent = scene.agent, track(scene.node, tick=False)
    scene.agent.now = old.now + 100
    scene.agent.tracker.remember(old.last_records())
    scene.agent.tick()
    for record in scene.end():
        assert mebibytes(record, "mem_needed_bound_bytes") == 600


def test_a_cache_that_keeps_being_dropped_and_read_back_is_needed(scene):
    def thrash(age):
        scene.memory(file=900, inactive_file=900, refaults=100 * age)
        return age, 0

    scene.work(30, thrash)
    assert mebibytes(scene.end()[0], "mem_needed_peak_bytes") == 1000


def test_hidden_processes_may_map_all_that_the_node_maps(scene):
    (scene.node.path / f"proc/{scene.pid}/status").unlink()
    scene.node_cache(cached=5000, mapped=700)
    scene.work(3, lambda age: (age, 0))
    assert mebibytes(scene.end()[0], "mem_uncharged_bytes") == 700


def test_page_faults_bound_a_spike_that_no_reading_saw(scene):
    scene.memory(faults=100)
    scene.work(3, lambda age: (age, 0))
    scene.memory(faults=600)
    job, _ = scene.end()
    assert [mebibytes(job, f"mem_needed_{what}_bytes") for what in ("peak", "bound")] == [100, 600]


@pytest.mark.parametrize(
    ("threads", "unseen", "busy", "seconds"),
    [
        (lambda age: [age, 0.01], 0, 1, 100),
        (lambda age: [age / 10] * 8, 0, 8, 80),  # a pool that works in bursts
        (lambda age: [age], 1, 1, 100),  # beside threads that come and go
    ],
)
def test_the_threads_that_did_the_work_are_counted(scene, threads, unseen, busy, seconds):
    def work(age):
        scene.process(threads=threads(age))
        return sum(threads(age)) + unseen * age, 0

    scene.work(100, work)
    _, step = scene.end()
    assert pick(step, "tasks", "busy_threads", "program_copies") == (1, busy, 1)
    assert step["busy_threads_cpu_seconds"] == pytest.approx(seconds, abs=1 + 15 * unseen)


@pytest.mark.parametrize(("then", "most"), [(0, 80), (8, 95)], ids=["idle", "unseen work"])
def test_a_program_that_ends_before_its_script_keeps_its_last_seconds(scene, then, most):
    def work(age):
        scene.process(threads=[age if age < 80 else 0])
        return min(age, 80) + then * max(0, age - 80), 0

    scene.work(120, work)
    assert 80 <= scene.end()[1]["busy_threads_cpu_seconds"] <= most
