import gzip
import os
import re

import pytest
from dirq.QueueSimple import QueueSimple
from hypothesis import given
from hypothesis import strategies as st

from agent.lsf import apel
from agent.lsf.framing import MAX_RECORD_BYTES, Framer
from agent.lsf.jobs import Accounting, parse_job
from tests.support import shared
from tests.support.lsf import record
from tests.support.running import node_agent, on_terminal, parse_lines, pick
from tests.support.schema import assert_valid

GENERATED = shared.PROJECT / "tests/data/generated.acct"
SITE = ("--site", "TEST-SITE", "--machine", "lsf.example.org")
MODES = {"default": (), "mpi": ("--mpi",), "scaled": ("--scale-host-factor",)}
APEL_NAMES = {
    "JobName": "LocalJobId",
    "LocalUserID": "LocalUserId",
    "StopTime": "EndTime",
    "Infrastructure": "InfrastructureDescription",
}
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


@pytest.fixture
def parse(cli, save):
    return lambda content, *flags: cli("lsf", "parse", save("acct", content), *flags)


def expectations(file, mode):
    rows = parse_lines((shared.SHARED / "lsf/expected.jsonl").read_text())
    return [
        (row, row.get("correct", {}).get(mode) or row["apel"][mode])
        for row in rows
        if row["file"] == file.name
    ]


def apel_records(text):
    """As APEL's loader reads them: split at every %%, and then into lines."""
    body = re.sub(r"^APEL-individual-job-message: v0.3\n", "", text, flags=re.MULTILINE)
    *records, rest = body.split("%%")
    assert rest.strip() == ""
    return [dict(line.split(": ", 1) for line in each.strip("\n").splitlines()) for each in records]


def pieces_of(*chunks):
    framer = Framer()
    return [piece for chunk in chunks for piece in framer.feed(chunk)] + framer.finish()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("file", shared.files("lsf/*.acct"))
def test_apel_records_are_the_expected_ones(cli, file, mode):
    expected = expectations(file, mode)
    outcome = cli("lsf", "parse", file, "--format", "apel", *SITE, *MODES[mode])
    started = [
        each["record"]
        for _, each in expected
        if each["outcome"] == "record" and each["record"]["StartTime"]
    ]
    assert apel_records(outcome.out) == [
        {APEL_NAMES.get(key, key): str(value) for key, value in each.items() if value is not None}
        | {"InfrastructureType": "local", "CpuDuration": str(each["CpuDuration"] or 0)}
        for each in started
    ]
    bad_lines = [row["line"] for row, each in expected if each["outcome"] == "error"]
    assert list(map(int, re.findall(rf"{file}: line (\d+): ", outcome.err))) == bad_lines
    assert outcome.status == bool(bad_lines)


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
    (tmp_path / "cut.gz").write_bytes(gzip.compress(record(2).encode())[:-4])
    files = ("absent", "-", tmp_path / "cut.gz")
    done = node_agent("lsf", "parse", *files, "--config", os.devnull, input="junk\n" + record(1))
    assert (done.returncode, [line["job"] for line in parse_lines(done.stdout)]) == (1, ["1", "2"])
    absent, junk, cut, summary = done.stderr.splitlines()
    assert absent == "node-agent: absent: No such file or directory"
    assert junk == "node-agent: standard input: line 1: not a record: 'junk'"
    assert "cut.gz: damaged gzip data" in cut
    assert summary == "node-agent: 2 jobs, 2 unreadable files, 1 bad record"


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


@pytest.mark.parametrize("filler", [b"x" * 65536, b"x" * 65535 + b"\n"], ids=["line", "quote"])
def test_an_endless_line_or_quote_is_one_error_and_is_not_kept(filler):
    framer = Framer()
    for chunk in [b'"JOB_FINISH" "10.1" "', *[filler] * 200]:
        assert framer.feed(chunk) == []
    buffers = [each for each in vars(framer).values() if isinstance(each, bytes | bytearray)]
    assert sum(map(len, buffers)) < 1.1 * MAX_RECORD_BYTES
    (_, fault), (_, good) = framer.feed(b"\n" + record().encode())
    assert (fault, good) == ("longer than the limit of 4 MiB", record().encode().strip())


