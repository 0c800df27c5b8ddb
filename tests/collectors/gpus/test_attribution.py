"""Whose use of a GPU it is. All of these go through NVIDIA's binding, on the fake library."""

import pytest

from tests.support.gpus import exit_process, gpu_job, place, process_in, states, stranger
from tests.support.nodes import GIB
from tests.support.nvml import ADDRESSES, instances, working
from tests.support.running import pick
from tests.support.tracking import declare

USE = ("gpu_busy_percent", "gpu_mem_used_bytes")

each_cgroup_version = pytest.mark.parametrize("node", ["v1", "v2", "hybrid"], indirect=True)


@each_cgroup_version
def test_a_gpu_that_was_never_opened_is_named_and_counts_in_the_mean(node, nvidia, watch):
    gpus = nvidia(4)
    job = gpu_job(node, 7, [1, 2])
    step = job.step(0)
    gpus.set(*working(1, {process_in(step): (80, 10 * GIB)}))
    agent = watch().read(4).tick()
    assert pick(agent.jobs["7"], *USE, "gpus_idle") == (40.0, 10 * GIB, 1)
    assert pick(agent.steps["7.0"], *USE) == (80.0, 10 * GIB)
    assert [gpu["allocated"] for gpu in agent.gpus] == [False, True, True, False]
    ended = agent.end(job, step)
    assert states(ended) == [(ADDRESSES[1], True, True, False), (ADDRESSES[2], True, False, True)]
    assert pick(ended, "gpu_busy_percent", "gpu_seconds", "gpu_seen_seconds") == (40.0, 12.0, 15.0)


def test_a_gpu_with_memory_and_no_work_is_held_but_idle(node, nvidia, watch):
    gpus = nvidia(1)
    gpus.set(f"0 proc {process_in(gpu_job(node, 7, [0]).step(0))} {GIB}")
    job = watch().read(3).tick().jobs["7"]
    assert pick(job, *USE, "gpus_idle") == (0.0, GIB, 1)
    assert states(job) == [(ADDRESSES[0], True, True, True)]


def test_steps_that_only_wait_get_no_use_no_idleness_and_no_energy(node, nvidia, watch):
    gpus, job = nvidia(1), gpu_job(node, 7, [0])
    job.step("batch"), job.step("extern")
    work = working(0, {process_in(job.step(0)): (90, GIB)})
    agent = watch()
    for joules in (1000, 2500, 4000):
        gpus.set(*work, f"0 energy {joules * 1000}")
        agent.read()
    agent.tick()
    assert pick(agent.jobs["7"], *USE, "gpus_idle", "gpu_energy_joules") == (90.0, GIB, 0, 3000.0)
    assert pick(agent.steps["7.0"], *USE) == (90.0, GIB)
    assert pick(agent.steps["7.0"]["gpu_use"][0], "idle", "energy_joules") == (None, None)
    for waiting in ("7.batch", "7.extern"):
        assert pick(agent.steps[waiting], *USE, "gpu_use") == (None, None, None)


def test_two_steps_on_one_gpu_each_get_their_own_and_the_job_the_gpus(node, nvidia, watch):
    gpus, job = nvidia(1), gpu_job(node, 7, [0])
    first, second = (process_in(step) for step in job.steps(2))
    gpus.set("0 busy 75 0", *working(0, {first: (50, GIB), second: (20, 2 * GIB)}))
    agent = watch().read(3).tick()
    assert pick(agent.steps["7.0"], *USE) == (50.0, GIB)
    assert pick(agent.steps["7.1"], *USE) == (20.0, 2 * GIB)
    assert pick(agent.jobs["7"], *USE) == (75.0, 3 * GIB)


def test_use_needs_no_allocation(node, nvidia, watch):
    gpus = nvidia(2)
    gpus.set(*working(1, {process_in(gpu_job(node, 7).step(0)): (70, GIB)}))
    agent = watch().read(3).tick()
    assert pick(agent.jobs["7"], "gpus", *USE) == (None, 70.0, GIB)
    assert states(agent.jobs["7"]) == [(ADDRESSES[1], None, True, False)]
    assert [gpu["allocated"] for gpu in agent.gpus] == [None, None]


