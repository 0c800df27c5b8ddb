"""What `usage` sums, and how it shows that."""

import csv

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.runs import counting
from agent.runs.job_line import JobLine
from agent.runs.periods import Period
from agent.runs.usage import usage_of
from tests.support.nodes import GIB
from tests.support.records import BOB, HOUR, LINES, START, fields, text_of
from tests.support.running import pick

HOURS = ("name", "jobs", "cpu_hours_allocated", "cpu_hours_used")


@pytest.fixture
def usage(cli, save):
    def run(lines, *flags):
        return cli("usage", "--json", *flags, "--from", save("log", text_of(lines))).records

    return run


def test_the_most_wasteful_comes_first_with_what_was_held_and_used(usage):
    bob, alice = usage(LINES)
    assert (pick(bob, *HOURS), pick(alice, *HOURS)) == (("bob", 1, 8, 1), ("alice", 1, 8, 8))
    assert pick(bob, "cpu_hours_unused", "cpu_efficiency_percent") == (7, 12.5)
    assert pick(alice, "mem_gib_hours_allocated", "mem_gib_hours_used") == (16, 12)
    assert pick(alice, "gpu_hours_allocated", "gpu_hours_used") == (2, None)
    assert bob["gpu_hours_allocated"] is None
    assert [each["account"] for each in usage(LINES, "--by", "Account")] == ["bio {x}", None]


def test_the_table_is_for_people(cli, save):
    lines = [*LINES, fields("job_sample", 9, cpus=None)]
    out = cli("usage", "--from", save("log", text_of(lines))).out.splitlines()
    assert out[2].split() == ["bob", "1", "8.0", "1.0", "7.0", "12%", "16.0", "12.0"]
    assert out[7].split() == ["alice", "2.0", "-", "-", "-", "2.0"]
    assert [note.endswith("1 of 3 runs.") for note in out[8:]] == [True] * 3


def test_gpu_time_that_was_not_seen_is_unmeasured_and_not_unused(usage):
    whole = fields(gpus=2, gpu_seconds=HOUR / 2, gpu_seen_seconds=HOUR)
    half_seen = fields(job=8, gpus=2, gpu_seconds=HOUR / 4, gpu_seen_seconds=HOUR / 2)
    (alice,) = usage([whole, half_seen, fields(job=9, gpus=1), fields(job=10, gpus=0)])
    assert pick(alice, "gpu_hours_allocated", "gpu_hours_used", "gpu_hours_unused") == (
        5,
        0.75,
        2.25,
    )
    assert alice["gpu_hours_unmeasured"] == 2
    assert pick(alice, "gpu_efficiency_percent", "runs_gpus_unmeasured") == (25, 1)


def test_each_run_of_a_requeued_job_and_each_node_counts_but_the_job_only_once(usage):
    (alice,) = usage([fields(), fields(host="n2"), fields(start=START + 2 * HOUR)])
    assert (*pick(alice, *HOURS), alice["runs"]) == ("alice", 1, 24, 24, 3)


def test_a_long_job_counts_without_its_start_or_without_its_end(usage):
    month = 30 * 24
    lines = [fields(seconds=month * HOUR), fields("job_sample", 8, seconds=month * HOUR)]
    assert pick(usage(lines)[0], "cpu_hours_allocated", "runs_unfinished") == (16 * month, 1)
    assert usage(lines, "--ended")[0]["cpu_hours_allocated"] == 8 * month


def test_an_end_that_was_missed_has_the_figures_of_the_last_sample(usage, cli, tmp_path):
    missed = fields(seconds=60, end_time=None, wall_seconds=None, complete=False, state="FAILED")
    (alice,) = usage([fields("job_sample"), missed])
    assert pick(alice, "cpu_hours_allocated", "runs_unfinished") == (8, 0)
    (report,) = cli("report", 7, "--json", "--from", tmp_path / "log").records
    assert pick(report, "cpu_seconds", "state", "running") == (8 * HOUR, "FAILED", False)


def test_cpu_time_that_was_not_read_is_not_counted_as_waste(usage):
    early = {"complete": False, "cpu_seconds": 6 * HOUR}
    (alice,) = usage([fields(**early, cpu_efficiency_percent=100), fields(job=8, **early)])
    assert pick(alice, "cpu_hours_used", "cpu_hours_unused", "runs_unmeasured") == (12, 0, 1)


def test_of_two_ends_with_one_key_the_complete_one_counts(usage, cli, tmp_path):
    again = fields(seconds=2 * HOUR, complete=False, cpu_seconds=None)
    assert pick(usage([fields(), again])[0], *HOURS) == ("alice", 1, 8, 8)
    (report,) = cli("report", 7, "--json", "--from", tmp_path / "log").records
    assert report["cpu_seconds"] == 8 * HOUR