@given(st.integers(1, 3000))
def test_how_the_bytes_arrive_makes_no_difference(size):
    data = GENERATED.read_bytes()
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    assert pieces_of(*chunks) == pieces_of(data)


NASTY = st.text(st.sampled_from('"% \n\r\\:a\u2028\x85') | st.characters(codec="utf-8"), min_size=1)


@given(NASTY, NASTY, NASTY)
def test_a_users_text_stays_text_and_adds_no_apel_key_or_record(user, queue, command):
    ((_, piece),) = pieces_of(record(user=user, queue=queue, command=command).encode())
    job = parse_job(piece, Accounting("S"))
    assert (job.user, job.queue, job.processors) == (user, queue, 1)
    plain = parse_job(record().encode(), Accounting("S"))
    ours, usual = (
        apel_records(apel.message([each], mpi=True, level=None).decode()) for each in (job, plain)
    )
    assert [list(each) for each in ours] == [list(each) for each in usual]


@given(st.integers(0, len(record()) - 1), st.text('" 0-e.*', max_size=3))
def test_a_damaged_record_is_a_job_or_a_reason(place, damage):
    try:
        parse_job((record()[:place] + damage + record()[place + 1 :]).encode(), Accounting())
        reason = "none"
    except ValueError as error:
        reason = str(error)
    assert re.fullmatch(r"none|.*: expected .*|the (record|job) ends .*|its .*", reason)


def test_messages_of_1000_records_go_into_the_queue_that_ssm_reads(parse, tmp_path):
    flags = ("--site", "S", "--service-level", "HEPscore23=12.5")
    outcome = parse("".join(map(record, range(1500))), *flags, "--outgoing", tmp_path / "outgoing")
    assert outcome == (0, "", "node-agent: 1500 jobs, 2 messages\n")
    queue = QueueSimple(str(tmp_path / "outgoing"))
    messages = [apel_records(queue.get(name).decode()) for name in queue if queue.lock(name)]
    assert sorted(map(len, messages)) == [500, 1000]
    assert pick(messages[0][0], "ServiceLevelType", "ServiceLevel") == ("hepscore23", "12.5")


def test_apel_needs_a_site_and_a_queue_that_can_be_written(parse):
    assert parse(record(), "--format", "apel").status == 2
    assert parse(record(), "--format", "apel", "--site", " ").status == 2
    unqueued = parse(record(), "--site", "S", "--outgoing", "/dev/null/q")
    assert "cannot queue a message in /dev/null/q" in unqueued.err


def test_the_lines_have_the_configs_host(cli, save):
    (job,) = cli("lsf", "parse", save("lsb.acct", record()), config="host: head%s").records
    assert job["host"] == "head%s"


def test_a_terminal_gets_progress_and_a_summary():
    written = on_terminal("lsf", "parse", GENERATED, "--config", os.devnull)
    assert "Reading" in written
    assert "48 jobs, " in written


@pytest.mark.parametrize(("cut", "jobs", "status"), [(4, "0123", 0), (2, "023", 1), (90, "023", 1)])
def test_a_cut_record_does_not_swallow_the_next(parse, cut, jobs, status):
    done = parse(record(0) + record(1)[:-cut] + record(2) + record(3))
    assert ("".join(job["job"] for job in parse_lines(done.out)), done.status) == (jobs, status)


@pytest.mark.parametrize("text", [record().replace(" 1001 ", " 1-5 "), record(index="--")])
def test_a_misplaced_minus_is_a_bad_record(text):
    with pytest.raises(ValueError, match="expected a whole number"):
        parse_job(text.encode(), Accounting())
