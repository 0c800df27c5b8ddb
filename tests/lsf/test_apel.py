"""APEL takes every message: the limits here are those that its loader was seen to have."""

import re
import time

import pytest
from dirq.QueueSimple import QueueSimple
from hypothesis import given
from hypothesis import strategies as st

from agent.lsf import apel
from agent.lsf.jobs import Accounting, parse_job
from tests.support import shared
from tests.support.lsf import MODES, SITE, expectations, pieces_of, record
from tests.support.running import pick

LEVEL = ("--service-level", "hepscore23=12.5")
LARGEST = 2**31 - 1
APEL_NAMES = {
    "JobName": "LocalJobId",
    "LocalUserID": "LocalUserId",
    "StopTime": "EndTime",
    "Infrastructure": "InfrastructureDescription",
}


def apel_records(text):
    """As APEL's loader reads them: split at every %%, and then into lines."""
    body = re.sub(r"^APEL-individual-job-message: v0.3\n", "", text, flags=re.MULTILINE)
    *records, rest = body.split("%%")
    assert rest.strip() == ""
    return [dict(line.split(": ", 1) for line in each.strip("\n").splitlines()) for each in records]


@pytest.fixture
def export(parse):
    return lambda text, *flags: parse(text, "--format", "apel", *SITE, *LEVEL, *flags)