def test_a_job_without_gpus_has_no_gpu_figures(node, nvidia, watch):
    gpus = nvidia(1)
    gpu_job(node, 8, []).step(0)
    gpus.set(*working(0, {process_in(gpu_job(node, 7, [0]).step(0)): (70, GIB)}))
    job = watch().read(3).tick().jobs["8"]
    assert pick(job, "gpus", *USE, "gpus_idle", "gpu_use") == (0, None, None, None, None)


@each_cgroup_version
def test_where_proc_is_hidden_the_steps_own_tasks_are_searched(node, nvidia, watch):
    gpus, job = nvidia(1), gpu_job(node, 7, [0])
    job.step(0, pid=5000), job.step(1, pid=5001)
    gpus.set(*working(0, {5001: (70, GIB)}))
    agent = watch().read(3).tick()
    assert pick(agent.steps["7.1"], *USE) == (70.0, GIB)
    assert pick(agent.steps["7.0"], *USE) == (None, None)


def test_a_jobs_path_does_not_match_that_of_a_job_with_a_longer_id(node, nvidia, watch):
    gpus = nvidia(1)
    gpu_job(node, 7).step(1)
    gpus.set(*working(0, {process_in(gpu_job(node, 71).step(10)): (70, GIB)}))
    jobs = watch().read(3).tick().jobs
    assert (jobs["7"]["gpu_busy_percent"], jobs["71"]["gpu_busy_percent"]) == (None, 70.0)


class TestSharing:
    @pytest.fixture
    def shards(self, node, nvidia):
        self.gpus = nvidia(2)
        self.jobs = [gpu_job(node, job, [0]) for job in (7, 8)]
        self.steps = [job.step(0) for job in self.jobs]
        self.pids = [process_in(step) for step in self.steps]
        self.work = dict(zip(self.pids, [(60, 10 * GIB), (20, 2 * GIB)], strict=True))

    def read(self, agent, work, first, last):
        for kilojoules in range(first, last + 1):
            self.gpus.set(*work, f"0 energy {kilojoules * 10**6}")
            agent.read()
        return agent.tick()

    def test_each_shard_gets_its_own_use_and_no_energy(self, shards, watch):
        agent = self.read(watch(), working(0, self.work), 1, 3)
        fields = ("gpus", *USE, "gpu_energy_joules")
        assert pick(agent.jobs["7"], *fields) == (1, 60.0, 10 * GIB, None)
        assert pick(agent.jobs["8"], *fields) == (1, 20.0, 2 * GIB, None)
        assert [job["gpu_use"][0]["shared"] for job in agent.jobs.values()] == [True, True]
        assert pick(agent.gpus[0], "shared", "busy_percent", "energy_joules") == (True, 80.0, 2000)
        assert agent.gpus_held == 1

    def test_when_one_shard_ends_the_others_figures_go_on(self, shards, watch):
        agent = self.read(watch(), working(0, self.work), 1, 3)
        assert agent.end(self.jobs[0], self.steps[0])["gpu_busy_percent"] == 60.0
        self.read(agent, working(0, {self.pids[1]: (20, 2 * GIB)}), 4, 5)
        assert pick(agent.jobs["8"], *USE, "gpu_energy_joules") == (20.0, 2 * GIB, 2000.0)
        ended = agent.end(self.jobs[1], self.steps[1])
        assert pick(ended, "gpu_busy_percent", "gpu_energy_joules") == (20.0, None)

    def test_a_shard_that_does_nothing_beside_a_busy_one_is_idle(self, shards, watch):
        agent = self.read(watch(), working(0, {self.pids[0]: (60, GIB)}), 1, 3)
        assert states(agent.jobs["8"]) == [(ADDRESSES[0], True, False, True)]

    def test_under_mps_each_has_its_memory_and_neither_is_idle(self, node, shards, watch):
        clients = (f"0 mps {pid} {memory}" for pid, (_, memory) in self.work.items())
        agent = self.read(watch(), [*clients, *working(0, {stranger(node): (80, GIB)})], 1, 3)
        assert pick(agent.jobs["7"], *USE, "gpus_idle") == (None, 10 * GIB, None)
        assert pick(agent.jobs["8"], *USE, "gpus_idle") == (None, 2 * GIB, None)

    def test_a_stranger_is_on_the_gpus_line_and_not_the_jobs(self, node, nvidia, watch):
        gpus = nvidia(1)
        own = process_in(gpu_job(node, 7, [0]).step(0))
        gpus.set(*working(0, {own: (30, GIB), stranger(node): (50, 3 * GIB)}))
        agent = watch().read(3).tick()
        assert pick(agent.jobs["7"], *USE) == (30.0, GIB)
        assert pick(agent.gpus[0], "shared", "mem_unattributed_bytes") == (True, 3 * GIB)

    def test_an_idle_stranger_does_not_make_it_shared(self, node, nvidia, watch):
        gpus = nvidia(1)
        own = process_in(gpu_job(node, 7, [0]).step(0))
        gpus.set(*working(0, {own: (30, GIB), stranger(node): (0, 3 * GIB)}))
        agent = watch().read(3).tick()
        assert pick(agent.jobs["7"], *USE) == (30.0, GIB)
        assert pick(agent.gpus[0], "shared", "mem_unattributed_bytes") == (False, 3 * GIB)


