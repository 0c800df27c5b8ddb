"""Follows the advice to the letter, with the stock package on stock Slurm: `make test-advice`.

Each job runs. If its findings have `options`, it is submitted again with those added to its own.
"""

import json
import time
from typing import NamedTuple

import advice_jobs
import cause_jobs
import guest
import pytest
from advice_jobs import FILES
from guest import MIB, sh, submit, until

JOBS = (*advice_jobs.JOBS, *cause_jobs.JOBS)
MAX_SLOWDOWN = 1.25
ASKS_FOR_LESS = {"fewer_cpus", "less_memory", "fewer_gpus", "time_limit_too_long", "idle_nodes"}


class Result(NamedTuple):
    """Of a job, or of the worst of an array's tasks."""

    job: str
    states: set
    seconds: float
    held: dict
    rules: list
    findings: list
    detail: str | None
    options: list
    withheld: str | None
    is_complete: bool
    text: str


def run_all(jobs, more_options):
    """Each job's result by name. How it ended and how long it ran are as Slurm says."""
    ids, listed = {}, {}
    for job in jobs:
        after = f"-d after:{':'.join(ids.values())}" if job.suspended_seconds else ""
        options = " ".join([f"-J {job.name}", job.options, after, *more_options.get(job.name, ())])
        ids[job.name] = submit("alice", options, job.script)
    suspensions = {ids[job.name]: job.suspended_seconds for job in jobs if job.suspended_seconds}
    neighbors = {ids[job.name]: job.neighbor for job in jobs if job.neighbor}

    def is_over():
        time.sleep(4)  # each look takes CPUs from the jobs
        for line in sh("squeue -hr -t all -o '%F %i %T %M'").splitlines():
            job, task, state, run_time = line.split()
            listed.setdefault(job, {})[task] = state, run_time
        for job in [job for job in suspensions if listed[job][job][0] == "RUNNING"]:
            sh(f"sleep 10; scontrol suspend {job}")
            sh(f"sleep {suspensions.pop(job)}; scontrol resume {job}")
        for job in [job for job in neighbors if listed[job][job][0] == "RUNNING"]:
            cpus = sh(f"cat /sys/fs/cgroup/*/*/job_{job}/cpuset.cpus", check=False)
            if cpus:
                sh(f"systemd-run -p AllowedCPUs={cpus} load {neighbors.pop(job)}")
        states = {state for job in ids.values() for state, _ in listed[job].values()}
        return states.isdisjoint({"PENDING", "RUNNING", "COMPLETING"})

    until(is_over, "the jobs to end", timeout=2700)
    return {name: result_of(job, listed[job].values()) for name, job in ids.items()}


def result_of(job, tasks):
    runs = [json.loads(line) for line in sh(f"node-agent report {job} --json", "alice").split("\n")]
    findings = [finding for run in runs for finding in run["findings"]]
    fields = {"cpus": "cpus", "memory": "mem_allocated_bytes", "time": "time_limit_seconds"}
    run_times = (run_time.split(":") for _, run_time in tasks)
    return Result(
        job=job,
        states={state for state, _ in tasks},
        seconds=max(60 * int(minutes) + int(seconds) for minutes, seconds in run_times),
        held={what: max(run[field] or 0 for run in runs) for what, field in fields.items()},
        rules=list(dict.fromkeys(finding["rule"] for finding in findings)),
        findings=findings,
        detail=runs[-1]["process_detail"],
        options=list(dict.fromkeys(each for finding in findings for each in finding["options"])),
        withheld=runs[-1]["advice_withheld"],
        is_complete=all(run["complete"] and run["wall_seconds"] for run in runs),
        text=f"job {job}: {json.dumps(runs)}",
    )


def cell(result):
    held = f"{result.held['cpus']} CPUs {result.held['memory'] // MIB:>4}M"
    return f"{held} {result.seconds:4.0f}s {'/'.join(sorted(result.states)):<13}"


@pytest.fixture(scope="module")
def rounds(request):
    """Of the jobs that `-k` leaves."""
    chosen = [getattr(item, "callspec", None) for item in request.session.items]
    jobs = [each.params["job"] for each in chosen if each]
    sh("javac /opt/programs/Work.java")
    sh(f"mkdir -p {FILES}")
    for name in (*advice_jobs.CACHED_FILES, *advice_jobs.COLD_FILES):
        sh(f"head -c {advice_jobs.FILE_MEBIBYTES}M /dev/zero >{FILES}/{name}")
    drop_caches = "sync; echo 1 >/proc/sys/vm/drop_caches"
    sh(f"{drop_caches}; cd {FILES}; cat {' '.join(advice_jobs.CACHED_FILES)} >/dev/null")
    guest.forget_lines()
    first = run_all(jobs, {})
    # On emulated CPUs the agent can be seconds late, miss a job's final counters, and rightly keep
    # quiet about its memory. Such a job runs once more, on a node that is less busy.
    missed = [job for job in jobs if not first[job.name].is_complete]
    print(f"the final counters of {len(missed)} of {len(jobs)} jobs were missed")
    first |= run_all([job for job in missed if job.wastes], {})
    sh(drop_caches)
    options = {name: result.options for name, result in first.items() if result.options}
    return first, first | run_all([job for job in jobs if job.name in options], options)


def test_the_table(rounds):
    first, second = rounds
    print(f"{'JOB':<25} {'FIRST RUN':<33} {'NEXT RUN':<33} {'TIME':>5}  FINDINGS AND OPTIONS")
    for name, before in first.items():
        after = second[name]
        again = f"{cell(after):<33} {after.seconds / before.seconds:5.2f}" if before.options else ""
        said = " ".join(before.rules + before.options) or f"({before.withheld or 'none'})"
        print(f"{name:<25} {cell(before):<33} {again:<39}  {said}")
    for name, result in first.items():
        for text in dict.fromkeys(each["text"] for each in result.findings):
            print(f"{name}: {text}")
    print("sampled:", *(name for name, result in first.items() if result.detail != "full"))
    assert guest.lines("internal_error") + guest.lines("lines_dropped") == []


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)
def test_the_advice_is_safe_and_of_use(rounds, job):
    first, second = (each[job.name] for each in rounds)
    assert first.states == {job.state}, first.text
    assert set(job.finds) <= set(first.rules), first.text
    if job.state == "COMPLETED" or job.is_mended:
        assert second.states == {"COMPLETED"}, first.text
    if job.state == "COMPLETED":
        assert second.seconds <= MAX_SLOWDOWN * first.seconds, first.text
    else:
        assert ASKS_FOR_LESS.isdisjoint(first.rules), first.text
    if job.cause:
        grave = {
            each["rule"]: each["text"] for each in first.findings if each["severity"] != "info"
        }
        assert grave.keys() == {job.cause, *job.finds}, first.text
        assert (job.program or "") in grave[job.cause], first.text
    if job.is_healthy:
        assert first.rules == [], first.text
    for what in job.wastes:
        assert 0 < second.held[what] <= first.held[what] / 2, first.text


def test_a_job_that_hangs_is_not_given_more_time(rounds):
    assert rounds[0]["hangs"].options == []


def test_a_trap_does_not_tell_a_failing_job_to_shrink(rounds):
    job = rounds[0]["fails-with-a-trap"].job
    output = sh(f"cat /tmp/job-{job}.out")
    print(output)
    assert f"Job {job}" in output
    assert "Ask for" not in output
