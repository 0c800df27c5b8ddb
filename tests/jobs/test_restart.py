"""Jobs that began before the agent did: what it finds out, and what an earlier run left it."""

import pytest

from agent.schedulers.reported import Outcome
from tests.support.nodes import MIB
from tests.support.running import pick
from tests.support.tracking import EPOCH, declare


@pytest.fixture
def restart(track):
    """A new agent, `down` seconds later, with what the old one had last sampled."""

    def restart(node, old, down=100, *, tick=True):
        agent = track(node, tick=False)
        agent.now = old.now + down
        agent.tracker.remember(old.last_records())
        if tick:
            agent.tick()
        return agent

    return restart


def test_with_no_stored_start_a_job_began_with_its_oldest_task(any_node, track):
    any_node.write("proc/stat", f"cpu 1 0 0 0\nintr {'0 ' * 50_000}\nbtime {EPOCH:.0f}")
    job = any_node.job(7, cpus="0")
    job.step("batch", pid=any_node.process(1001, "a) b (c", started=400))
    job.step(0, pid=any_node.process(1001, started=700.5), cpu_seconds=150)
    agent = track(any_node)
    job.remove()
    agent.wait()
    ends = agent.lines("step_ended", step="0") + agent.lines("job_ended")
    assert [pick(end, "start_time", "wall_seconds") for end in ends] == [
        (EPOCH + 700.5, 299.5),
        (EPOCH + 400, 600),
    ]
    assert ends[0]["cpu_efficiency_percent"] == 50.1


def test_a_start_that_nothing_shows_is_null(node, track):
    node.job(7).step(0)
    assert track(node).job_samples()["7"]["start_time"] is None


@pytest.mark.parametrize("is_late", [False, True])
def test_a_running_job_keeps_its_key_start_and_peaks(any_node, track, is_late):
    old = track(any_node)
    job = any_node.job(7, cpu_seconds=1, used=500 * MIB, kinds=(400 * MIB, 0, 0))
    step = job.step(0, used=500 * MIB, kinds=(400 * MIB, 0, 0))
    old.wait(30)
    before = old.job_samples()["7"]
    for cgroup in (job, step):
        cgroup.set(used=MIB, kinds=(MIB, 0, 0))
    agent = track(any_node, tick=False)
    agent.now = old.now + 100
    if is_late:
        agent.tick()
    agent.tracker.remember(old.last_records())
    agent.tick()
    job.remove()
    agent.wait()
    assert agent.events() == ["job_started 7", "step_started 7.0", "step_ended 7.0", "job_ended 7"]
    kept = ("job_key", "start_time", "mem_peak_bytes", "mem_needed_peak_bytes")
    assert pick(before, *kept[1:]) == (EPOCH + 1000, 500 * MIB, 400 * MIB)
    for end in agent.lines("step_ended") + agent.lines("job_ended"):
        assert pick(end, *kept, "wall_seconds") == (*pick(before, *kept), 130)


def test_a_clock_that_was_set_back_during_a_restart_gives_no_negative_time(node, track, restart):
    old = track(node)
    job = node.job(7)
    job.step(0)
    old.tick()
    agent = restart(node, old, down=-500)
    job.remove()
    agent.wait()
    assert [end["wall_seconds"] for end in agent.lines("job_ended")] == [None]


@pytest.mark.parametrize("is_declared_first", [True, False])
def test_a_job_that_is_also_declared_keeps_its_key(node, track, restart, is_declared_first):
    declare(node, 1, cpus=1)
    old = track(node)
    changes = [lambda: declare(node, 7, cpus=2), lambda: node.job(7).step("batch")]
    for change in changes if is_declared_first else reversed(changes):
        change()
        old.wait(2)
    key = old.job_samples()["7"]["job_key"]
    agent = restart(node, old)
    assert (agent.job_samples()["7"]["job_key"], agent.lines("job_ended")) == (key, [])
    if is_declared_first:  # as by a Prolog, and then it takes no history
        assert track(node).job_samples()["7"]["job_key"] == key


@pytest.mark.parametrize(("is_still_frozen", "seconds"), [(True, 120), (False, 20)])
def test_a_suspension_is_carried_over(node, track, restart, is_still_frozen, seconds):
    old = track(node)
    step = node.job(7, cpu_seconds=1).step(0)
    old.wait()
    step.set(frozen=True)
    old.wait(20)
    old.tick()
    step.set(frozen=is_still_frozen)
    agent = restart(node, old)
    assert agent.tick()["7.0"]["suspended_seconds"] == seconds
    assert agent.job_samples()["7"]["suspended_seconds"] == seconds


def test_a_job_that_ended_meanwhile_gets_one_incomplete_end(any_node, track, restart):
    old = track(any_node)
    job = any_node.job(7, cpus="0-1", cpu_seconds=30, oom_kills=0)
    job.step("batch")
    old.wait(30)
    before = old.job_samples()["7"]
    job.remove()
    agent = restart(any_node, old, tick=False)
    agent.inquiries.outcomes["7"] = Outcome(state="OUT_OF_MEMORY")
    agent.tick()
    agent.tick()
    assert agent.events() == ["step_ended 7.batch", "job_ended 7"]
    expected = {
        "job_key": before["job_key"],
        "user": "alice",
        "start_time": EPOCH + 1000,
        "read_time": EPOCH + 1030,
        "end_time": None,
        "wall_seconds": None,
        "cpu_seconds": 30,
        "cpu_efficiency_percent": 50,
        "oom_kills": None,
        "complete": False,
        "state": "OUT_OF_MEMORY",
    }
    assert expected.items() <= agent.lines("job_ended")[0].items()


def test_a_job_that_was_requeued_meanwhile_is_a_new_run(node, track, restart):
    job = node.job(7)
    job.step("batch")
    old = track(node)
    job.remove()
    node.job(7).step("batch")
    agent = restart(node, old)
    (end,), (start,) = agent.lines("job_ended"), agent.lines("job_started")
    assert end["job_key"] == old.last_records()[0].job_key != start["job_key"]


def test_no_job_is_taken_for_ended_while_the_cgroups_cannot_be_read(node, track, restart, tmp_path):
    node.job(7).step("batch")
    old = track(node)
    agent = restart(node, old, tick=False)
    node.path.rename(tmp_path / "away")
    agent.tick()
    (tmp_path / "away").rename(node.path)
    agent.tick()
    assert agent.events() == ["job_started 7", "step_started 7.batch"]
