"""The ids by which people ask for a job or a step."""

import re

from agent.records import StepRecord, UseRecord


def as_written(typed: str) -> str:
    """Flux prints its ids with ``ƒ`` for ``f``, and PBS an array as ``7[]`` or ``7[].server``."""
    return re.sub(r"\[\](\..*)?$", "", typed.strip()).replace("ƒ", "f")


def array_of(array_id: str) -> str:
    """``4`` for Slurm's ``4_1``, and for ``4[1]``."""
    return re.split(r"[_\[]", array_id)[0]


def job_names(job: str, array_id: str | None) -> set[str]:
    """Its own id, and that without PBS's server or HTCondor's process; and those of its array."""
    own = {job, job.partition(".")[0]}
    return own | {array_id, array_of(array_id)} if array_id else own


def names_of(record: UseRecord) -> set[str]:
    """A step also answers to each of its job's ids with its own added: ``12.0``."""
    jobs = job_names(record.job, record.array_id)
    if isinstance(record, StepRecord) and record.step:
        return jobs | {f"{job}.{record.step}" for job in jobs}
    return jobs
