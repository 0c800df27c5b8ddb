"""A real slurmctld runs the MailProg, and the system's own programs deliver to a local mailbox."""

import email
import email.policy
import mailbox
import re
from contextlib import closing
from pathlib import Path

import pytest
from guest import EXAMPLES, clear, sh, submit, until

MAILBOX = Path("/var/mail/alice")


@pytest.fixture
def hub(slurm, may_fail):
    """All of it at its defaults, but for the MailProg. There is no slurmdbd."""
    may_fail.add("hub")
    try:
        sh("dpkg -i /share/node-agent-hub.deb </dev/null && systemctl start node-agent-hub")
        sh("node-agent hub join --into /etc/node-agent && systemctl restart node-agent")
        slurm.change(f"MailProg={EXAMPLES}/mail.sh")
        yield
    finally:
        print(sh("grep -i mail /var/log/slurm/slurmctld.log", check=False))
        clear()
        sh("rm -f /etc/node-agent/{hub.secret,hub.crt,agent.d/50-hub.yaml}")
        sh("systemctl restart node-agent; dpkg --purge node-agent-hub && userdel node-agent-hub")
        sh(f"rm -rf /var/lib/node-agent-hub {MAILBOX}")


def mail(job, *kinds):
    """The one whose subject has the job's id and these words, once it has come."""

    def read(file):
        return email.message_from_binary_file(file, policy=email.policy.default)

    def look():
        with closing(mailbox.mbox(MAILBOX, read, create=False)) as box:
            words = (f"Job_id={job}", *kinds)
            return [each for each in box if all(word in each["Subject"] for word in words)]

    (message,) = until(lambda: MAILBOX.exists() and look(), f"the mail of job {job}")
    print(message["Subject"], message.get_content(), sep="\n")
    return " ".join(message.get_content().split())


def test_the_mail_at_a_jobs_end_has_its_report_and_any_other_is_slurms_own(hub):
    name, mails = "'é $(touch /tmp/run)\n~!touch /tmp/run'", "--mail-type=BEGIN,END,FAIL"
    wasteful = submit("alice", f"-J md -c2 --mem=1G -t 8:00:00 {mails}", "load hold 100 burn 2 65")
    failing = submit("alice", f"-J {name} {mails}", "load burn 1 5; exit 3")
    array = submit("alice", f"-a 1-2 {mails}", "load burn 1 70")
    never = submit("alice", f"--hold {mails}", "true")
    sh(f"scancel {never}")

    assert mail(wasteful, "Began") == mail(never, "CANCELLED") == ""
    assert "It failed (FAILED, exit code 3)" in mail(failing, "Failed")
    assert mail(array, "Ended").startswith(f"Array {array} (wrap), 2 tasks")
    report = mail(wasteful, "Ended")
    assert report.startswith(f"Job {wasteful} (md) of alice on node1")
    assert "--time=0:30:00" in report
    address = report.split()[-1]
    assert address == f"https://node1:9818/job?id={wasteful}&cluster=lab"
    assert not Path("/tmp/run").exists()

    # The address lets no one in. Its owner's own link does, and another's shows no such job.
    for user, expected in (("alice", "Use against request"), ("bob", "No report of job")):
        curl = "curl -sS --cacert /etc/node-agent/hub.crt"
        assert "node-agent web" in sh(f"{curl} '{address}'", user)
        # Not by a jar, from which curl 8.22 takes no cookie for a host with no dot in its name.
        headers = sh(f'{curl} -i -X POST "$(node-agent web)"', user)
        cookie = re.search(r"(?i)set-cookie: ([^;]+)", headers)[1]
        assert expected in sh(f"{curl} -b {cookie} '{address}'", user)
        app = "from passenger_wsgi import answer; import os; print(answer(os.environ))"
        request = f"REQUEST_METHOD=GET PATH_INFO=/job QUERY_STRING=id={wasteful}"
        request += " NODE_AGENT_SOCKET=/var/lib/node-agent-hub/hub.sock"
        assert expected in sh(f"cd {EXAMPLES}/../ondemand; {request} bin/python -c '{app}'", user)

    sh("systemctl stop node-agent-hub")
    assert mail(submit("alice", mails, "load burn 1 1"), "Ended") == ""
