"""The records and lines of jobs, made to order."""

import json
from datetime import datetime, timezone

import msgspec

from agent.records import Point
from agent.runs.run import record_of, run_of
from tests.support.nodes import GIB

START = 1_790_000_000
HOUR = 3600


def fields(event="job_ended", job=7, *, host="n1", seconds=HOUR, start=START, **changes):
    """A job that keeps its 8 CPUs busy and needs 12 of its 16 GiB, as of `seconds` into it."""
    job = str(job)
    made = {
        "timestamp": datetime.fromtimestamp(start + seconds, timezone.utc).isoformat(),
        "event": event,
        "host": host,
        "scheduler": "slurm",
        "job": job,
        "job_key": f"{host}-{job}-{start}",
        "uid": "1001",
        "user": "alice",
        "start_time": start,
        "read_time": start + seconds,
        "cpus": 8,
        "cpus_source": "job",
        "cpu_seconds": 8 * seconds,
        "mem_allocated_bytes": 16 * GIB,
        "mem_source": "job",
        "mem_anon_bytes": 12 * GIB,
        "mem_shared_bytes": 0,
        "mem_peak_bytes": 12 * GIB,
        "mem_peak_sampled": False,
        "mem_needed_peak_bytes": 12 * GIB,
        "oom_kills": 0,
    }
    if event.startswith("step"):
        step = changes.get("step", "0")
        made |= {"step": step, "step_key": f"{changes.get('job_key', made['job_key'])}-{step}"}
    if event.endswith("_ended"):
        made |= {"end_time": start + seconds, "wall_seconds": seconds, "complete": True}
    if event.endswith("_started"):
        made["already_running"] = False
    return made | changes


def record(*arguments, **changes):
    return record_of(fields(*arguments, **changes))


def text_of(lines):
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


def run(job=7, *, busy=None, steps=(), host="n1", event="job_ended", **changes):
    """`busy` has the number of busy CPUs in each of some equal parts of its life."""
    seconds, points = changes.get("seconds", HOUR), []
    for part in range(1, len(busy or ()) + 1):
        used = sum(busy[:part]) * seconds / len(busy)
        points.append(Point(changes.get("start", START) + part * seconds / len(busy), used, GIB))
        changes["cpu_seconds"] = used
    return run_of(host, record(event, job, host=host, **changes), steps, tuple(points))


def lines_of(*runs):
    """What a daemon would have logged of these."""
    for each in runs:
        last = {"host": each.host, **msgspec.to_builtins(each.job)}
        for point in each.timeline:
            reading = {"read_time": point.time, "cpu_seconds": point.cpu_seconds}
            reading["mem_anon_bytes"] = point.mem_needed_bytes
            reading |= {
                "gpu_seconds": point.gpu_seconds,
                "gpu_seen_seconds": point.gpu_seen_seconds,
            }
            yield last | reading | {"event": "job_sample"}
        yield from ({"host": each.host, **msgspec.to_builtins(step)} for step in each.steps)
        if not each.running:
            yield last


BOB = {"uid": "1002", "user": "bob", "account": "bio {x}"}
# A small log: a job of alice's that uses its CPUs, and one of bob's that does not.
LINES = [
    fields("job_started", seconds=0),
    fields("job_sample", seconds=1800),
    fields("step_ended"),
    fields(gpus=2),
    fields(job=8, cpu_seconds=HOUR, **BOB),
    {"event": "node_sample", "host": "n1"},
]
