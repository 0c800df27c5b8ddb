"""Send one of Slurm's mails. At a job's end, add its report and the address of its page.

slurmctld runs this as its MailProg, and describes the job in the environment. It waits up to 20
seconds for the job's nodes. If anything fails, Slurm's plain mail is sent.
"""

import argparse
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from agent.advice.recent import recent_advice
from agent.advice.report import report_of
from agent.cli import complain, daemon_runs, mailer, options
from agent.cli.render.mail import mail_of
from agent.client import Fields
from agent.errors import AgentError, RateError, SourceError
from agent.schedulers.slurm.mail import EndedJob, ended_job

EXAMPLE = "node-agent mail -s 'Slurm Job_id=812 Name=md Ended' alice@example.org"

WAIT_SECONDS = 20.0
PAUSE_SECONDS = 2.0
MAX_SECONDS = 60  # for the whole report; Slurm kills the program after 120

T = TypeVar("T")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-s", dest="subject", metavar="SUBJECT", required=True, help="the mail's")
    parser.add_argument("recipient", metavar="RECIPIENT", help="users or addresses, with commas")
    options.add_socket(parser)
    options.add_config(parser)
    parser.set_defaults(root=None, cluster=None)


def run(args: argparse.Namespace) -> int:
    recipients = mailer.parse_recipients(args.recipient)
    try:
        if job := ended_job(args.subject, os.environ, time.time()):
            mailer.by_sendmail(args.subject, recipients, _in_time(args, job))
            return 0
    except Exception as error:  # a fault of ours must not cost anyone their mail
        complain(f"the mail goes without its report: {error}")
    try:
        mailer.by_mail(args.subject, recipients)
    except SourceError as error:
        complain(error)
        mailer.by_sendmail(args.subject, recipients, "")
    return 0


class _LateError(Exception):
    """Not an `AgentError`, for which a part of the report would only be left out."""


def _in_time(args: argparse.Namespace, job: EndedJob) -> str:
    def give_up(*_: object) -> None:
        raise _LateError(f"it took over {MAX_SECONDS} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(MAX_SECONDS)
    try:
        return _report(args, job)
    finally:
        signal.alarm(0)


def _report(args: argparse.Namespace, job: EndedJob) -> str:
    args.socket, args.cluster = options.hub_socket(args), job.cluster
    found = _retried(partial(daemon_runs.found_in, args, job.id, _wait_for(args, job)))
    if not job.latest(runs := job.own(found.runs)):
        raise AgentError(f"no node has sent anything of job {job.id}")
    tasks = found.scope.array_tasks or (job.parts if job.is_array else None)
    settings = found.settings or options.origin(args).load().advice
    report = report_of(job.completed(runs), found.scope._replace(array_tasks=tasks), settings)
    similar = daemon_runs.similar_to(args, report.runs) if found.is_from_hub else []
    recent = recent_advice(report.runs, similar, settings)
    return mail_of(report, recent, found.web_url, is_array=job.is_array)


def _wait_for(args: argparse.Namespace, job: EndedJob) -> list[Fields]:
    """The last answer. Slurm queues the mail before it frees the nodes, which then end."""
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        asked_at = time.monotonic()
        runs, pages = _retried(partial(daemon_runs.runs_of, args, job.id))
        if pages[-1]["filtered"] and job.uid != str(os.getuid()):
            raise AgentError("this user sees only its own jobs; see slurm_user in hub.yaml")
        now, may_get_more = time.monotonic(), runs or pages[-1].get("hub")
        if job.has_all_ends(job.own(runs)) or not may_get_more or now >= deadline:
            return pages
        # A wide job, or a busy hub, is asked less often.
        time.sleep(min(PAUSE_SECONDS + 3 * (now - asked_at), deadline - now))


def _retried(ask: Callable[[], T]) -> T:
    """Asks again after a refusal for the rate: Slurm runs up to 64 of these programs at once."""
    while True:
        with suppress(RateError):
            return ask()
        time.sleep(PAUSE_SECONDS)
