"""Runs of which Slurm has told everything, and the findings on them."""

import msgspec
from msgspec.structs import replace

from agent.advice.report import report_of
from agent.advice.submission import Scope
from agent.records import GpuTotals, GpuUse
from agent.runs.gpu_fields import of_whole_life
from tests.support.nodes import GIB
from tests.support.nvml import ADDRESSES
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


def use(threads, *, busy=1.0, wait=0.0, seconds=HOUR, **changes):
    """Each thread runs for the share `busy` of the time, and waits for the share `wait`."""
    return {
        "program": "gmx",
        "programs": 1,
        "processes": 1,
        "threads": threads,
        "partial": False,
        "allowed_cpus": "0-7",
        "allowed_cpu_count": 8,
        "usable_cpus": min(8, threads),
        "step": "batch",
        "tasks": 1,
        "ranks": 1,
        "working_ranks": 1,
        "seconds": seconds,
        "cpu_seconds": threads * busy * seconds,
        "cpu_wait_seconds": None if wait is None else threads * wait * seconds,
    } | changes


def gpu(index, busy, *, sm=None, seen=HOUR, **changes):
    """A `busy` of None is a GPU that was never opened."""
    totals = GpuTotals(
        seen_seconds=seen,
        busy_seconds=seen * (busy or 0) / 100,
        sm_seen_seconds=0 if sm is None else seen,
        sm_seconds=seen * (sm or 0) / 100,
        energy_seen_seconds=seen,
        energy_joules=250 * seen,
    )
    address, opened = None if index is None else ADDRESSES[index], busy is not None
    use = GpuUse(address=address, given=True, opened=opened, mem_peak_bytes=opened * 30 * GIB)
    return replace(use, totals=totals, **changes)


def run_on(*gpus, busy=(8,) * 10, **changes):
    fields = msgspec.to_builtins(of_whole_life(gpus, is_job=True))
    return job(busy=busy, gpus=len(gpus), **fields | changes)


def last_part(*runs, settings=None, **scope):
    report = report_of(runs, Scope(**scope), settings)
    return report.jobs[report.current[-1]][-1][0]


def findings(*runs, **more):
    return {finding.rule: finding for finding in last_part(*runs, **more).findings}


def options(*runs, **more):
    """Each finding's, in one text, by rule."""
    return {rule: " ".join(finding.options) for rule, finding in findings(*runs, **more).items()}