class TestProcesses:
    @pytest.fixture
    def two_jobs(self, node, nvidia, watch):
        self.gpus = nvidia(1)
        self.first, self.second = (gpu_job(node, job, [0]).step(0) for job in (7, 8))
        self.pid = process_in(self.first)
        self.gpus.set(*working(0, {self.pid: (40, GIB)}))
        return watch().read(2).tick()

    def test_the_last_work_of_one_that_has_exited_goes_to_its_step(self, node, two_jobs):
        exit_process(node, self.pid)
        self.gpus.set("0 busy 30 0", f"0 proc_busy {self.pid} 0 30")
        agent = two_jobs.read().tick()
        assert pick(agent.steps["7.0"], *USE, "gpu_mem_peak_bytes") == (30.0, 0, GIB)

    def test_a_pid_that_is_reused_is_not_charged_to_its_new_step(self, node, two_jobs):
        node.process(1002, pid=self.pid, started=99)
        place(node, self.pid, f"{self.second.path}/user/task_0")
        self.gpus.set("0 busy 30 0", f"0 proc_busy {self.pid} 0 30")
        agent = two_jobs.read().tick()
        assert [agent.jobs[job]["gpu_busy_percent"] for job in "78"] == [30.0, 0.0]

    def test_one_that_was_never_seen_is_nobodys(self, two_jobs):
        self.gpus.set(*working(0, {self.pid: (40, GIB)}), "0 proc_busy 9999 0 30")
        agent = two_jobs.read().tick()
        assert [agent.jobs[job]["gpu_busy_percent"] for job in "78"] == [40.0, None]

    def test_one_in_two_lists_has_its_memory_counted_once(self, two_jobs):
        self.gpus.set(*working(0, {self.pid: (40, GIB)}), f"0 graphics {self.pid} {GIB}")
        agent = two_jobs.read().tick()
        assert (agent.jobs["7"]["gpu_mem_used_bytes"], agent.gpus[0]["processes"]) == (GIB, 1)


def test_a_step_between_two_readings_has_no_figure_but_its_job_has(node, nvidia, watch):
    gpus, job = nvidia(1), gpu_job(node, 7, [0])
    job.step("batch")
    agent = watch().read(2).tick()
    step = job.step(0)
    agent.tracking.wait(2)
    step.finish()
    agent.tracking.wait(1)
    step.remove()
    gpus.set("0 sample 0 40", "0 proc_busy 9999 0 40")
    agent.read(seconds=2).tick()
    (ended,) = agent.tracking.lines("step_ended")
    assert pick(ended, *USE, "gpu_mem_peak_bytes") == (None, None, None)
    assert agent.jobs["7"]["gpu_busy_percent"] == 40.0
    assert states(agent.jobs["7"]) == [(ADDRESSES[0], True, True, False)]


def test_a_new_job_is_not_charged_with_the_work_of_the_one_before(node, nvidia, watch):
    gpus, before = nvidia(1), gpu_job(node, 7, [0])
    step = before.step(0)
    pid = process_in(step)
    gpus.set(*working(0, {pid: (100, GIB)}))
    agent = watch().read(3)
    agent.end(before, step)
    job = gpu_job(node, 8, [0])
    step = job.step(0)
    gpus.set("0 sample 0 50", f"0 proc_busy {pid} 0 50")
    agent.read()
    gpus.set()
    assert states(agent.read(3).end(job, step)) == [(ADDRESSES[0], True, False, True)]


