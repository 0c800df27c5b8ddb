"""The reading of log files, which `usage`, `jobs` and `report` share."""

import bz2
import gzip
import io
import json
import lzma

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from xopen import xopen

from agent.runs.job_line import JobLine
from agent.runs.log_files import MAX_LINE_BYTES, Tally
from agent.runs.log_reader import read_lines
from tests.support.records import LINES, fields, record, text_of
from tests.support.running import node_agent, on_terminal
from tests.support.shared import PROJECT

NEWER = {"schema": 2, "cpus_source": "oracle", "mem_source": "oracle", "later": {"a": [-1]}}


def zstd_of(data):
    with xopen(packed := io.BytesIO(), "wb", format="zst", threads=0) as stream:
        stream.write(data)
    return packed.getvalue()


def each_line(form):
    return lambda text: "".join(form(line) + "\n" for line in text.splitlines()).encode()


@pytest.mark.parametrize(
    "save_as",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: gzip.compress(text[:900].encode()) + gzip.compress(text[900:].encode()),
        lambda text: lzma.compress(text.encode()),
        lambda text: bz2.compress(text.encode()),
        lambda text: zstd_of(text.encode()),
        each_line(lambda line: json.dumps({"timestamp": "now", "message": f"n1: {line}"})),
        each_line(lambda line: json.dumps({"log": f"{line}\n", "labels": {"a": "b"}})),
        each_line(lambda line: json.dumps(json.loads(line) | NEWER, separators=(",", ":"))),
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n\r\n").encode(),
        lambda text: b"Started node-agent.\n\xff\n" + text.rstrip().encode(),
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
        outcome = cli(*command, "--json", "--from", kept)
        assert outcome._replace(out=outcome.out.replace("oracle", "job")) == expected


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
    assert (outcome.status, json.loads(outcome.out)["jobs"]) == (1, 2)
    assert f"{path}: line 2: " in outcome.err
    assert cause in outcome.err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"job_key": ""}, "no job_key"),
        ({"cpus": -1}, "cpus is not within"),
        ({"host": 1}, "$.host"),
    ],
)
def test_a_report_checks_a_line_that_has_every_field(cli, save, change, cause):
    bad = msgspec.to_builtins(record(host="n2")) | change
    outcome = cli("report", 7, "--json", "--from", save("log", text_of([fields(), bad])))
    assert (outcome.status, outcome.out.count("\n"), cause in outcome.err) == (1, 1, True)


def test_a_file_that_is_missing_or_cut_is_named_and_the_rest_is_summed(cli, save, tmp_path):
    cut = save("cut.gz", gzip.compress(text_of(LINES * 500).encode())[:-4])
    outcome = cli("usage", "--from", tmp_path / "none", cut, tmp_path)
    assert (outcome.status, "bob" in outcome.out) == (1, True)
    for cause in ("none: No such file", "cut.gz: damaged or unreadable", "Is a directory"):
        assert cause in outcome.err


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        (lambda text: text.encode("utf-16"), "it has no line of node-agent"),
        (lambda text: gzip.compress(gzip.compress(text.encode())), "it has no line of node-agent"),
        (lambda text: "Started node-agent, on an event.\n", "it has no line of node-agent"),
        (lambda text: text + json.dumps(fields(), indent=2), "it has records on several lines"),
        (lambda text: text.encode() + gzip.compress(text.encode()), "line 7: it is not text"),
        (lambda text: gzip.compress(text.encode()) + text.encode(), "damaged"),
        (lambda text: lzma.compress(text.encode()) + b"more\n", "damaged"),
        (lambda text: bz2.compress(text.encode()) + gzip.compress(b"more"), "damaged"),
        (lambda text: text + '{"_COMM":"node-agent","MESSAGE":null}', "journalctl left out 1 long"),
    ],
)
@pytest.mark.parametrize("command", [["usage"], ["jobs", "--ended"], ["report", 7]])
def test_a_file_that_is_not_read_whole_is_named(cli, save, command, form, cause):
    good, path = save("good", text_of(LINES)), save("log", form(text_of(LINES)))
    outcome = cli(*command, "--from", good, path)
    assert (outcome.status, "alice" in outcome.out) == (1, True)
    assert f"node-agent: {path}: {cause}" in outcome.err


def test_what_costs_no_job_is_named_and_is_no_failure(cli, save):
    others = '{"SYSLOG_IDENTIFIER":"sshd","MESSAGE":null}\n'
    live = save("live", others + text_of([*LINES, fields("job_sample")])[:-20])
    empty, idle = save("empty", ""), save("idle", text_of(LINES[-1:]))
    outcome = cli("usage", "--from", live, empty, idle)
    assert outcome.status == 0
    assert f"{live}: line 8: it is cut short" in outcome.err
    assert f"no line of a job in {empty}, {idle}" in outcome.err


def test_a_pipe_that_gives_nothing_is_a_failure():
    done = node_agent("usage", "--from", "-", input="")
    assert (done.returncode, "standard input: it has no line" in done.stderr) == (1, True)


def test_a_log_with_only_lines_of_steps_is_not_passed_over_in_silence(cli):
    outcome = cli("usage", "--from", PROJECT / "tests/data/released/cc826fb/lines.jsonl")
    assert (outcome.out, "no line of a job in" in outcome.err) == (
        "No jobs were found.\n",
        True,
    )


def test_it_reads_a_pipe_and_shows_progress_on_a_terminal(save):
    assert "bob" in node_agent("usage", "--from", "-", input=text_of(LINES)).stdout
    assert "Reading" in on_terminal("usage", "--from", save("log", text_of(LINES)))


@given(st.lists(st.binary() | st.sampled_from([b'{"event":"job_ended"', b'"MESSAGE"', b"{", b"}"])))
def test_no_bytes_can_hide_the_line_that_follows_them(tmp_path_factory, junk):
    path = tmp_path_factory.getbasetemp() / "junk"
    path.write_bytes(b" " + b"".join(junk) + b"\n" + text_of([fields()]).encode())
    parsers = {b"job_ended": msgspec.json.Decoder(JobLine).decode}
    assert [line.job for line in read_lines([str(path)], parsers, Tally())] == ["7"]
