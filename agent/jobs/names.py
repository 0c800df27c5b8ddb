"""The ids by which people ask for a job or a step."""

import re

from agent.records import StepRecord, UseRecord


def as_written(typed: str) -> str:
    """Flux prints its ids with ``ƒ`` for ``f``, and PBS an array as ``7[]`` or ``7[].server``."""
    return re.sub(r"\[\](\..*)?$", "", typed.strip()).replace("ƒ", "f")


def array_of(array_id: str) -> str:
    """``4`` for Slurm's ``4_1``, and for ``4[1]``."""
    return re.split(r"[_\[]", array_id)[0]


def job_names(record: UseRecord) -> set[str]:
    """Its id, also without PBS's server or HTCondor's process; its array's; and a pod's name."""
    job, array_id = record.job, record.array_id
    names = (job, job.partition(".")[0], job.partition("[")[0], array_id, record.pod)
    return set(filter(None, (*names, array_id and array_of(array_id))))


def names_of(record: UseRecord) -> set[str]:
    """A step also answers to each of its job's ids with its own added: ``12.0``."""
    jobs = job_names(record)
    if isinstance(record, StepRecord) and record.step:
        return jobs | {f"{job}.{record.step}" for job in jobs}
    return jobs
