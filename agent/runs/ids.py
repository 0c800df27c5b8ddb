"""The one matcher of the ids by which people ask for a job or a step."""

import re
from collections.abc import Collection

from agent.records import StepRecord, UseRecord


def as_written(typed: str) -> str:
    """The id as lines have it. Flux prints ``ƒ`` for ``f``, and PBS an array as ``7[]``."""
    return re.sub(r"\[\](\..*)?$", "", typed.strip()).replace("ƒ", "f")


def array_of(array_id: str) -> str:
    """``4`` for Slurm's ``4_1``, and for ``4[1]``."""
    return re.split(r"[_\[]", array_id)[0]


def aliases_of(record: UseRecord) -> tuple[str | None, str | None]:
    """Its id within an array or a heterogeneous job, and the name of that array or of its pod."""
    array = array_of(record.array_id) if record.array_id else None
    return record.array_id or record.het_id, array or record.pod


def job_names(job: str, *aliases: str | None) -> set[str]:
    """Each way to type a job: its id, also without PBS's server or HTCondor's process."""
    return set(filter(None, (job, job.partition(".")[0], job.partition("[")[0], *aliases)))


def matches(record: UseRecord, ids: Collection[str]) -> bool:
    """Whether one of `ids` names its job. A step also answers to ``12.0``."""
    if record.job in ids:
        return True
    names = job_names(record.job, *aliases_of(record))
    if isinstance(record, StepRecord) and record.step:
        names |= {f"{name}.{record.step}" for name in names}
    return not names.isdisjoint(ids)