def ids_in(outcome):
    return [each["LocalJobId"] for each in apel_records(outcome.out)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("file", shared.files("lsf/*.acct"))
def test_apel_records_are_the_expected_ones(cli, file, mode):
    wanted, bad_lines = [], []
    for row, expected in expectations(file, mode):
        fields = expected.get("record")
        if expected["outcome"] == "error":
            bad_lines.append(row["line"])
        elif not (fields and fields["StartTime"]):
            continue
        elif fields["MemoryReal"] > LARGEST or fields["StopTime"] > time.time():
            bad_lines.append(row["line"])
        else:
            index = f"[{row['lsf']['idx']}]" if row["lsf"]["idx"] else ""
            known = {key: str(value) for key, value in fields.items() if value is not None}
            wanted.append(
                {APEL_NAMES.get(key, key): value for key, value in known.items()}
                | {"InfrastructureType": "local", "CpuDuration": str(fields["CpuDuration"] or 0)}
                | {"LocalJobId": fields["JobName"] + index}
            )
    outcome = cli("lsf", "parse", file, "--format", "apel", *SITE, *MODES[mode])
    assert apel_records(outcome.out) == wanted
    assert list(map(int, re.findall(rf"{file}: line (\d+): ", outcome.err))) == bad_lines
    assert outcome.status == bool(bad_lines)


def test_elements_of_an_array_that_end_together_have_ids_of_their_own(export):
    text = record(500, index=1) + record(500, index=2) + record(501)
    assert ids_in(export(text)) == ["500[1]", "500[2]", "501"]


def ending_in(hours):
    end = int(time.time()) + 3600 * hours
    return record(2, start=end - 60, end=end)


def with_cpu(seconds):
    return record(2).replace("30.25 1.5", f"{seconds} 0")


def with_slots(count):
    return record(2, hosts=("999999999*a", "999999999*b", f"{count - 1999999998}*c"))


@pytest.mark.parametrize(
    ("key", "text", "largest"),
    [
        ("EndTime", lambda days: ending_in(23 * days), 1),
        ("CpuDuration", with_cpu, LARGEST),
        ("Processors", with_slots, LARGEST),
        ("MemoryReal", lambda kb: record(2, memory=kb), LARGEST),
        ("MemoryVirtual", lambda kb: record(2, swap=kb), LARGEST),
        ("Queue", lambda length: record(2, queue="q" * length), 100),
        ("Queue", lambda length: record(2, queue="\t" * length), 50),
        ("LocalUserId", lambda length: record(2, user="u" * length), 255),
    ],
)
def test_a_record_that_would_spoil_its_message_is_left_out_and_reported(export, key, text, largest):
    taken = export(text(largest), "--mpi")
    assert (ids_in(taken), taken.status, taken.err) == (["2"], 0, "")
    outcome = export(record(1) + text(largest + 1) + record(3), "--mpi")
    assert (ids_in(outcome), outcome.status) == (["1", "3"], 1)
    assert re.search(rf"acct: line 2: job 2 is left out: \w+ {key}\b", outcome.err)
    assert outcome.err.endswith("2 jobs, 1 bad record, 1 message\n")


def test_a_wall_time_that_scaling_makes_too_large_is_left_out(export):
    outcome = export(record(start=1), "--scale-host-factor")
    assert (outcome.out, outcome.status) == ("", 1)
    assert "its WallDuration, 4250009247, is above" in outcome.err


def test_a_name_that_is_not_ascii_is_escaped_for_ssm(export):
    (fields,) = apel_records(export(record(user="jos\xe9", queue="\u961f%%")).out)
    assert pick(fields, "LocalUserId", "Queue") == (r"jos\xe9", r"\u961f%25%25")


NASTY = st.text(
    st.sampled_from('"% \n\r\\:a\u2028\x85') | st.characters(codec="utf-8"), min_size=1, max_size=10
)


@given(NASTY, NASTY, NASTY)
def test_a_users_text_stays_text_and_adds_no_apel_key_or_record(user, queue, command):
    def keys(job):
        message = apel.message([apel.record(job, mpi=True, level=None)])
        return [list(each) for each in apel_records(message.decode("ascii"))]

    ((_, piece),) = pieces_of(record(user=user, queue=queue, command=command).encode())
    job = parse_job(piece, Accounting("S"))
    assert (job.user, job.queue, job.processors) == (user, queue, 1)
    assert keys(job) == keys(parse_job(record().encode(), Accounting("S")))


def test_messages_of_1000_records_go_into_the_queue_that_ssm_reads(parse, tmp_path):
    flags = ("--site", "S", "--service-level", "HEPscore23=12.5")
    outcome = parse("".join(map(record, range(1500))), *flags, "--outgoing", tmp_path / "outgoing")
    assert outcome == (0, "", "node-agent: 1500 jobs, 2 messages\n")
    queue = QueueSimple(str(tmp_path / "outgoing"))
    messages = [apel_records(queue.get(name).decode()) for name in queue if queue.lock(name)]
    assert sorted(map(len, messages)) == [500, 1000]
    assert pick(messages[0][0], "ServiceLevelType", "ServiceLevel") == ("hepscore23", "12.5")


def test_with_no_service_level_nothing_is_queued_and_printing_warns(parse, tmp_path):
    refused = parse(record(), *SITE, "--outgoing", tmp_path / "outgoing")
    assert (refused.status, (tmp_path / "outgoing").exists()) == (2, False)
    assert "--service-level, or set lsf.service_level" in refused.err
    printed = parse(record(), *SITE, "--format", "apel")
    assert (printed.status, ids_in(printed)) == (0, ["1"])
    assert printed.err.startswith("node-agent: warning: APEL needs a service level")


@pytest.mark.parametrize(
    ("flags", "level"), [((), ("si2k", "2500.0")), (LEVEL, ("hepscore23", "12.5"))]
)
def test_the_service_level_is_the_flags_or_else_the_configs(cli, save, flags, level):
    config = "lsf: {site: S, service_level: SI2K = 2500}"
    outcome = cli("lsf", "parse", save("acct", record()), "--format", "apel", *flags, config=config)
    (fields,) = apel_records(outcome.out)
    assert (pick(fields, "ServiceLevelType", "ServiceLevel"), outcome.err) == (level, "")


@pytest.mark.parametrize("level", ["custom=1", "si2k", "si2k=nan", "si2k=0", "si2k=9999999.9995"])
def test_a_service_level_that_apel_cannot_hold_is_refused(cli, export, level):
    assert export(record(), "--service-level", level).status == 2
    checked = cli("config", "show", config=f"lsf: {{service_level: {level}}}")
    assert (checked.status, "lsf.service_level: expected" in checked.err) == (2, True)


@pytest.mark.parametrize(
    ("flag", "name", "cause"),
    [
        ("--site", " ", "need --site"),
        ("--site", "None", "as no site"),
        ("--site", "NULL", "as no site"),
        ("--site", "s" * 256, "limit of 255"),
        ("--machine", "m" * 256, "limit of 255"),
    ],
    ids=["blank", "none", "null", "long-site", "long-machine"],
)
def test_a_name_that_would_spoil_every_record_is_refused_at_once(export, flag, name, cause):
    outcome = export(record(), flag, name)
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err


def test_a_queue_that_cannot_be_written_is_named(export):
    assert (
        "cannot queue a message in /dev/null/q" in export(record(), "--outgoing", "/dev/null/q").err
    )
