"""What slurmctld tells its MailProg of a job that has ended."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from agent.records import Run
from agent.runs.accounted import MAX_CLOCK_SKEW_SECONDS
from agent.runs.figures import span_of
from agent.schedulers.reported import Outcome
from agent.schedulers.slurm.endings import Standing

_SUMMARY = "Slurm Array Summary "  # the start of its subject, which comes before the job's name


class EndedJob(NamedTuple):
    id: str
    is_array: bool  # the mail is of all its tasks
    uid: str
    cluster: str | None
    name: str | None
    start_time: int | None  # from Slurm 23.02
    parts: int | None  # its nodes, or the array's tasks
    outcome: Outcome

    def own(self, runs: Sequence[Run]) -> list[Run]:
        """Whoever asked for the mail must learn nothing of another job with this id."""
        own = [run for run in runs if run.job.uid == self.uid and run.job.scheduler == "slurm"]
        if any(run.job.cluster == self.cluster for run in own):
            own = [run for run in own if run.job.cluster in (self.cluster, None)]
        return [run for run in own if self.is_array or run.job.job == self.id]

    def latest(self, own: Sequence[Run]) -> list[Run]:
        """Without the runs before a requeue. An array's start is only that of one of its tasks."""
        since = 0 if self.is_array else (self.start_time or 0) - MAX_CLOCK_SKEW_SECONDS
        return [run for run in own if (span_of(run) or (0, 0))[1] >= since]

    def has_all_ends(self, own: Sequence[Run]) -> bool:
        latest = self.latest(own)
        parts = {run.job.job if self.is_array else run.host for run in latest}
        return len(parts) >= (self.parts or 1) and not any(run.running for run in latest)

    def completed(self, own: Sequence[Run]) -> list[Run]:
        """With what Slurm has just said. A run whose end has not come is over all the same."""
        if self.is_array:
            return list(own)
        latest = set(map(id, self.latest(own)))
        return [self._completed(run) if id(run) in latest else run for run in own]

    def _completed(self, run: Run) -> Run:
        job = replace(run.job, name=run.job.name or self.name, nodes=run.job.nodes or self.parts)
        if not job.state and (told := self.outcome).state:
            job = replace(
                job, state=told.state, exit_code=told.exit_code, exit_signal=told.exit_signal
            )
        return replace(run, job=job, running=False, running_steps=())


def ended_job(subject: str, env: Mapping[str, str]) -> EndedJob | None:
    """None if the mail is of anything else, such as a start, or of a job that never ran."""

    def number(name: str) -> int | None:
        return int(text) if re.fullmatch(r"[0-9]{1,11}", text := env.get(name, "")) else None

    is_array = subject.startswith(_SUMMARY)
    job = (is_array and number("SLURM_ARRAY_JOB_ID")) or number("SLURM_JOB_ID")
    uid, has_run = number("SLURM_JOB_UID"), env.get("SLURM_JOB_NODELIST") not in ("", "(null)")
    is_end = env.get("SLURM_JOB_MAIL_TYPE") in ("Ended", "Failed")
    if not (is_end and job and (has_run or is_array)) or uid is None:
        return None
    status = env.get("SLURM_JOB_EXIT_CODE2")
    return EndedJob(
        id=str(job),
        is_array=is_array,
        uid=str(uid),
        cluster=env.get("SLURM_CLUSTER_NAME"),
        name=env.get("SLURM_JOB_NAME"),
        start_time=number("SLURM_JOB_START_TIME"),
        parts=number("SLURM_ARRAY_TASK_COUNT" if is_array else "SLURM_JOB_NUM_NODES"),
        outcome=Standing(env.get("SLURM_JOB_STATE"), exit_status=status).outcome(0) or Outcome(),
    )
