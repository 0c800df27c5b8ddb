"""Runs are cut at a period's edges, so that the parts add up to the whole."""

import random
from collections import Counter
from datetime import datetime, timezone
from itertools import pairwise

import msgspec
import pytest

from agent.history.pending import PendingWrites
from agent.history.store import Store
from tests.support.nodes import GIB, MIB
from tests.support.records import HOUR, START, fields, text_of
from tests.support.running import pick
from tests.support.tracking import EPOCH, declare, withdraw

DAY = 24 * HOUR
HELD_AND_USED = ("cpu_hours_allocated", "cpu_hours_used")


@pytest.fixture
def usage(cli, save):
    def run(lines, *flags):
        (group,) = cli("usage", "--json", *flags, "--from", save("log", text_of(lines))).records
        return group

    return run


def node_line(event, seconds, host="n1", **more):
    timestamp = datetime.fromtimestamp(START + seconds, timezone.utc).isoformat()
    return {"timestamp": timestamp, "event": event, "host": host, **more}


def test_a_month_gets_only_its_own_days(usage):
    december = datetime(2026, 12, 1).timestamp()
    line = fields(start=december - 10 * DAY, seconds=11 * DAY)
    for flags in ([], ["--ended"]):
        assert usage([line], "--month", "2026-12", *flags)["cpu_hours_allocated"] == 8 * 24
        assert usage([line], "--month", "2026-11", *flags)["mem_gib_hours_allocated"] == 16 * 240


def test_work_and_suspension_count_in_the_period_in_which_they_happened(usage):
    """So a period's sum stays as it was while the job goes on."""
    first = fields("job_sample", cpu_seconds=4 * HOUR, suspended_seconds=HOUR / 2)
    end = fields(seconds=3 * HOUR, cpu_seconds=6 * HOUR, suspended_seconds=HOUR / 2)
    for lines in ([first], [first, end]):
        assert pick(usage(lines, "--until", START + HOUR), *HELD_AND_USED) == (4, 4)
    assert pick(usage([first, end], "--since", START + HOUR), *HELD_AND_USED) == (16, 2)


def test_an_allocation_counts_for_the_time_in_which_it_was_held(usage):
    earlier = [{"seconds": HOUR, "cpus": 8, "mem_bytes": 4 * GIB, "gpus": 2}]
    line = fields(
        seconds=3 * HOUR, cpus=2, gpus=1, cpu_seconds=6 * HOUR, earlier_allocations=earlier
    )
    held = ("cpu_hours_allocated", "mem_gib_hours_allocated", "gpu_hours_allocated")
    assert pick(usage([line]), *held, "cpu_efficiency_percent") == (12, 36, 4, 50)
    assert pick(usage([line], "--until", START + 2 * HOUR), *held) == (10, 20, 3)


def test_a_run_of_no_known_length_is_in_exactly_one_period(cli, save):
    log = save("log", text_of([fields(start_time=None, wall_seconds=None)]))
    flags = (["--until", START + HOUR], ["--since", START + HOUR])
    assert [len(cli("usage", "--json", *each, "--from", log).records) for each in flags] == [0, 1]


@pytest.mark.parametrize(
    ("last", "later", "is_over"),
    [
        ("job_sample", node_line("node_sample", HOUR + 600), False),
        ("job_sample", node_line("agent_started", HOUR + 600), True),
        ("job_sample", node_line("node_sample", 3 * HOUR, host="n2"), True),
        ("job_started", node_line("node_sample", 3 * HOUR), False),
        ("job_started", node_line("node_sample", 3 * HOUR, host="n2"), True),
    ],
)
def test_a_run_whose_end_will_never_come_counts_as_ended(cli, save, last, later, is_over):
    log = save("log", text_of([fields(last), later]))
    outcome = cli("usage", "--json", "--ended", "--from", log)
    counted = [pick(group, "cpu_hours_allocated", "runs_end_missed") for group in outcome.records]
    assert counted == [(8, 1)] * is_over
    assert ("left out 1 run with no end" in outcome.err) != is_over
    assert len(cli("jobs", "--json", "--ended", "--from", log).records) == is_over


