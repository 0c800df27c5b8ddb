"""Each job's energy, and that the shares add up."""

import random
from itertools import count, pairwise

import pytest

from agent.config import Config
from agent.config.settings import EnergySettings
from tests.support.gpus import AmdGpu, gpu_job, process_in
from tests.support.meters import Metering, acpi, cray, rapl
from tests.support.nodes import GIB
from tests.support.running import HOUR, pick, until
from tests.support.tracking import declare


def running(node, number, cpus):
    job = node.job(number, cpus=cpus).set(cpu_seconds=1)
    job.step(0)
    return job


def energy(job):
    return pick(job, "energy_joules", "energy_basis", "energy_seen_seconds")


@pytest.fixture
def metering(track, node):
    """On a node of 16 CPUs that draws 400 W."""
    acpi(node, 400)
    return lambda config=None: Metering(track(node, tick=False), config)


def test_a_lone_job_gets_the_whole_meter_from_its_start_to_its_end(node, metering):
    agent = metering(Config(energy=EnergySettings(carbon_grams_per_kwh=360)))
    agent.tracking.wait(20)
    job = running(node, 7, "0-3")
    assert energy(agent.tick(10).jobs["7"]) == (4000, "measured", 10)
    agent.tick().tracking.wait(5)
    end = agent.end(job)
    assert energy(end) == (18_000, "measured", 45)
    assert pick(end, "energy_source", "carbon_grams") == ("acpi", 1.8)
    assert pick(agent.tick(25).node, "energy_joules", "energy_idle_joules") == (36_000, 18_000)


def test_jobs_that_share_get_their_own_gpus_and_their_cpus_share_of_the_rest(node, metering):
    running(node, 7, "0-3"), running(node, 8, "4-11")
    agent = metering()
    agent.tick(gpu_watts=300, gpu_watts_by_job={agent.jobs["7"]["job_key"]: 240})
    assert energy(agent.jobs["7"]) == (30 * (240 + 160 / 4), "apportioned", 30)
    assert energy(agent.jobs["8"]) == (30 * 160 / 2, "apportioned", 30)
    assert agent.node["energy_idle_joules"] == 30 * 160 / 4
    assert agent.jobs["7"]["carbon_grams"] is None


def test_a_neighbour_between_two_ticks_is_enough_and_has_no_figure_itself(node, metering):
    running(node, 7, "0-3")
    agent = metering()
    short = running(node, 8, "4-5")
    agent.tracking.wait(5)
    assert energy(agent.end(short)) == (None, None, None)
    assert energy(agent.tick(25).jobs["7"]) == (3000, "apportioned", 30)


def test_a_jobs_last_seconds_count_at_its_share_if_a_neighbour_has_come(node, metering):
    job = running(node, 7, "0-3")
    agent = metering().tick()
    running(node, 8, "4-15")
    agent.tracking.wait(20)
    assert energy(agent.end(job)) == (30 * 400 + 20 * 100, "apportioned", 50)


@pytest.mark.parametrize(("seconds", "counted"), [(4, (1600, "measured", 4)), (1, (None,) * 3)])
def test_a_tick_that_was_mostly_before_a_job_does_not_stand_for_its_last_seconds(
    node, metering, seconds, counted
):
    agent = metering()
    agent.tracking.wait(30 - seconds)
    job = running(node, 7, "0-3")
    agent.tick(seconds).tracking.wait(28)
    assert energy(agent.end(job)) == counted


class Drawing:
    """A node whose meter follows the power that a test gives it."""

    def __init__(self, node, track, meter):
        self.node, self.meter, self.joules = node, meter, 1000
        self.draw(100, 0)
        self.agent = Metering(track(node, tick=False))

    def draw(self, watts, seconds):
        self.joules += watts * seconds
        if self.meter is acpi:
            acpi(self.node, watts)
        else:
            self.meter(self.node, joules=self.joules)
        if seconds:
            self.agent.tracking.wait(seconds)
        return self

    def tick(self, **facts):
        return self.agent.tick(0, **facts)


@pytest.fixture(params=[cray, acpi, rapl])
def drawing(request, node, track):
    """After one idle tick, at 100 W."""
    drawing = Drawing(node, track, request.param)
    drawing.draw(100, 30).tick()
    return drawing