def test_a_suspended_job_holds_its_memory_and_not_its_cpus(usage):
    (alice,) = usage([fields(suspended_seconds=HOUR / 2)])
    assert pick(alice, "cpu_hours_allocated", "mem_gib_hours_allocated") == (4, 16)


def test_what_is_unknown_is_null_and_counts_in_no_share(usage):
    (alice,) = usage([fields(cpus=None, mem_allocated_bytes=None)])
    assert pick(alice, *HOURS, "cpu_hours_unused") == ("alice", 1, None, 8, None)
    assert alice["runs_unlimited"] == 1
    (alice,) = usage([fields(cpu_seconds=None), fields(job=8, user=None)])
    assert pick(alice, "jobs", "cpu_efficiency_percent", "runs_unmeasured") == (2, 100, 1)


@pytest.mark.parametrize("since", [str(START + 2 * HOUR), "2026-09-21T16:13:20Z"])
def test_since_keeps_the_time_after_it(usage, since):
    lines = [fields(), fields(job=8, seconds=3 * HOUR), fields("job_sample", 9)]
    assert pick(usage(lines, "--since", since)[0], *HOURS) == ("alice", 1, 8, 8)


def test_a_period_cannot_begin_in_the_future(cli):
    assert "'2999-01-01' is in the future" in cli("usage", "--since", "2999-01-01").err


def test_the_daemons_answer_is_that_of_its_log(node, start, cli):
    daemon = start(node)
    jobs = [node.job(n, cpus="0-3", mem_mb=1024).set(cpu_seconds=HOUR, used=GIB) for n in (7, 8)]
    for job in jobs:
        job.step(0)
    daemon.wait_for("job_sample", job="8")
    jobs[0].remove()
    daemon.wait_for("job_ended")
    asked = cli("usage", "--json", "--socket", daemon.socket).records
    assert pick(asked[0], "jobs", "cpu_hours_used", "runs_unfinished") == (2, 2, 1)
    ended = ["usage", "--json", "--ended"]
    assert cli(*ended, "--socket", daemon.socket).out == cli(*ended, "--from", daemon.output).out


@given(st.lists(st.integers(0, 4), min_size=1, max_size=8), st.randoms(use_true_random=True))
def test_order_repeats_and_batches_make_no_difference(lives, chance):
    lines = [
        fields("job_sample", job, seconds=n * HOUR)
        for job, last in enumerate(lives)
        for n in range(last + 1)
    ]
    lines += [fields(job=job, seconds=last * HOUR) for job, last in enumerate(lives) if job % 2]
    mixed = msgspec.convert(chance.sample(lines * 2, 2 * len(lines)), list[JobLine])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(counting, "_LINES_AT_ONCE", chance.randint(1, 20))
        (alice,) = usage_of(counting.jobs_in(mixed, Period()), "user")
    assert (alice.jobs, alice.cpu_hours_allocated) == (len(lives), 8 * sum(lives))


def test_jobs_of_two_clusters_or_two_owners_with_one_id_are_two(usage, cli, save):
    lines = [
        fields(cluster="alpha"),
        fields(cluster="beta", cpus=2),
        fields(cluster="beta", host="n2", **BOB),
    ]
    assert [pick(each, *HOURS[:3]) for each in usage(lines, "--by", "cluster")] == [
        ("alpha", 1, 8),
        ("beta", 2, 10),
    ]
    lines[1]["host"] = "n3"
    log = save("both", text_of(lines))
    refusal = cli("report", 7, "--from", log)
    assert (refusal.status, "alpha and beta; choose one with --cluster" in refusal.err) == (2, True)
    assert "8 given" in cli("report", 7, "--cluster", "alpha", "--from", log).out
    assert "10 given" not in cli("report", 7, "--cluster", "beta", "--from", log).out
    assert cli("report", 7, "--cluster", "gamma", "--from", log).status == 1


def test_every_node_of_a_job_counts_for_the_account_that_one_of_them_was_told(usage):
    later = fields(host="n2", start=START + 9 * HOUR)
    lines = [fields(account="physics"), fields(host="n2", uid=None, user=None), later]
    assert [pick(each, *HOURS[:3]) for each in usage(lines, "--by", "account")] == [
        (None, 1, 8),
        ("physics", 1, 16),
    ]
    assert [each["name"] for each in usage(lines)] == ["alice"]


