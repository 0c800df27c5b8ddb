"""Whatever a job's owner and slurmctld give the MailProg."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.cli.mailer import parse_recipients
from agent.errors import UsageError
from agent.schedulers.slurm.mail import ended_job


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("alice", ["alice"]),
        (" A.B+x@Example.org; o'hara@b.ie, ", ["A.B+x@Example.org", "o'hara@b.ie"]),
        ('"Lee, Ann" <ann@a.org>', ["ann@a.org"]),
    ],
)
def test_recipients_are_read_as_people_type_them(text, found):
    assert parse_recipients(text) == found


@given(st.text("ab@.-|/<>\"', ;\n\\$`"))
def test_no_recipient_could_pass_for_an_option_a_file_or_a_command(text):
    with suppress(UsageError):
        for recipient in parse_recipients(text):
            assert recipient[0].isalnum()
            assert set(recipient).isdisjoint('|/<>" ,;\n\\$`')


VARIABLES = ("JOB_START_TIME", "JOB_RUN_TIME", "JOB_EXIT_CODE2", "JOB_STATE", "ARRAY_TASK_ID")


@given(st.dictionaries(st.sampled_from(VARIABLES), st.text("019:-xC")))
def test_a_variable_that_cannot_be_read_costs_only_itself(told):
    env = {"JOB_ID": "7", "JOB_UID": "1", "JOB_MAIL_TYPE": "Ended", "JOB_NODELIST": "n[1-3]"} | told
    job = ended_job("Slurm Job_id=7", {f"SLURM_{name}": env[name] for name in env}, 1e9)
    assert (job.id, job.uid, job.parts, job.outcome.state) == ("7", "1", 3, None)