def test_a_job_on_a_node_that_was_idle_gets_its_own_power_from_its_start(node, drawing):
    drawing.draw(100, 20)
    job = running(node, 7, "0-3")
    assert energy(drawing.draw(700, 10).tick().jobs["7"]) == (7000, "measured", 10)
    drawing.draw(700, 30).tick()
    assert energy(drawing.draw(700, 5).agent.end(job)) == (45 * 700, "measured", 45)


def test_jobs_that_start_together_on_an_idle_node_share_its_power_from_then(node, drawing):
    drawing.draw(100, 20)
    running(node, 7, "0-3"), running(node, 8, "4-15")
    jobs = drawing.draw(800, 10).tick().jobs
    assert [jobs[job]["energy_joules"] for job in "78"] == [2000, 6000]


def test_a_job_gets_nothing_of_the_one_before_it(node, drawing):
    drawing.draw(100, 5)
    first = running(node, 7, "0-15")
    drawing.draw(900, 25).tick()
    drawing.draw(900, 30).tick()
    assert energy(drawing.draw(900, 15).agent.end(first)) == (70 * 900, "measured", 70)
    drawing.draw(100, 5)
    running(node, 8, "0-15")
    assert energy(drawing.draw(200, 10).tick().jobs["8"]) == (2000, "measured", 10)


def test_a_job_whose_end_comes_a_tick_after_it_left_keeps_its_last_power(node, drawing):
    drawing.draw(100, 5)
    step = node.job(7, cpus="0-15").set(cpu_seconds=1).step(0)
    drawing.draw(900, 25).tick()
    drawing.draw(900, 30).tick()
    drawing.draw(900, 10)
    step.remove()
    assert energy(drawing.draw(100, 20).tick().jobs["7"]) == (65 * 900, "measured", 65)


def test_a_first_tick_is_left_out_while_the_idle_power_is_unknown(node, track):
    drawing = Drawing(node, track, cray).draw(100, 20)
    running(node, 7, "0-3")
    assert energy(drawing.draw(700, 10).tick().jobs["7"]) == (None, None, None)
    assert energy(drawing.draw(700, 30).tick().jobs["7"]) == (21_000, "measured", 30)


def test_gpus_count_only_from_when_they_were_read(node, track):
    running(node, 7, "0-7")
    drawing = Drawing(node, track, rapl)
    drawing.draw(100, 30).tick()
    drawing.draw(100, 30).tick()
    drawing.draw(100, 20)
    declare(node, 8, gpus=("0",))
    running(node, 8, "8-15")
    key = drawing.draw(200, 10).agent.tracking.lines("job_started", job="8")[0]["job_key"]
    agent = drawing.tick(gpu_watts=600, gpu_seconds=10, gpu_watts_by_job={key: 600})
    assert agent.node["power_watts"] == pytest.approx((4000 + 6000) / 30, abs=0.1)
    assert [agent.jobs[job]["energy_joules"] for job in "78"] == [6000 + 4000 / 2, 6000 + 2000 / 2]


def test_a_gpu_that_is_not_read_is_not_charged_to_the_neighbours(node, metering):
    declare(node, 7, gpus=("0",))
    running(node, 7, "0-1"), running(node, 8, "2-15")
    assert [job["energy_joules"] for job in metering().tick().jobs.values()] == [None, None]


def test_jobs_that_follow_each_other_within_a_tick_each_had_the_node_alone(node, metering):
    first = running(node, 7, "0-15")
    agent = metering().tick()
    agent.tracking.wait(10)
    assert energy(agent.end(first)) == (16_000, "measured", 40)
    running(node, 8, "0-15")
    assert energy(agent.tick(20).jobs["8"]) == (8000, "measured", 20)
    assert agent.node["energy_idle_joules"] == 0


def test_a_suspended_job_holds_no_cpus_and_unknown_cpus_give_no_share(node, metering):
    node.job(7, cpus="0-7").set(cpu_seconds=1).step(0).set(frozen=True)
    running(node, 8, "0-7"), running(node, 9, "")
    jobs = metering().tick().jobs
    assert [jobs[job]["energy_joules"] for job in "789"] == [0, 6000, None]


