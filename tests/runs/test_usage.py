"""`usage`, and the reading of log files that it shares with `report`."""

import gzip
import json
import lzma

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.runs import usage as usage_module
from agent.runs.log_reader import MAX_LINE_BYTES, Tally, read_lines
from agent.runs.usage import JobLine, usage_of
from tests.support.nodes import GIB
from tests.support.records import HOUR, START, fields, text_of
from tests.support.running import node_agent, on_terminal, pick
from tests.support.shared import PROJECT

BOB = {"uid": "1002", "user": "bob", "account": "bio {x}"}
LINES = [
    fields("job_started", seconds=0),
    fields("job_sample", seconds=1800),
    fields("step_ended"),
    fields(gpus=2),
    fields(job=8, cpu_seconds=HOUR, **BOB),
    {"event": "node_sample", "host": "n1"},
]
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
    assert out[7].split() == ["alice", "2.0", "-", "-", "-"]
    assert [note.endswith("1 of 3 runs.") for note in out[8:]] == [True] * 3


def test_gpu_hours_are_those_seen_and_the_efficiency_is_over_the_time_seen(usage):
    whole = fields(gpus=2, gpu_seconds=HOUR / 2, gpu_seen_seconds=HOUR)
    half_seen = fields(job=8, gpus=2, gpu_seconds=HOUR / 4, gpu_seen_seconds=HOUR / 2)
    (alice,) = usage([whole, half_seen, fields(job=9, gpus=1), fields(job=10, gpus=0)])
    assert pick(alice, "gpu_hours_allocated", "gpu_hours_used", "gpu_hours_unused") == (5, 0.75, 3)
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
def test_since_keeps_the_jobs_that_ran_after_it(usage, since):
    lines = [fields(), fields(job=8, seconds=3 * HOUR), fields("job_sample", 9)]
    assert pick(usage(lines, "--since", since)[0], *HOURS) == ("alice", 1, 24, 24)


def each_line(form):
    return lambda text: "".join(form(line) + "\n" for line in text.splitlines()).encode()


@pytest.mark.parametrize(
    "save_as",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: gzip.compress(text[:900].encode()) + gzip.compress(text[900:].encode()),
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n\r\n").encode(),
        lambda text: b"Started node-agent.\n\xff\0\n" + text.rstrip().encode(),
        lambda text: ("".join(reversed(text.splitlines(True))) + text).encode(),
        each_line(lambda line: json.dumps(json.loads(line), sort_keys=True)),
        each_line(lambda line: f"Sep 21 14:13:20 n1 node-agent[812]: {line}"),
        each_line(lambda line: f'<30>1 2026-09-21T14:13:20Z n1 node-agent 812 - [a b="{{"] {line}'),
        each_line(lambda line: json.dumps({"_PID": "812", "MESSAGE": line, "_COMM": "x"})),
        each_line(lambda line: f"__CURSOR=s\nMESSAGE={line}\n"),
    ],
)
def test_a_log_gives_the_same_however_it_was_kept(cli, save, save_as):
    clean, kept = save("clean", text_of(LINES)), save("kept", save_as(text_of(LINES)))
    for command in (["usage", "--by", "account"], ["report", 7], ["report", 8]):
        expected = cli(*command, "--json", "--from", clean)
        assert expected.records
        assert cli(*command, "--json", "--from", kept) == expected


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (text_of([fields(job=9)])[:300] + "\n", "it is cut short"),
        (text_of([fields(job=9)])[:300], "it is cut short"),
        (text_of([fields(job=9, cpus="many")]), "$.cpus"),
        (text_of([fields(job=9, wall_seconds=-1)]), "$.wall_seconds"),
        (text_of([fields(job=9, user="x" * 2 * MAX_LINE_BYTES)]), "over the limit of 1 MiB"),
    ],
    ids=["cut", "cut and joined", "mistyped", "negative", "too long"],
)
def test_a_bad_line_is_named_and_costs_only_itself(cli, save, bad, cause):
    path = save("log", text_of([fields()]) + bad + text_of([fields(job=8)]))
    outcome = cli("usage", "--json", "--from", path)
    assert outcome.records[0]["jobs"] == 2
    assert f"{path}: line 2: " in outcome.err
    assert cause in outcome.err


def test_a_file_that_is_missing_or_cut_is_named_and_the_rest_is_summed(cli, save, tmp_path):
    cut = save("cut.gz", gzip.compress(text_of(LINES).encode())[:-4])
    outcome = cli("usage", "--from", tmp_path / "none", cut, tmp_path)
    assert (outcome.status, "bob" in outcome.out) == (1, True)
    for cause in ("none: No such file", "cut.gz: damaged gzip data", "Is a directory"):
        assert cause in outcome.err


@pytest.mark.parametrize(
    "form", [lambda t: lzma.compress(t.encode()), lambda t: t.encode("utf-16")]
)
def test_a_file_in_a_form_that_is_not_read_does_not_pass_for_an_empty_one(cli, save, form):
    outcome = cli("usage", "--from", save("empty", ""), path := save("log", form(text_of(LINES))))
    assert outcome.status == 1
    assert outcome.err.startswith(f"node-agent: {path}: it has no line of node-agent;")


def test_a_period_cannot_begin_in_the_future(cli):
    assert "'2999-01-01' is in the future" in cli("usage", "--since", "2999-01-01").err


def test_lines_from_before_there_were_job_lines_are_not_passed_over_in_silence(cli):
    outcome = cli("usage", "--from", PROJECT / "tests/data/released/cc826fb/lines.jsonl")
    assert (outcome.out, "from an older node-agent" in outcome.err) == (
        "No jobs were found.\n",
        True,
    )


def test_it_reads_a_pipe_and_shows_progress_on_a_terminal(save):
    assert "bob" in node_agent("usage", "--from", "-", input=text_of(LINES)).stdout
    assert "Reading" in on_terminal("usage", "--from", save("log", text_of(LINES)))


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
    assert cli(*ended, "--socket", daemon.socket) == cli(*ended, "--from", daemon.output)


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
        patch.setattr(usage_module, "_LINES_AT_ONCE", chance.randint(1, 20))
        (alice,) = usage_of(mixed, "user")
    assert (alice.jobs, alice.cpu_hours_allocated) == (len(lives), 8 * sum(lives))


@given(st.lists(st.binary() | st.sampled_from([b'{"event":"job_ended"', b'"MESSAGE"', b"{", b"}"])))
def test_no_bytes_can_hide_the_line_that_follows_them(tmp_path_factory, junk):
    path = tmp_path_factory.getbasetemp() / "junk"
    path.write_bytes(b" " + b"".join(junk) + b"\n" + text_of([fields()]).encode())
    parsers = {b"job_ended": msgspec.json.Decoder(JobLine).decode}
    assert [line.job for line in read_lines([str(path)], parsers, Tally())] == ["7"]
