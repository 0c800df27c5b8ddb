import gzip
import os
import re
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.lsf.framing import MAX_RECORD_BYTES
from agent.lsf.jobs import Accounting, parse_job
from tests.support import shared
from tests.support.lsf import GENERATED, MODES, SITE, expectations, record
from tests.support.running import node_agent, on_terminal, parse_lines, pick
from tests.support.schema import assert_valid

OURS_IN_APEL = {
    "job": "JobName",
    "user": "LocalUserID",
    "queue": "Queue",
    "start_time": "StartTime",
    "end_time": "StopTime",
    "wall_seconds": "WallDuration",
    "cpu_seconds": "CpuDuration",
    "site": "Site",
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("file", shared.files("lsf/*.acct"))
def test_json_lines_have_the_same_figures_and_always_the_real_slots(cli, file, mode):
    lines = parse_lines(cli("lsf", "parse", file, *SITE, *MODES[mode]).out)
    assert_valid(lines)
    expected = [
        (row["lsf"], each["record"])
        for row, each in expectations(file, mode)
        if each["outcome"] == "record"
    ]
    for line, (raw, wanted) in zip(lines, expected, strict=True):
        assert pick(line, *OURS_IN_APEL) == pick(wanted, *OURS_IN_APEL.values())
        assert line["mem_peak_bytes"] == (wanted["MemoryReal"] * 1024 or None)
        assert (line["swap_peak_bytes"] or 0) == wanted["MemoryVirtual"] * 1024
        slots = raw["exec_slots"]
        assert line["slots"] == slots
        assert pick(line, "processors", "node_count") == (sum(slots.values()), len(slots))
        assert line["array_index"] == (str(raw["idx"]) if raw["idx"] else None)
        assert line["project"] == (raw["project"] or None)


def test_a_line_has_each_field_in_its_place_and_no_command(parse):
    text = record(7, hosts=("2*a", "b", "a"), index=3, status=32, exit=256, command="SECRET")
    (line,) = parse(text, "--site", "S", "--machine", "M").records
    assert {key: line[key] for key in list(line)[7:]} == {
        "job": "7",
        "array_index": "3",
        "job_key": "7[3]@1700003700",
        "user": "alice",
        "uid": "1001",
        "queue": "normal",
        "project": "physics",
        "status": "exited",
        "exit_code": 1,
        "exit_signal": None,
        "submit_time": 1700000040,
        "start_time": 1700000100,
        "end_time": 1700003700,
        "wall_seconds": 3600,
        "cpu_seconds": 32,
        "host_factor": 2.5,
        "mem_peak_bytes": 2**21,
        "swap_peak_bytes": 2**22,
        "processors": 4,
        "node_count": 2,
        "slots": {"a": 3, "b": 1},
        "site": "S",
        "machine": "M",
        "slots_here": None,
        "cpu_scaling": None,
        "cpu_clamped": None,
    }


@pytest.mark.parametrize(
    ("status", "wait", "expected"),
    [
        (64, 0, ("done", 0, None)),
        (192, 0, ("done", 0, None)),
        (32, 9, ("exited", None, 9)),
        (32, 0, ("exited", None, None)),
    ],
)
def test_a_jobs_end_is_told_from_its_status_and_wait_status(parse, status, wait, expected):
    (job,) = parse(record(status=status, exit=wait)).records
    assert pick(job, "status", "exit_code", "exit_signal") == expected


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress,
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n\r\n"),
        bytes.strip,
    ],
    ids=["gzip", "bom", "crlf", "no-last-newline"],
)
def test_a_file_as_people_save_it_is_the_clean_one(parse, saved):
    clean = (record(1) + record(2)).encode()
    jobs = [pick(line, "job", "swap_peak_bytes") for line in parse(saved(clean)).records]
    assert jobs == [("1", 2**22), ("2", 2**22)]