def test_a_job_whose_gpus_no_meter_counts_has_no_figure(node, track):
    rapl(node)
    declare(node, 7, gpus=("0",))
    running(node, 7, "0-3"), running(node, 8, "4-7")
    agent = Metering(track(node, tick=False))
    rapl(node, joules=3000)
    assert [agent.tick().jobs["7"]["energy_joules"], agent.jobs["8"]["energy_joules"]] == [
        None,
        750,
    ]


def test_a_restart_keeps_what_was_counted_and_counts_nothing_of_the_pause(node, track, metering):
    running(node, 7, "0-3")
    other = running(node, 8, "4-7")
    agent = metering().tick()
    other.remove()
    assert energy(agent.restarted(track, node, after=600).tick().jobs["7"]) == (
        6000,
        "apportioned",
        60,
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_shares_and_the_idle_part_add_up_to_the_meter(node, track, seed):
    chance, joules, jobs = random.Random(seed), 1000, {}
    cray(node, joules)
    agent = Metering(track(node, tick=False))
    for number in range(1, 81):
        agent.tracking.wait(chance.uniform(0, 10))
        if len(jobs) > chance.randrange(5):
            agent.end(jobs.pop(chance.choice(list(jobs))))
        else:  # they may hold more than there is, and their GPUs draw more than the meter shows
            jobs[number] = running(node, number, f"0-{chance.randrange(8)}")
        if chance.random() < 0.3:
            cray(node, joules := joules + chance.randrange(1, 9000))
            keys = (job["job_key"] for job in agent.jobs.values())
            agent.tick(
                1, gpu_watts=1, gpu_watts_by_job={key: chance.choice([0, 50, 900]) for key in keys}
            )
    for job in jobs.values():
        agent.end(job)
    cray(node, joules := joules + 10**6)
    metered, idle = pick(agent.tick().node, "energy_joules", "energy_idle_joules")
    shares = [end["energy_joules"] or 0 for end in agent.tracking.lines("job_ended")]
    assert metered == joules - 1000
    assert min(shares) >= 0 < sum(shares) == pytest.approx(metered - idle, abs=2)


def test_nothing_finer_than_a_tick_is_published(node, start):
    rapl(node)
    job = running(node, 7, "0-3")
    daemon = start(node, interval=HOUR)
    daemon.wait_for("node_sample")
    until(lambda: daemon.get("status")["daemon"]["uptime_seconds"] > 1, "a tick of some length")
    rapl(node, joules=5000)
    daemon.reload("")
    assert daemon.wait_for("job_sample", 2)["energy_joules"] == 5000
    before = daemon.lines("job_sample")[-1]["energy_joules"]
    rapl(node, joules=200_000)
    assert daemon.get("runs?job=7")["runs"][0]["job"]["energy_joules"] == before
    assert daemon.get("status")["node"]["energy_joules"] == 5000
    job.remove()
    end = daemon.wait_for("job_ended")
    watts = daemon.lines("node_sample")[-1]["power_watts"]
    assert end["energy_joules"] == pytest.approx(watts * end["energy_seen_seconds"], rel=0.25)


@pytest.mark.parametrize("has_gpus", [True, False], ids=["acpi", "rapl"])
def test_the_daemon_counts_a_gpu_once_and_for_its_own_job(node, start, has_gpus):
    if has_gpus:
        acpi(node, 1000)
    else:
        rapl(node)
    gpu, _ = AmdGpu(node, 0), AmdGpu(node, 1)
    step = gpu_job(node, 7, [0]).set(cpus="0-3", cpu_seconds=1).step(0)
    running(node, 8, "4-7")
    gpu.power(600), gpu.open(process_in(step), GIB)
    daemon, microjoules = start(node, "gpus: {interval: 0.05}", interval=0.3), count(1)

    def watts():
        rapl(node, joules=next(microjoules) / 1e6)  # next to nothing
        daemon.ticks(1)
        watts = []
        for job in "78":
            counted = [s for s in daemon.lines("job_sample", job=job) if s["energy_joules"]]
            pairs = [pick(sample, "energy_joules", "energy_seen_seconds") for sample in counted]
            watts += [(b[0] - a[0]) / (b[1] - a[1]) for a, b in pairwise(pairs[-2:]) if a != b]
        return watts

    rest = 400 if has_gpus else 42
    until(lambda: watts() == pytest.approx([600 + rest / 4, rest / 4], rel=0.1), "their shares")
    assert daemon.lines("node_sample", power_source="acpi" if has_gpus else "rapl+gpus")