def test_after_a_restart_the_totals_cover_only_the_time_seen(node, nvidia, watch):
    gpus, job = nvidia(2), gpu_job(node, 7, [0, 1])
    step = job.step(0)
    pid = process_in(step)
    gpus.set(*working(0, {pid: (100, 8 * GIB)}))
    before = watch().read(3).tick()
    before.stop()
    gpus.set(*working(0, {pid: (40, GIB)}))
    agent = watch(remembering=before).read(5).tick()
    ended = agent.end(job, step)
    assert pick(ended, "gpu_seen_seconds", "gpu_seconds") == (30.0, 10 + 8)
    assert pick(ended, "gpu_busy_percent", "gpu_mem_peak_bytes") == (30.0, 8 * GIB)


def test_figures_become_null_and_not_stale_when_the_reader_stops(node, nvidia, watch):
    gpus = nvidia(1)
    gpus.set(*working(0, {process_in(gpu_job(node, 7, [0]).step(0)): (70, GIB)}))
    agent = watch().read(3)
    agent.stop()
    agent.tick()
    assert pick(agent.jobs["7"], *USE, "gpus_idle", "gpu_mem_peak_bytes") == (None, None, None, GIB)
    assert pick(agent.gpus[0], "busy_percent", "mem_used_bytes", "power_watts") == (None,) * 3


def test_a_declared_job_with_no_cgroup_gets_its_gpus_figures(node, nvidia, watch):
    gpus = nvidia(1)
    declare(node, 7, gpus=("0",))
    gpus.set("0 busy 45 0")
    assert watch().read(3).tick().jobs["7"]["gpu_busy_percent"] == 45.0


@pytest.mark.parametrize("lines", [["200 * !4", *instances(1, {0: 3})], ["sys count 1"]])
def test_a_gpu_that_cannot_be_read_is_not_called_unused(node, nvidia, watch, lines):
    nvidia(2).set(*lines)
    job = gpu_job(node, 7, [1], gpu_uuids=("MIG-1-3",))
    step = job.step(0)
    ended = watch().read(20).end(job, step)
    assert states(ended) == [(None, True, None, None)]


def test_a_job_keeps_its_meter_in_a_new_cgroup_while_an_old_step_is_declared(node, nvidia, watch):
    gpus, job = nvidia(1), gpu_job(node, 7, [0])
    declare(node, 7, 0, cpus=1)
    step = job.step(0)
    gpus.set(*working(0, {process_in(step): (80, GIB)}))
    agent = watch().read(3).tick()
    step.finish()
    agent.tracking.wait(1)
    job.remove()
    agent.tracking.wait(2)
    gpus.set(*working(0, {process_in(node.job(7).step(1)): (80, GIB)}))
    assert pick(agent.read(3).tick().read(3).tick().jobs["7"], *USE) == (80.0, GIB)


def test_the_time_between_two_steps_is_idle_though_nothing_is_read(node, nvidia, watch):
    gpus, job = nvidia(1), gpu_job(node, 7, [0])
    step = job.step(0)
    gpus.set(*working(0, {process_in(step): (100, GIB)}))
    agent = watch().read(5).tick()
    step.finish()
    agent.tracking.wait(60)
    assert not agent.state.meters.running
    agent.stop()
    assert pick(agent.tick().jobs["7"], *USE, "gpus_idle") == (0.0, 0, 1)
    step = job.step(1)
    gpus.set(*working(0, {process_in(step): (100, GIB)}))
    ended = agent.read(5).end(job, step)
    assert pick(ended, "gpu_seconds", "gpu_seen_seconds", "gpu_busy_percent") == (40, 100, 40.0)


def test_a_gpu_that_gives_no_uuid_after_a_restart_is_still_one_gpu(node, nvidia, watch):
    gpus = nvidia(2)
    work = working(1, {process_in(gpu_job(node, 7, [0, 1]).step(0)): (80, GIB)})
    gpus.set(*work)
    before = watch().read(3).tick()
    before.stop()
    gpus.set("1 * !999")
    agent = watch(remembering=before)
    agent.state.order_setting = ["pci"]
    uses = agent.read(2).tick().jobs["7"]["gpu_use"]
    assert [pick(use, "address", "opened") for use in uses] == [
        (ADDRESSES[0], False),
        (ADDRESSES[1], True),
    ]