def test_standard_input_is_read_and_a_bad_file_costs_only_itself(tmp_path):
    others = '"EVENT_ADRSV_FINISH" "10.1" 1\n' * 20_000
    (tmp_path / "cut.gz").write_bytes(gzip.compress((record(2) + others).encode())[:-4])
    files = ("absent", "-", tmp_path / "cut.gz")
    done = node_agent("lsf", "parse", *files, "--config", os.devnull, input="junk\n" + record(1))
    assert (done.returncode, [line["job"] for line in parse_lines(done.stdout)]) == (1, ["1", "2"])
    absent, junk, cut, summary = done.stderr.splitlines()
    assert absent == "node-agent: absent: No such file or directory"
    assert junk == "node-agent: standard input: line 1: not a record: 'junk'"
    assert "cut.gz: damaged or unreadable" in cut
    assert summary.startswith("node-agent: 2 jobs, 2 unreadable files, 1 bad record, ")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (record(memory="1-2"), "maxRMem: expected a whole number, found '1-2'"),
        (record(start="soon"), "startTime: expected a whole number, found 'soon'"),
        (
            record().replace("30.25", "1e999"),
            "its times, with a host factor of 1, are out of range",
        ),
        (
            record().replace('"f" 0 1', '"f" 0 2'),
            "execHosts (2 of 2): expected a quoted host, found '64'",
        ),
        (record(end=1700000090), "the job ends 10 s before it starts"),
    ],
    ids=["memory", "start", "huge", "hosts", "backwards"],
)
def test_a_bad_record_is_named_with_its_cause(parse, text, cause):
    outcome = parse(record(1) + text + record(3))
    assert f"acct: line 2: {cause}\n" in outcome.err
    assert (outcome.status, len(parse_lines(outcome.out))) == (1, 2)


@given(st.integers(0, len(record()) - 1), st.text('" 0-e.*', max_size=3))
def test_a_damaged_record_is_a_job_or_a_reason(place, damage):
    try:
        parse_job((record()[:place] + damage + record()[place + 1 :]).encode(), Accounting())
        reason = "none"
    except ValueError as error:
        reason = str(error)
    assert re.fullmatch(r"none|.*: expected .*|the (record|job) ends .*|its .*", reason)


def test_the_lines_have_the_configs_host(cli, save):
    (job,) = cli("lsf", "parse", save("lsb.acct", record()), config="host: head%s").records
    assert job["host"] == "head%s"


def test_a_terminal_gets_progress_and_a_summary():
    written = on_terminal("lsf", "parse", GENERATED, "--config", os.devnull)
    assert "Reading" in written
    assert "48 jobs, " in written


@pytest.mark.parametrize("text", [record().replace(" 1001 ", " 1-5 "), record(index="--")])
def test_a_misplaced_minus_is_a_bad_record(text):
    with pytest.raises(ValueError, match="expected a whole number"):
        parse_job(text.encode(), Accounting())


@pytest.mark.parametrize("count", [1, 999, 1000, 1001, 40_000])
def test_a_long_record_is_read_as_a_short_one(count):
    text = record(user='a"' * count, command='"' * count, hosts=["n1", "2*n2"] * count)
    job = parse_job(text.encode(), Accounting())
    assert (job.user, job.slots) == ('a"' * count, {"n1": count, "n2": 2 * count})
    assert job.swap_peak_bytes == 2**22
    assert parse_job(record(command="x" * 2 * count, hosts=()).encode(), Accounting()).slots == {}


@pytest.mark.parametrize("memory", [2048, "bad"])
@pytest.mark.parametrize(
    "fields",
    [{"command": '"' * (MAX_RECORD_BYTES // 8)}, {"hosts": ["n1"] * (MAX_RECORD_BYTES // 80)}],
    ids=["quotes", "hosts"],
)
def test_a_long_record_takes_a_small_multiple_of_its_size(fields, memory):
    data = record(memory=memory, **fields).encode()
    tracemalloc.start()
    with suppress(ValueError):
        parse_job(data, Accounting())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 25 * len(data)
