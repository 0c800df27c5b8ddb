"""Steps of real Slurm jobs on one node."""

from pathlib import Path
from statistics import median

import guest
import pytest
from guest import (
    EXAMPLES,
    IS_V2,
    MIB,
    TWO_STEPS,
    configure,
    get,
    lines,
    running,
    sh,
    submit,
    until,
)


def assert_has_slurms_figures(job, steps):
    for name, step in steps.items():
        cpus, mebibytes = guest.slurm_figures(job, name)
        assert (step["cpus"], step["mem_allocated_bytes"]) == (cpus, mebibytes * MIB), step
        assert (step["cpu_scaling"], step["mem_scaling"]) == guest.percentages(cpus, mebibytes)


def short_steps(command, count):
    """Run them in a job that is twice their size, and return their start and end lines."""
    configure("interval: 60s")
    step = f"srun --exact -n1 -c2 --mem=100 {command}"
    job = submit("alice", "-c4 --mem=400", f"for i in $(seq {count}); do {step}; done")
    guest.finish(job)
    starts, ends = (
        [line for line in lines(event, job=job) if line["step"].isdigit()]
        for event in ("step_started", "step_ended")
    )
    for found in (starts, ends):
        assert sorted(int(line["step"]) for line in found) == list(range(count))
    assert {line["step_key"] for line in starts} == {line["step_key"] for line in ends}
    assert {line["user"] for line in starts + ends} == {"alice"}
    own = [end for end in ends if (end["cpus"], end["mem_allocated_bytes"]) == (2, 100 * MIB)]
    complete = sum(end["complete"] for end in ends)
    print(f"{command}: {count} started and ended, {len(own)} with own limits, {complete} complete")
    assert all(end["cpu_seconds"] for end in ends if end["complete"])
    assert complete
    if IS_V2:  # a step that was gone before it was read has no figures, and never its job's
        assert {line["cpus"] for line in starts + ends} - {None} == {2}
        assert {line["mem_allocated_bytes"] for line in starts + ends} - {None} == {100 * MIB}
    return ends


def test_percentages_agree_with_scontrol_and_reach_the_journal():
    job = submit("alice", "-n3 -c2 --mem=1000", TWO_STEPS)
    steps = running(job, 4)
    assert_has_slurms_figures(job, steps)
    line = until(lambda: lines("step_sample", job=job, step="0"), "a step's line in the journal")[0]
    assert (line["user"], line["cpu_scaling"], line["cpus_source"]) == ("alice", 25, "step")
    assert (get("node")["cpus_allocated"], get("node")["cpus_free"]) == (6, 2)


def test_fifty_one_second_steps_each_get_a_start_and_an_end():
    """An agent that is starved of CPU sees a start late."""
    walls = [end["wall_seconds"] or 0 for end in short_steps("sleep 1", 50)]
    print(f"{sum(wall >= 1 for wall in walls)} of 50 have a wall time of a second or more")
    assert median(walls) >= 1


def test_twenty_of_srun_true_each_get_a_start_and_an_end():
    assert len(short_steps("true", 20)) == 20


def test_a_bare_srun_true_gets_its_owner():
    """On v2 the owner shows only in /proc, for the few milliseconds that `true` runs."""
    for _ in range(8):
        sh("srun -c2 true", "bob")
    until(lambda: len(lines("step_ended", step="0")) == 8, "eight ends", 60)
    owners = [end["user"] for end in lines("step_ended", step="0")]
    print(f"{owners.count('bob')} of 8 have their owner")
    assert set(owners) <= {"bob", None}
    assert IS_V2 or set(owners) == {"bob"}  # v1 has the owner in the path


def test_cpu_time_is_within_five_percent_of_the_steps_own_measure():
    configure("interval: 60s")
    Path("/tmp/burn.py").write_text(
        "from time import process_time as cpu\nwhile cpu() < 10: sum(range(10000))\nprint(cpu())"
    )
    job = submit("alice", "-c2 --mem=200", "srun python3 /tmp/burn.py")
    guest.finish(job)
    own = float(Path(f"/tmp/job-{job}.out").read_text().split()[-1])
    (end,) = lines("step_ended", job=job, step="0")
    print(f"the step measured {own:.2f} s, the agent {end['cpu_seconds']:.2f} s")
    assert end["cpu_seconds"] == pytest.approx(own, rel=0.05)


def test_an_oom_kill_is_counted():
    configure("interval: 60s")
    script = "python3 -c 'str(1) * 400_000_000'"
    job = submit("alice", "-c2 --mem=500", f'srun --mem=100 sh -c "{script}"')
    guest.finish(job)
    (end,) = lines("step_ended", job=job, step="0")
    assert end["oom_kills"] >= 1
    assert end["mem_peak_bytes"] >= 95 * MIB
    assert lines("step_ended", job=job, step="batch")[0]["oom_kills"] == 0


def test_a_pattern_makes_a_systemd_scope_a_step():
    configure("steps: {patterns: ['system.slice/work-{job}.scope']}")
    sh("systemd-run --scope -u work-77 -p MemoryMax=300M -p CPUAccounting=yes --uid bob sleep 5")
    (end,) = until(lambda: lines("step_ended", job="77", scheduler="cgroup"), "the scope's end")
    assert (end["user"], end["mem_allocated_bytes"], end["step"]) == ("bob", 300 * MIB, None)


