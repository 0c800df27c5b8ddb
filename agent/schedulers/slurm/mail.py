"""What slurmctld tells its MailProg of a job that has ended."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from agent.formats import hostlist
from agent.formats.slurm_syntax import parse_time
from agent.records import Run
from agent.runs.accounted import MAX_CONTROLLER_SKEW_SECONDS
from agent.runs.figures import span_of
from agent.schedulers.reported import Outcome
from agent.schedulers.slurm.endings import Standing

_SUMMARY = "Slurm Array Summary "  # the start of its subject, which comes before the job's name


class EndedJob(NamedTuple):
    id: str
    is_array: bool  # the mail is of all its tasks
    uid: str
    cluster: str | None
    start_time: float  # of its last attempt; 0 for an array
    parts: int | None  # its nodes, or the array's tasks
    details: Mapping[str, Any]  # fields of `job_ended`
    outcome: Outcome

    def own(self, runs: Sequence[Run]) -> list[Run]:
        """Whoever asked for the mail must learn nothing of another job with this id."""
        return [
            run
            for run in runs
            if (run.job.scheduler, run.job.uid) == ("slurm", self.uid)
            and len({run.job.cluster, self.cluster} - {None}) < 2
            and (self.is_array or run.job.job == self.id)
        ]

    def latest(self, own: Sequence[Run]) -> list[Run]:
        """Without the runs before a requeue."""
        since = self.start_time - MAX_CONTROLLER_SKEW_SECONDS
        return [run for run in own if (span_of(run) or (0, 0))[1] >= since]

    def has_all_ends(self, own: Sequence[Run]) -> bool:
        latest = self.latest(own)
        parts = {run.job.job if self.is_array else run.host for run in latest}
        return len(parts) >= (self.parts or 1) and not any(run.running for run in latest)

    def completed(self, own: Sequence[Run]) -> list[Run]:
        """With what Slurm has just said. A run whose end has not come is over all the same."""
        if self.is_array:
            return [self._as_last_task(run) if run.job.job == self.id else run for run in own]
        latest = set(map(id, self.latest(own)))
        return [self._completed(run) if id(run) in latest else run for run in own]

    def _as_last_task(self, run: Run) -> Run:
        """It has the array's own id, and its node may not have been told that it is a task."""
        alias = run.job.array_id or self.details["array_id"] or f"{self.id}_*"
        return replace(run, job=replace(run.job, array_id=alias))

    def _completed(self, run: Run) -> Run:
        new = {name: getattr(run.job, name) or told for name, told in self.details.items()}
        if self.outcome.state and not run.job.state:
            new |= asdict(self.outcome)
        return replace(run, job=replace(run.job, **new), running=False, running_steps=())


def ended_job(subject: str, env: Mapping[str, str], now: float) -> EndedJob | None:
    """None if the mail is of anything else, such as a start, or of a job that never ran."""
    numbers = {name: text for name, text in env.items() if re.fullmatch(r"[0-9]{1,11}", text)}

    def alias(job: str, sign: str, part: str) -> str | None:
        return f"{numbers[job]}{sign}{numbers[part]}" if {job, part} <= numbers.keys() else None

    is_array, hosts = subject.startswith(_SUMMARY), env.get("SLURM_JOB_NODELIST")
    job = (is_array and numbers.get("SLURM_ARRAY_JOB_ID")) or numbers.get("SLURM_JOB_ID")
    uid, has_run = numbers.get("SLURM_JOB_UID"), is_array or hosts not in ("", "(null)")
    if not (job and uid and has_run and env.get("SLURM_JOB_MAIL_TYPE") in ("Ended", "Failed")):
        return None
    nodes = hostlist.count(hosts) if hosts and not is_array else None
    tasks, status = numbers.get("SLURM_ARRAY_TASK_COUNT"), env.get("SLURM_JOB_EXIT_CODE2")
    return EndedJob(
        id=job,
        is_array=is_array,
        uid=uid,
        cluster=env.get("SLURM_CLUSTER_NAME"),
        start_time=0 if is_array else _start_time(numbers, env, now),
        parts=int(tasks) if is_array and tasks else nodes,
        details={
            "name": env.get("SLURM_JOB_NAME"),
            "nodes": nodes,
            "array_id": alias("SLURM_ARRAY_JOB_ID", "_", "SLURM_ARRAY_TASK_ID"),
            "het_id": alias("SLURM_HET_JOB_ID", "+", "SLURM_HET_JOB_OFFSET"),
        },
        outcome=Standing(env.get("SLURM_JOB_STATE"), exit_status=status).outcome(0) or Outcome(),
    )


def _start_time(numbers: Mapping[str, str], env: Mapping[str, str], now: float) -> float:
    """Slurm 22.05 tells only for how long it ran. A very late mail then matches no run."""
    if start := numbers.get("SLURM_JOB_START_TIME"):
        return int(start)
    with suppress(KeyError, ValueError):
        return now - (parse_time(env["SLURM_JOB_RUN_TIME"]) or 0)
    return 0
