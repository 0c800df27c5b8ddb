"""`node-agent mail`, run as slurmctld runs it. The lab has the real slurmctld."""

import email
import email.policy
import signal
import time
from types import SimpleNamespace

import pytest

from agent.cli.commands import mail
from agent.formats.words import zoned_time
from tests.support.advice import serial
from tests.support.records import BOB, HOUR
from tests.support.running import program

SUBJECT = "Slurm Job_id=7 Name=md Ended, Run time 01:00:00, COMPLETED, ExitCode 0"
NOW = int(time.time())
RECENT = {"start": NOW - HOUR, "cluster": "lab"}
ENDED = {
    "SLURM_CLUSTER_NAME": "lab",
    "SLURM_JOB_EXIT_CODE2": "0:0",
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_MAIL_TYPE": "Ended",
    "SLURM_JOB_NAME": "md",
    "SLURM_JOB_NODELIST": "n1",
    "SLURM_JOB_START_TIME": str(NOW - HOUR),
    "SLURM_JOB_STATE": "COMPLETED",
    "SLURM_JOB_UID": "1001",
}
PLAIN = [("mail", ["-s", SUBJECT, "alice"], "")]


@pytest.fixture
def hub(start_hub):
    return start_hub()


@pytest.fixture
def send(hub, cli, tmp_path, monkeypatch):
    """Gives the name, the arguments and the input of each program that took a mail."""

    def send(subject=SUBJECT, to="alice", *, failing=(), wait=0, status=0, via=hub, **told):
        for name in ("mail", "sendmail"):
            taken = 'printf "%s\\n" "$@" >"$0.arguments"; /bin/cat >"$0.input"'
            program(tmp_path / name, "exit 75" if name in failing else taken)
        monkeypatch.setattr(mail, "WAIT_SECONDS", wait)
        for name, value in (ENDED | told | {"PATH": str(tmp_path)}).items():
            monkeypatch.setenv(name, value)
        assert cli("mail", "--socket", via.socket, "-s", subject, to).status == status
        sent = []
        for file in tmp_path.glob("*.arguments"):
            sent.append(
                (file.stem, file.read_text().splitlines(), file.with_suffix(".input").read_text())
            )
            file.unlink()
        return sent

    return send


def opened(sent):
    ((name, _, text),) = sent
    assert name == "sendmail"
    return email.message_from_bytes(text.encode(), policy=email.policy.default)


def body_of(sent):
    return " ".join(opened(sent).get_content().split())


def test_the_mail_has_the_findings_and_the_pages_address_but_signs_no_one_in(hub, send, cli):
    hub.send(serial(name="md", **RECENT))
    sent = send(to="alice, Bob <b.o+b@example.org>")
    assert sent[0][1] == ["-i", "alice", "b.o+b@example.org"]
    assert opened(sent)["Subject"] == SUBJECT
    (record,) = cli("report", 7, "--json", "--socket", hub.socket).records
    body = body_of(sent)
    assert record["advice"]
    assert all(advice in body for advice in record["advice"])
    assert "same work: --cpus-per-task=1 --mem=1300M" in body
    assert f"from {zoned_time(NOW - HOUR)}" in body
    assert body.endswith(f"https://127.0.0.1:{hub.port}/job?id=7&cluster=lab")


def test_a_login_nodes_agent_gives_the_same_mail(hub, send, join):
    hub.send(serial(**RECENT))
    assert body_of(send(via=join(hub, "login", "--login"), wait=60)) == body_of(send())


def test_it_waits_for_every_node_and_tells_what_only_slurm_knows(hub, send, monkeypatch):
    untold = {"state": None, "nodes": None, **RECENT}
    arrivals = [serial(event="job_sample", **untold), serial(**untold), serial(host="n2", **untold)]
    clock = SimpleNamespace(**vars(time) | {"sleep": lambda _: hub.send(arrivals.pop(0))})
    monkeypatch.setattr(mail, "time", clock)
    failed = {"MAIL_TYPE": "Failed", "STATE": "FAILED", "EXIT_CODE2": "3:0", "NODELIST": "n[1-2]"}
    body = body_of(send(wait=60, **{f"SLURM_JOB_{name}": failed[name] for name in failed}))
    assert body.startswith("Job 7 (md) of alice on n[1-2] ")
    assert "It failed (FAILED, exit code 3)" in body
    assert "Ask for" not in body


@pytest.mark.parametrize(("nodes", "event"), [("n1,n2", "job_ended"), ("n1", "job_sample")])
def test_a_job_of_which_an_end_has_not_come_is_not_told_to_ask_for_less(hub, send, nodes, event):
    hub.send(serial(event=event, state=None, nodes=None, **RECENT))
    body = body_of(send(SLURM_JOB_NODELIST=nodes))
    assert ("It completed" in body, "--mem" in body, "--cpus" in body) == (True, False, False)


