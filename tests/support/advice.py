"""Runs of which Slurm has told everything, and the findings on them."""

from agent.advice.report import report_of
from agent.advice.submission import Scope
from tests.support.nodes import GIB
from tests.support.records import HOUR, record, run

CALM = {"cpu_wait_percent": 0.0, "mem_wait_percent": 0.0, "io_wait_percent": 0.0}
SMALL = {"mem_peak_bytes": GIB, "mem_needed_peak_bytes": GIB}
SERIAL = {"busy_threads": 1, "cpu_seconds": HOUR, "busy_threads_cpu_seconds": HOUR}


def step(name="batch", **changes):
    made = {"cpu_seconds": 0, "tasks": 1, "program_copies": 1, "srun_options": []}
    return record("step_ended", step=str(name), **CALM | made | changes)


def job(*arguments, request=(), **changes):
    """`sbatch -c8 --mem=16G -t 2:00:00`, which completes in an hour and uses what it has."""
    told = {"state": "COMPLETED", "nodes": 1, "cpus_per_task": 8, "time_limit_seconds": 2 * HOUR}
    details = None if request is None else {"tasks": 1, "restarts": 0} | dict(request)
    return run(*arguments, **CALM | told | {"request": details} | changes)


def untold(*arguments, **changes):
    """As on a node that did not ask the controller."""
    return run(*arguments, **CALM | changes)


def serial(*arguments, **changes):
    """One thread works, in 1G."""
    made = {"busy": [1] * 10, "steps": [step(**SERIAL | SMALL)]}
    return job(*arguments, **SMALL | made | changes)


def last_part(*runs, settings=None, **scope):
    report = report_of(runs, Scope(**scope), settings)
    return report.jobs[report.current[-1]][-1][0]


def findings(*runs, **more):
    return {finding.rule: finding for finding in last_part(*runs, **more).findings}


def options(*runs, **more):
    """Each finding's, in one text, by rule."""
    return {rule: " ".join(finding.options) for rule, finding in findings(*runs, **more).items()}
