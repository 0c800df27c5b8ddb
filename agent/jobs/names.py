"""The ids by which people ask for a job or a step."""

from agent.records import StepRecord, UseRecord


def job_names(job: str, array_id: str | None) -> set[str]:
    """Its own id and, for a task of an array, ``4_1`` and the array's ``4``."""
    return {job, array_id, array_id.partition("_")[0]} if array_id else {job}


def names_of(record: UseRecord) -> set[str]:
    """A step also answers to each of its job's ids with its own added: ``12.0``."""
    jobs = job_names(record.job, record.array_id)
    if isinstance(record, StepRecord) and record.step:
        return jobs | {f"{job}.{record.step}" for job in jobs}
    return jobs
