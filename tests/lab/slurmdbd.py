"""Slurm's accounting in the lab: slurmdbd on MariaDB, and what `sacct` says of each job."""

import re
import shutil
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from guest import sh, until

SETTINGS = ("AccountingStorageType=accounting_storage/slurmdbd", "AccountingStorageHost=node1")

_CONFIG = """\
DbdHost=node1
SlurmUser=slurm
MessageTimeout=90
LogFile=/var/log/slurm/slurmdbd.log
PidFile=/run/slurmdbd/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageUser=slurm
StoragePass=lab
"""
_FIELDS = "JobIDRaw JobID Account Partition State ExitCode Start End Elapsed Suspended TotalCPU"
_FIELDS += " MaxRSS NNodes AllocCPUS"
_STEP_NAMES = {"-5": "batch", "-4": "extern"}  # as the database numbers them


class Row(NamedTuple):
    """One run of a job, or one of its steps."""

    job: str
    step: str | None
    typed_id: str  # such as 7_1
    directories: tuple[str, ...]  # the names that the job's cgroup can have
    account: str
    partition: str
    state: str
    exit_code: int | None  # sacct leaves it blank for a step that has none
    start: int
    end: int | None
    elapsed: float
    suspended: float
    total_cpu: float
    cgroup_cpu: float | None  # of a step: TRESUsageInTot
    max_rss: int | None
    nodes: int
    cpus: int


@contextmanager
def running():
    config = Path("/etc/slurm/slurmdbd.conf")
    config.write_text(_CONFIG)
    config.chmod(0o600)
    shutil.chown(config, "slurm")
    try:
        sh("install -d -o slurm /run/slurmdbd && systemctl start mariadb")
        # slurmdbd would make it, but then reuses a handle that libmariadb 11.8.9 has reset.
        _sql("create database if not exists slurm_acct_db")
        _sql("grant all on slurm_acct_db.* to slurm@localhost identified by 'lab'")
        sh("systemctl start slurmdbd")
        until(lambda: sh("ss -Hltn sport 6819"), "slurmdbd to listen")
        yield
    finally:
        sh("systemctl stop slurmdbd mariadb")


def rows(jobs):
    """Every run of these jobs and their steps, once slurmdbd has the end of each."""

    def ended():
        found = _read(jobs)
        is_whole = {row.job for row in found} >= set(jobs) and all(row.end for row in found)
        return is_whole and found

    return until(ended, "slurmdbd to have every end")


def _read(jobs):
    fields = _FIELDS.split() + [name for name in sh("sacct -e").split() if name == "SLUID"]
    options = f"--duplicates --noconvert -nP -j {','.join(jobs)} -o {','.join(fields)}"
    lines = sh(f"SLURM_TIME_FORMAT=%s sacct {options}").splitlines()
    cgroup_cpu = _cgroup_cpu()
    return [_row(dict(zip(fields, line.split("|"), strict=True)), cgroup_cpu) for line in lines]


def _row(said, cgroup_cpu):
    job, _, step = said["JobIDRaw"].partition(".")
    start, end = (int(said[name]) if said[name].isdigit() else None for name in ("Start", "End"))
    return Row(
        job=job,
        step=step or None,
        typed_id=said["JobID"],
        directories=(f"job_{job}", said.get("SLUID")),
        account=said["Account"],
        partition=said["Partition"],
        state=said["State"].split()[0],  # CANCELLED by 1001
        exit_code=int(said["ExitCode"].partition(":")[0]) if said["ExitCode"] else None,
        start=start,
        end=end,
        elapsed=_seconds(said["Elapsed"]),
        suspended=_seconds(said["Suspended"]),
        total_cpu=_seconds(said["TotalCPU"]),
        cgroup_cpu=cgroup_cpu.get((job, step, start)),
        max_rss=int(said["MaxRSS"]) if said["MaxRSS"] else None,
        nodes=int(said["NNodes"]),
        cpus=int(said["AllocCPUS"]),
    )


def _cgroup_cpu():
    """`sacct` prints the CPU time of TRESUsageInTot in seconds. The database has milliseconds."""
    steps = _sql(
        "select id_job, id_step, step.time_start, tres_usage_in_tot"
        " from slurm_acct_db.lab_step_table step"
        " join slurm_acct_db.lab_job_table using (job_db_inx)"
    )
    return {
        (job, _STEP_NAMES.get(step, step), int(start)): int(milliseconds) / 1000
        for job, step, start, milliseconds in re.findall(
            r"(?m)^(\d+)\t(\S+)\t(\d+)\t1=(\d+)", steps
        )
    }


def _sql(statement):
    return sh(f'mariadb --batch --skip-column-names -e "{statement}"')


def _seconds(text):
    """Of [HH:]MM:SS[.mmm]."""
    return sum(float(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))