@pytest.mark.parametrize(
    ("is_kept", "cause"),
    [
        (lambda host, hour: True, None),
        (lambda host, hour: host == "n1" or hour < 50, None),
        (lambda host, hour: hour < 50, "lines of every node from"),
        (lambda host, hour: host == "n1" or hour > 50, "lines of n2 before"),
        (lambda host, hour: not 24 <= hour < 48, "lines of n1 from"),
    ],
)
def test_logs_that_lack_a_part_of_the_period_are_a_failure(cli, save, is_kept, cause):
    lines = [
        node_line("node_sample" if hour else "agent_started", hour * HOUR, host, run_id="a")
        for host in ("n1", "n2")
        for hour in range(100)
        if is_kept(host, hour)
    ]
    log = save("log", text_of([*lines, fields()]))
    outcome = cli("usage", "--since", START - DAY, "--until", START + 4 * DAY, "--from", log)
    assert (outcome.status, (cause or "") in outcome.err) == (bool(cause), True)
    assert cli("usage", "--since", START + 3 * DAY, "--from", log).status == 0


def test_starts_and_ends_that_an_agent_dropped_are_a_failure(cli, save):
    log = save("log", text_of([fields(), node_line("lines_dropped", HOUR, events=2)]))
    assert [cli("usage", "--since", START + at, "--from", log).status for at in (0, DAY)] == [1, 0]


def test_with_no_samples_a_jobs_work_is_spread_over_what_it_held(usage):
    earlier = [{"seconds": HOUR, "cpus": 64}]
    line = fields(seconds=11 * HOUR, cpus=1, cpu_seconds=74 * HOUR, earlier_allocations=earlier)
    assert pick(usage([line], "--since", START + HOUR), *HELD_AND_USED) == (10, 10)


def test_an_id_that_comes_again_much_later_is_another_job(usage):
    assert usage([fields(), fields(start=START + 60 * DAY)])["jobs"] == 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--month", "2026-11", "--until", "1d"], "cannot go with"),
        (["--since", "1d", "--until", "2d"], "must be later"),
        (["--month", "2999-01"], "in the future"),
    ],
)
def test_a_period_that_makes_no_sense_is_refused(cli, flags, cause):
    outcome = cli("usage", *flags)
    assert (outcome.status, cause in outcome.err) == (2, True)


class Cluster:
    """Declared jobs come and go at random, under an agent that is restarted now and then."""

    def __init__(self, node, track, chance):
        self.node, self.track, self.chance = node, track, chance
        self.agent = track(node)
        self.records = []
        self.held = self.used = 0  # the truth, in CPU-seconds
        self.running = {}  # by id: its CPUs, and its cgroup, step and CPU time if it has a step

    def take_a_turn(self, job):
        if job not in self.running:
            self.running[job] = cpus, _ = self.chance.randint(1, 4), None
            declare(self.node, job, cpus=cpus, mem_mb=1024, uid=self.chance.choice([1001, 1002]))
        elif self.running[job][1] or self.chance.random() < 0.7:
            self._start_or_end_step(job)
        else:
            self.end(job)
        self.agent.wait()
        self._pass(self.chance.randint(10, 5000))
        if self.chance.random() < 0.2:
            self._restart()

    def end(self, job):
        if self.running[job][1]:
            self._start_or_end_step(job)
        withdraw(self.node, job)
        del self.running[job]
        self.agent.wait()

    def collect(self):
        self.records += self.agent.take_records()

    def _start_or_end_step(self, job):
        cpus, current = self.running[job]
        if current:
            cgroup, step, _ = current
            step.finish()
            self.agent.wait()
            cgroup.remove()
            self.agent.wait()
            self.running[job] = cpus, None
        else:
            cgroup = self.node.job(job, cpu_seconds=0, used=MIB)
            self.running[job] = cpus, [cgroup, cgroup.step(len(self.records)), 0]

    def _pass(self, seconds):
        self.agent.wait(seconds)
        for cpus, current in self.running.values():
            self.held += cpus * seconds
            if current:
                work = self.chance.randint(0, cpus * seconds)
                current[2] += work
                self.used += work
                current[0].set(cpu_seconds=current[2])
        self.agent.tick()
        self.collect()
        self.records += self.agent.last_records()

    def _restart(self):
        self.agent = self.agent.restarted(self.track, self.node)
        self.collect()