def test_a_scope_that_systemd_removes_has_its_final_counters_or_says_that_it_has_not():
    configure("interval: 60s\nsteps: {patterns: ['system.slice/work-{job}.scope']}")
    burn = f"python3 -IS {Path(__file__).with_name('work.py')} burn=1"
    for number in range(20):
        sh(f"systemd-run --scope -u work-{number} -p CPUAccounting=yes --uid bob {burn}")
    until(lambda: len(lines("job_ended", scheduler="cgroup")) == 20, "every scope's end")
    ends = lines("job_ended", scheduler="cgroup")
    complete = [end["cpu_seconds"] for end in ends if end["complete"]]
    print(f"{len(complete)} of 20 scopes are complete: {[end['cpu_seconds'] for end in ends]}")
    assert complete
    assert min(complete) >= 1
    assert all(end["cpu_seconds"] != 0 for end in ends)


def test_the_controller_gives_unconstrained_steps_slurms_numbers(slurm, may_fail):
    slurm.change(constrain=False)
    configure("interval: 5s\ncontroller: {enabled: true, timeout: 60s}")
    job = submit("alice", "-n2 -c2 --mem=1000 --gres=gpu:1", TWO_STEPS)
    forger = submit(
        "bob", "-c2 --mem=100 -J $'x\\n     Nodes=node1 CPU_IDs=0-7 Mem=9 GRES='", "sleep 900"
    )
    may_fail |= {f"step {forger}.batch", f"step {forger}.extern"}
    array = submit("bob", "--array=1 -c2 --mem=150", "sleep 900")

    def has_all():
        steps = running(job, 4)
        sizes = {step["mem_allocated_bytes"] for step in steps.values()}
        return sizes == {200 * MIB, 300 * MIB, 1000 * MIB} and steps

    steps = until(has_all, "the controller's figures")
    assert_has_slurms_figures(job, steps)
    assert {(step["cpus_source"], step["gpus"]) for step in steps.values()} == {("controller", 1)}
    assert running(f"{array}_1", 2)["batch"]["job"] == array
    until(lambda: f"step {forger}.batch" in get("status")["failed_sources"], "the forgery's report")
    assert running(forger, 2)["batch"]["cpus"] is None


def test_the_example_prolog_and_epilog_declare_a_job(slurm):
    sh(f"install {EXAMPLES}/prolog.sh {EXAMPLES}/epilog.sh /etc/slurm/")
    slurm.change("Prolog=/etc/slurm/prolog.sh", "Epilog=/etc/slurm/epilog.sh", constrain=False)
    job = submit("bob", "-c6 --mem=100 --gres=gpu:2", "sleep 900")
    batch = running(job, 2)["batch"]
    assert (batch["cpus"], batch["cpus_source"], batch["gpu_ids"]) == (
        6,
        "declared_job",
        ["0", "1"],
    )
    assert (get("node")["cpus_allocated"], get("node")["gpus_allocated"]) == (6, 2)
    guest.clear()
    until(lambda: not sh(f"find /run/node-agent-steps -name '{job}.*'"), "the Epilog")
    assert sh("sinfo -ho %T") == "idle"

    job = submit("bob", "-A biology -c2 --mem=100", "exit 3")
    (end,) = until(lambda: lines("job_ended", job=job), "the end of a job that fails")
    assert (end["scheduler"], end["account"], end["exit_code"]) == ("slurm", "biology", 3)
    assert end["partition"] == sh("sinfo -ho %R")


def test_the_last_line_of_a_batch_script_prints_its_report():
    work = f"python3 -IS {Path(__file__).with_name('work.py')} hold=50 burn=3"
    job = submit("alice", "-c2 --mem=400", f"srun {work}; node-agent report")
    guest.finish(job)
    printed = Path(f"/tmp/job-{job}.out").read_text()
    assert f"Job {job} of alice on node1\n" in printed
    assert "400M given" in printed
    assert "no job" in sh(f"node-agent report {job} 2>&1", "bob", check=False)


def test_no_figure_of_a_step_at_rest_goes_stale():
    configure("interval: 2s")
    sh("rm -f /tmp/wake; mkfifo -m 666 /tmp/wake")
    hog = "python3 -c 'str(1) * 400_000_000'"
    job = submit("alice", "-c2 --mem=100", f'srun sh -c "read x </tmp/wake; {hog}; sleep 900"')
    running(job, 3)
    name, below = ("memory.max", "/user") if IS_V2 else ("memory.limit_in_bytes", "")
    sh(f"echo {60 * MIB} > $(find /sys/fs/cgroup -path '*/step_0{below}/{name}')")
    until(lambda: running(job, 3)["0"]["mem_allocated_bytes"] == 60 * MIB, "the new limit")
    sh(f"scontrol suspend {job}")
    until(lambda: get(f"jobs?job={job}")["jobs"][0]["suspended"], "the suspension")
    sh(f"scontrol resume {job}")
    until(lambda: not running(job, 3)["0"]["suspended"], "it to resume")
    sh("echo > /tmp/wake")
    until(lambda: lines("step_sample", job=job, step="0", oom_kills=1), "the kill, in a sample")


def test_doctor_finds_no_gap_and_a_snapshot_gives_the_same_steps():
    running(submit("alice", "-n3 -c2 --mem=1000", TWO_STEPS), 4)
    assert "Slurm constrains cores" in sh("node-agent doctor")
    sh("cd /root && node-agent snapshot n.tar.gz && mkdir node && tar -C node -xf n.tar.gz")
    figures = "jq -c '[.job, .step, .user, .cpus, .cpu_scaling, .mem_scaling]'"
    live, saved = (
        sh(f"node-agent steps --json {root} | {figures}") for root in ("", "--root /root/node")
    )
    assert (saved, saved.count('"alice"')) == (live, 4)
