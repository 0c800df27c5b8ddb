"""Follows the advice to the letter, with the package on stock Slurm: `make test-advice`.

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

JOBS = sorted((*advice_jobs.JOBS, *cause_jobs.JOBS), key=lambda job: job.suspended_seconds)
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
    guest.configure("processes: {max_cpu_percent: 25}")  # emulated CPUs are that much slower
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


def test_the_log_reaches_the_same_findings_and_has_the_alerts(rounds):
    sh("journalctl -u node-agent -o cat >/tmp/lines")
    for name in ("hangs", "leaks", "pinned", "slowed-by-a-service", "serial"):
        result = rounds[0][name]
        logged = json.loads(sh(f"node-agent report {result.job} --json --from /tmp/lines"))
        assert logged["findings"] == result.findings
        parts = sum(program["cpu_seconds"] for program in logged["programs"])
        assert parts == pytest.approx(logged["cpu_seconds"])
        print(sh(f"node-agent report {result.job}"))
    assert guest.lines("job_finding", job=rounds[0]["hangs"].job, rule="stopped_working")
    assert "probably killed load" in rounds[0]["leaks"].findings[0]["text"]
    print(sh("node-agent usage --by program"))


def findings_after(options, script, meanwhile):
    """Of a job that has the node to itself. `meanwhile` is called once it has had two ticks."""
    guest.forget_lines()
    job = submit("alice", options, script)
    until(lambda: len(guest.lines("job_sample", job=job)) >= 2, "the job's samples")
    meanwhile(job)
    guest.finish(job)
    until(lambda: guest.lines("job_ended", job=job), "the job's end")
    print(sh(f"node-agent report {job}", "alice"))
    return json.loads(sh(f"node-agent report {job} --json", "alice"))["findings"]


def test_a_job_that_the_node_killed_is_not_told_to_ask_for_more():
    guest.configure("interval: 5s")
    script = "echo 1000 >/proc/self/oom_score_adj; load hold 3000 burn 2 300"

    def fill_the_node(job):
        until(lambda: guest.get(f"jobs?job={job}")["jobs"][0]["mem_used_bytes"] > 3000 * MIB, "3G")
        sh("systemd-run --wait load hold 3400 sleep 15 hold 2100")

    found = findings_after("-c2 --mem=6G", script, fill_the_node)
    killed, *others = found
    assert (killed["rule"], killed["options"], "Ask for" in killed["text"]) == (
        "out_of_memory",
        [],
        False,
    )
    is_sure = not killed["evidence"]["perhaps_by_the_node"]  # its final counters were read
    assert [each["rule"] for each in others] == ["busy_node"] * is_sure


def test_a_cpu_that_is_lost_is_the_nodes_fault():
    guest.configure("interval: 5s")
    try:
        switch = "/sys/devices/system/cpu/cpu15/online"
        found = findings_after("-c2", "load burn 2 45", lambda _: sh(f"echo 0 >{switch}"))
    finally:
        sh(f"echo 1 >{switch}")
    assert [(each["rule"], "lost CPU 15" in each["text"]) for each in found] == [
        ("node_fault", True)
    ]


def test_under_hidepid_the_figures_are_null_and_doctor_gives_the_fix():
    """The unit has a mount of its own, which takes the option as a site's would."""
    guest.configure("interval: 5s\nprocesses: {max_cpu_percent: 25}")
    guest.forget_lines()
    remount = f"nsenter -m -t {guest.main_pid()} mount -o remount,hidepid=%s /proc"
    sh(remount % "invisible")
    try:
        job = submit("alice", "-c2", "load burn 2 600")
        (line, *_) = until(
            lambda: guest.lines("job_sample", job=job, process_detail="hidden"), "it"
        )
        assert (line["programs"], line["thread_use"]) == (None, None)
        assert "SupplementaryGroups" in sh("node-agent doctor", check=False)
    finally:
        sh(remount % "off")
        guest.clear()


def test_a_fork_storm_and_thousands_of_threads_cost_only_their_own_detail():
    guest.configure("interval: 5s\nprocesses: {max_cpu_percent: 25}")
    guest.forget_lines()
    threads = (
        "import threading, time; threading.stack_size(65536); open('/proc/self/comm', 'w')"
        ".write('a) (\\x1b[31m'); [threading.Thread(target=time.sleep, args=[900]).start() "
        "for _ in range(4500)]"
    )
    scripts = (
        f'python3 -c "{threads}"',
        "while :; do /bin/true & /bin/true; done",
        "load burn 2 900",
    )
    crowd, _, plain = (submit("alice", "-c2 --mem=1G", script) for script in scripts)
    try:

        def crowded():
            programs = guest.get(f"jobs?job={crowd}")["jobs"]
            return programs and ((programs[0]["programs"] or [{}])[0].get("threads") or 0) > 4500

        until(crowded, "its threads", timeout=600)
        assert guest.get(f"jobs?job={crowd}")["jobs"][0]["process_detail"] == "sampled"
        assert guest.get(f"jobs?job={plain}")["jobs"][0]["program"] == "load"
        assert r"a) (\x1b[31m" in sh(f"node-agent report {crowd}")
    finally:
        guest.clear()
    assert guest.lines("internal_error") == []