def totals(cli, source, *flags):
    sums = Counter()
    for group in cli("usage", "--json", *flags, *source).records:
        sums.update({(group["name"], key): group[key] or 0 for key in group if "hours" in key})
    return sums


@pytest.mark.parametrize("seed", range(6))
def test_the_parts_add_up_to_the_whole_in_the_history_and_the_log(
    node, track, start, cli, save, tmp_path, seed
):
    chance = random.Random(seed)
    cluster = Cluster(node, track, chance)
    for _ in range(40):
        cluster.take_a_turn(chance.randint(1, 4))
    for job in list(cluster.running):
        cluster.end(job)
    cluster.collect()

    backlog, store = PendingWrites(), Store(str(tmp_path / "history.db"))
    for record in cluster.records:
        backlog.add(record, 0)
    store.write(backlog.oldest(len(backlog)).values(), None, EPOCH)
    store.close()
    daemon = start(node, f"history: {{file: {tmp_path / 'history.db'}}}")
    lines = [{"host": "n1", **msgspec.to_builtins(record)} for record in cluster.records]
    log = save("log", text_of(chance.sample(lines, len(lines))))

    ends = [line["end_time"] for line in lines if line["event"] == "job_ended"]
    edges = sorted({chance.choice(ends), *(chance.uniform(EPOCH, max(ends)) for _ in range(4))})
    periods = [["--until", edges[0]], ["--since", edges[-1]]]
    periods += (["--since", since, "--until", until] for since, until in pairwise(edges))
    whole = totals(cli, ["--from", log])
    for figure, truth in zip(HELD_AND_USED, (cluster.held, cluster.used), strict=True):
        assert (whole["alice", figure] + whole["bob", figure]) * HOUR == pytest.approx(truth, abs=1)
    for source in (["--from", log], ["--socket", daemon.socket]):
        for ended in ([], ["--ended"]):
            parts = Counter()
            for period in periods:
                parts.update(totals(cli, source, *period, *ended))
            assert parts == pytest.approx(whole, abs=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_the_parts_add_up_whatever_the_lines_say(cli, save, seed):
    """With missing and incomplete ends, GPUs, suspension, resizes and steps of the clock."""
    chance, lines = random.Random(seed), []
    for job in range(8):
        start, counters = START + chance.randint(0, DAY), Counter()
        own = {"job_key": str(job), "gpus": 2, "earlier_allocations": [{"seconds": 999, "cpus": 3}]}
        for hours in range(1, chance.randint(2, 30)):
            for name in ("cpu_seconds", "gpu_seconds", "gpu_seen_seconds", "suspended_seconds"):
                counters[name] += chance.randint(0, 9 * HOUR if name == "cpu_seconds" else HOUR)
            start += chance.choice([0] * 20 + [-5 * HOUR, 5 * HOUR])
            own |= {**counters, "start": start, "seconds": hours * HOUR, "boot_time": start - DAY}
            lines.append(fields("job_sample", job, **own))
        ending = chance.choice([{}, {"complete": False, "cpu_efficiency_percent": 50}, None])
        lines += [] if ending is None else [fields(job=job, **own, **ending)]
    source = ["--from", save("log", text_of(lines))]
    edges = [1e9, *sorted(chance.sample(range(START, START + 2 * DAY, 900), 5)), START + 9 * DAY]
    for ended in ([], ["--ended"]):
        parts = Counter()
        for since, until in pairwise(edges):
            parts.update(totals(cli, source, "--since", since, "--until", until, *ended))
        assert parts == pytest.approx(totals(cli, source, *ended), abs=1e-4)