def test_an_array_gets_one_report_and_its_last_task_only_its_own(hub, send):
    hub.send(serial(8, array_id="7_1", **RECENT), serial(7, array_id="7_2", **RECENT))
    told = {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_COUNT": "2"}
    summary = body_of(send("Slurm Array Summary Job_id=7_* (7) Name=md Ended", **told))
    assert summary.startswith("Array 7, 2 tasks")
    assert ("--mem=1300M" in summary, "job?id=7&" in summary) == (True, True)
    task = body_of(send("Slurm Array Task Job_id=7_2 (7) Name=md Ended", **told))
    assert task.startswith("Job 7_2 ")
    assert ("--mem" in task, "job?id=7_2&" in task) == (False, True)


def test_one_task_is_not_passed_off_as_its_array(hub, send):
    hub.send(serial(**RECENT))
    told = {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "9"}
    body = body_of(send("Slurm Array Summary Job_id=7_* (7) Name=md Ended", **told))
    assert body.startswith("Job 7_9 of alice on n1 This is the only task of the array")
    assert ("Ask for" in body, "job?id=7&" in body) == (False, True)


def test_another_job_with_that_id_is_never_mailed(hub, send):
    hub.send(serial(name="secret", **RECENT | BOB), serial(host="old", start=NOW - 9 * HOUR))
    assert send() == PLAIN
    hub.send(serial(host="n2", **RECENT), serial(host="far", **RECENT | {"cluster": "other"}))
    body = body_of(send())
    assert body.startswith("Job 7 (md) of alice on n2 ")
    assert "secret" not in body


def test_nothing_of_another_cluster_is_mailed_or_counts_as_missing(hub, send):
    hub.send(serial(host="far", nodes=3, **RECENT | {"cluster": "other", "start": NOW - 60}))
    assert send() == PLAIN
    hub.send(serial(**RECENT))
    assert "--mem=1300M" in body_of(send())


def test_without_a_start_time_an_earlier_attempt_is_not_taken_for_the_last(hub, send):
    old_slurm = {"SLURM_JOB_START_TIME": "", "SLURM_JOB_RUN_TIME": "01:00:00"}
    hub.send(serial(state=None, **RECENT | {"start": NOW - 9 * HOUR}))
    assert send(**old_slurm) == PLAIN
    hub.send(serial(state=None, **RECENT))
    assert "It completed" in body_of(send(**old_slurm))


@pytest.mark.parametrize(
    "told",
    [
        {"SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "0"},
        {"SLURM_HET_JOB_ID": "7", "SLURM_HET_JOB_OFFSET": "0"},
    ],
)
def test_a_part_of_a_submission_is_not_told_to_ask_for_less(hub, send, told):
    hub.send(serial(**RECENT))
    assert "Ask for" not in body_of(send(**told))


def test_any_other_mail_and_any_failure_gives_slurms_plain_mail(hub, send, monkeypatch):
    hub.send(serial(**RECENT))
    assert send(SLURM_JOB_MAIL_TYPE="Began") == PLAIN
    assert send(SLURM_JOB_NODELIST="(null)") == PLAIN
    assert send(failing=["sendmail"]) == PLAIN
    assert body_of(send(SLURM_JOB_MAIL_TYPE="Began", failing=["mail"])) == ""
    assert send(failing=["mail", "sendmail"], status=1) == []
    with monkeypatch.context() as patch:
        patch.setattr(mail, "report_of", lambda *_: 1 / 0)
        assert send() == PLAIN
    hub.process.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(mail, "MAX_SECONDS", 1)
    assert send(wait=60) == PLAIN
    hub.kill()
    assert send(wait=60) == PLAIN


def test_a_name_adds_no_header_and_runs_nothing(hub, send, tmp_path):
    name = (
        f"é\nBcc: eve\r\n\n.\n~!touch {tmp_path}/run $(touch {tmp_path}/run) =?utf-8?q?=0ACc:_e?="
    )
    hub.send(serial(name=name, **RECENT))
    message = opened(sent := send(f"Slurm Name={name}"))
    assert (message["Bcc"], message["Cc"], sent[0][1]) == (None, None, ["-i", "alice"])
    assert message["Subject"].startswith(r"Slurm Name=é\nBcc: eve\r\n")
    assert message.get_content().startswith(r"Job 7 (é\nBcc: eve")
    assert len(send(f"Slurm Name={name}", SLURM_JOB_MAIL_TYPE="Began")[0][1]) == 3
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "to",
    ["-oQ/tmp", "a,-X/tmp/log", "|sh", "/etc/motd", "a/b", "a\nBcc: b", "", "A <|sh>", "a," * 51],
)
def test_a_recipient_that_is_no_address_gets_nothing(send, to):
    assert send(to=to, status=2) == []