@pytest.mark.parametrize(
    ("flags", "jobs"),
    [
        (["--user", "bob"], ["8"]),
        (["--user", "1001"], ["7"]),
        (["--account", "bio {x}"], ["8"]),
        (["--account", "-"], ["7"]),
        (["--cluster", "other"], []),
    ],
)
def test_a_sum_and_the_listing_of_its_jobs_agree(usage, cli, tmp_path, flags, jobs):
    flags = [*flags, "--since", START + 900]
    groups = usage(LINES, *flags)
    listed = cli(
        "jobs", "--ended", "--json", "--sort", "end", *flags, "--from", tmp_path / "log"
    ).records
    assert [job["job"] for job in listed] == jobs
    for figure in ("cpu_hours_allocated", "cpu_hours_unused"):
        assert sum(job[figure] for job in listed) == sum(group[figure] for group in groups)


def test_ended_jobs_are_listed_by_their_ends_or_by_what_they_left_unused(cli, save):
    idle_gpu = fields(job=9, seconds=60, gpus=1, gpu_seconds=0, gpu_seen_seconds=60)
    command = ["jobs", "--ended", "--from", save("log", text_of([*LINES, idle_gpu]))]
    for order, first in (("end", "9"), ("unused", "8"), ("unused-gpu", "9")):
        assert cli(*command, "--json", "--sort", order).records[0]["job"] == first
    assert [job["job"] for job in cli(*command, "--json", "--job", "7,9").records] == ["9", "7"]
    assert cli(*command, "--sort", "unused").out.splitlines()[2].split()[:4] == [
        "8",
        "bob",
        "n1",
        "7.0",
    ]


@pytest.mark.parametrize(
    "name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "\uff1d1", 'a;=1,"b"']
)
def test_a_cell_of_csv_is_never_a_formula(cli, save, name):
    log = save("log", text_of([fields(account=name, cpu_seconds=0.0036)]))
    out = cli("usage", "--csv", "--by", "account", "--from", log).out
    (row,) = csv.DictReader(out.splitlines())
    assert out.splitlines()[1][:2] in ('"a', "\"'")
    assert row["account"].lstrip("'") == name.replace("\t", "\\t")
    assert pick(row, "jobs", "cpu_hours_used", "gpu_hours_used") == ("1", "0.000001", "")


@pytest.mark.parametrize(
    "arguments",
    [
        ["jobs", "--job", ""],
        ["steps", "--job", " ,"],
        ["usage", "--user", ""],
        ["jobs", "--ended", "--account", ""],
        ["cluster", "steps", "-w", "n1", "--job", ""],
    ],
)
def test_an_empty_filter_is_an_error_and_not_everything(cli, arguments):
    outcome = cli(*arguments)
    assert (outcome.status, "cannot be empty" in outcome.err) == (2, True)


def test_only_a_table_of_ended_jobs_has_a_limit(cli, save, monkeypatch):
    monkeypatch.setattr("agent.cli.commands.jobs.MAX_ROWS", 1)
    listing = ("jobs", "--ended", "--from", save("log", text_of(LINES)))
    assert "over a table's limit of 1; give --json" in cli(*listing).err
    assert len(cli(*listing, "--json").records) == 2


def test_energy_is_summed_where_it_is_known_and_the_rest_is_counted(usage, cli, save):
    def metered(job, kwh, **changes):
        made = {"energy_basis": "measured", "energy_seen_seconds": HOUR} | changes
        return fields(job=job, energy_joules=kwh * 3.6e6, **made)

    lines = [
        metered(7, 2, carbon_grams=500),
        metered(8, 1, energy_basis="apportioned"),
        metered(9, 0.5, energy_seen_seconds=HOUR / 2),
        fields(job=10),
        fields(job=11, **BOB),
    ]
    alice, bob = usage(lines)
    counts = ("runs_energy_unmeasured", "runs_energy_apportioned", "runs_carbon_unknown")
    assert pick(alice, "energy_kwh", "carbon_kg", *counts) == (3.5, 0.5, 2, 1, 2)
    assert pick(bob, "energy_kwh", "carbon_kg", *counts) == (None, None, 1, 0, 0)
    out = " ".join(cli("usage", "--from", save("log", text_of(lines))).out.split())
    assert "alice 3.5 0.500 With energy unknown, or known for only a part of their time: 3" in out


def test_energy_counts_in_the_period_in_which_it_was_drawn(usage):
    lines = [
        fields("job_sample", seconds=HOUR / 2, energy_joules=3.6e6),
        fields(energy_joules=4 * 3.6e6, carbon_grams=2000),
    ]
    edge = str(START + HOUR // 2)
    parts = [usage(lines, flag, edge)[0] for flag in ("--until", "--since")]
    assert [pick(part, "energy_kwh", "carbon_kg") for part in parts] == [(1, 0.5), (3, 1.5)]
