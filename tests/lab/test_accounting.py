"""The agent's records of a dozen kinds of job, against `sacct`. All checks share one workload."""

import json
from contextlib import ExitStack
from statistics import median
from typing import NamedTuple

import guest
import pytest
import slurmdbd
from guest import IS_V2, MIB, configure, lines, sh
from witness import Witness
from workload import KINDS, NODES, PARTITIONS, Workload

UNSEEN = "OOM kill, agent down"
SEEN = [kind for kind in KINDS if kind != UNSEEN]


class Run(NamedTuple):
    """One run of a job: what sacct has of it and its steps, and the agent's from each node."""

    row: slurmdbd.Row
    step_rows: list[slurmdbd.Row]
    ends: list[dict]
    step_ends: list[dict]
    within: range  # its times of day


class Results:
    def __init__(self, workload, rows, witness):
        self.workload, self.witness = workload, witness
        self.errors = lines("internal_error")
        self.ends, step_ends = lines("job_ended"), lines("step_ended")
        self._runs = []
        for row in (row for row in rows if not row.step):
            later = (r.start for r in rows if r.job == row.job and r.start > row.end and not r.step)
            within = range(row.start - 1, min(later, default=row.end + 600))
            step_rows = [r for r in rows if r.job == row.job and r.step and r.start in within]
            ends = [e for e in self.ends if e["job"] == row.job and int(e["start_time"]) in within]
            keys = {end["job_key"] for end in ends}
            own = [end for end in step_ends if end["job_key"] in keys]
            self._runs.append(Run(row, step_rows, ends, own, within))

    def runs(self, *kinds):
        ids = [self.workload.jobs[kind] for kind in kinds]
        return [run for run in self._runs if run.row.typed_id.split("_")[0] in ids]

    def end(self, kind):
        (run,) = self.runs(kind)
        (end,) = run.ends
        return end

    def report(self, kind, flags="", user=None):
        return sh(f"node-agent report {self.workload.jobs[kind]} {flags} 2>&1", user, check=False)


@pytest.fixture(scope="module")
def results():
    slurm, workload = guest.Slurm(), Workload()
    with slurmdbd.running(), ExitStack() as afterwards:
        afterwards.callback(slurm.restore)
        slurm.change(*slurmdbd.SETTINGS, *PARTITIONS, nodes=NODES)
        afterwards.callback(guest.clear)
        configure("interval: 2s\ncontroller: {enabled: true, timeout: 60s}")
        guest.forget_lines()
        with Witness().watching() as witness:
            workload.run()
        return Results(workload, slurmdbd.rows(list(workload.jobs.values())), witness)


def allowed(cpu_seconds):
    return max(0.5, 0.02 * cpu_seconds)


def records(text):
    """Another check's scope can have the id of one of these jobs."""
    return [each for each in map(json.loads, text.splitlines()) if each["scheduler"] == "slurm"]


def test_each_run_has_one_end_on_each_node_with_sacct_s_facts(results):
    runs = results.runs(*KINDS)
    assert len(runs) == len(KINDS) + 2  # the array has two tasks, and the requeue two runs
    assert results.errors == []
    for row, step_rows, ends, step_ends, _ in runs:
        assert len(ends) == row.nodes
        assert {(end["account"], end["partition"]) for end in ends} == {
            (row.account, row.partition)
        }
        assert sum(end["cpus"] for end in ends) == row.cpus
        assert {end["state"] for end in ends} - {None} == {row.state}
        # After a quick requeue, Slurm 22.05 can list an extern step that it never launched.
        launched = {step.step for step in step_rows if step.exit_code is not None}
        ended = {end["step"] for end in step_ends}
        assert launched <= ended <= {step.step for step in step_rows}, row


def test_exit_codes_are_sacct_s(results):
    """If SIGTERM reaches a script's program first, the script exits by itself, with 128 + 15."""
    for row, _, ends, *_ in results.runs(*KINDS):
        codes = {end["exit_code"] for end in ends} - {None}
        if row.state in ("COMPLETED", "FAILED"):
            assert codes == {row.exit_code}
        else:
            assert codes <= {143}, row.state
    assert results.end("failure")["exit_code"] == 3


def test_a_steps_cpu_time_is_sacct_s(results):
    """Of a step that was killed, TotalCPU lacks the processes that no parent waited for."""
    differences, incomplete = [], 0
    for row, step_rows, _, step_ends, _ in results.runs(*SEEN):
        for step in step_rows:
            ends = [end for end in step_ends if end["step"] == step.step]
            seconds = sum(end["cpu_seconds"] or 0 for end in ends)
            is_killed = row.state in ("CANCELLED", "TIMEOUT", "REQUEUED")
            expected = max(step.total_cpu, step.cgroup_cpu or 0) if is_killed else step.total_cpu
            assert seconds <= expected + allowed(expected), step
            if all(end["complete"] for end in ends):
                assert seconds >= expected - allowed(expected), step
                differences.append(abs(seconds - expected))
            else:
                incomplete += 1
    print(f"{len(differences)} steps within {max(differences):.2f} s; {incomplete} incomplete")


@pytest.mark.skipif(not IS_V2, reason="only on v2 has slurmstepd a cgroup of its own")
def test_a_jobs_cpu_time_is_that_of_sacct_s_steps_and_of_slurmstepd(results):
    complete = 0
    for kind in SEEN:
        for row, step_rows, ends, _, within in results.runs(kind):
            seconds = sum(end["cpu_seconds"] for end in ends)
            steps = sum(max(step.total_cpu, step.cgroup_cpu or 0) for step in step_rows)
            read_at = min(end["read_time"] for end in ends)
            least, most = results.witness.slurmstepd_cpu(row.directories, within, read_at)
            is_complete = all(end["complete"] for end in ends)
            print(
                f"{kind}: {seconds:.1f} s; TotalCPU {row.total_cpu:.1f}, steps {steps:.1f}, "
                f"slurmstepd {least:.1f} to {most:.1f}{'' if is_complete else '; incomplete'}"
            )
            assert seconds <= steps + most + allowed(steps), kind
            assert seconds >= steps + least - allowed(steps) or not is_complete, kind
            complete += is_complete
    print(f"{complete} runs are complete")
    assert complete


def test_a_jobs_wall_time_is_sacct_s_or_else_the_kernel_bears_it_out(results):
    """Slurm's clock starts before the launch, and stops before the last task has been killed.

    An agent that is starved of CPU sees a start or an end late, so single runs can be further off.
    """
    errors, drifts = [], []
    for kind in SEEN:
        for row, _, ends, _, within in results.runs(kind):
            wall = max(end["end_time"] for end in ends) - min(end["start_time"] for end in ends)
            traced = results.witness.wall_seconds(row.directories, within)
            slurms = row.elapsed + row.suspended
            print(f"{kind}: {wall:.1f} s; sacct {slurms:.0f}, the kernel's trace {traced:.1f}")
            errors.append(min(abs(wall - slurms), abs(wall - traced)))
            drifts += (abs(e["end_time"] - e["start_time"] - e["wall_seconds"]) for e in ends)
    print(f"{sum(error <= 2 for error in errors)} of {len(errors)} runs are within 2 s")
    assert median(errors) <= 2
    assert median(drifts) <= 0.1


def test_parallel_steps_have_one_peak_together(results):
    (run,) = results.runs("parallel steps")
    (end,) = run.ends
    print(f"peak {end['mem_peak_bytes'] // MIB}M; MaxRSS", [s.max_rss for s in run.step_rows])
    assert 200 * MIB <= end["mem_needed_peak_bytes"] <= 260 * MIB
    assert max(step.max_rss or 0 for step in run.step_rows) < 200 * MIB <= end["mem_peak_bytes"]


def test_a_file_copy_fills_its_memory_and_needs_little(results):
    end = results.end("file copy")
    print(f"peak {end['mem_peak_bytes'] // MIB}M, needed {end['mem_needed_peak_bytes'] // MIB}M")
    assert end["mem_peak_bytes"] >= 30 * MIB
    assert end["mem_needed_peak_bytes"] <= 15 * MIB


def test_a_suspended_job_holds_no_cpus_and_that_time_is_known(results):
    (run,), (least, most) = results.runs("suspension"), results.workload.suspension
    seconds = results.end("suspension")["suspended_seconds"]
    print(f"suspended for {seconds:.1f} s; sacct {run.row.suspended:.0f}")
    assert results.workload.cpus_allocated == [2, 0]
    assert least <= seconds <= most


def test_an_oom_kill_gets_advice_whether_or_not_the_agent_was_there(results):
    assert not results.end(UNSEEN)["complete"]
    assert results.end(UNSEEN)["oom_kills"] is None
    for kind in ("OOM kill", UNSEEN):
        (run,) = records(results.report(kind, "--json"))
        assert run["advised_mem_bytes"] == 120 * MIB


def test_a_job_that_outlives_two_agents_keeps_its_peak_and_timeline(results):
    (run,) = records(results.report("agent restarted", "--json"))
    assert run["mem_needed_peak_bytes"] >= 50 * MIB
    assert run["timeline"][0]["time"] < results.end(UNSEEN)["start_time"]


def test_the_history_has_each_end_once_and_shows_a_user_only_their_own(results):
    def keys(ends):
        jobs = {run.row.job for run in results.runs(*KINDS)}
        return sorted(end["job_key"] for end in ends if end["job"] in jobs)

    listing = "node-agent jobs --ended --json"
    assert keys(records(sh(listing))) == keys(results.ends)
    assert keys(records(sh(listing, "bob"))) == keys(e for e in results.ends if e["user"] == "bob")
    assert "no job" in results.report("cancel", user="alice")
    assert "It was cancelled" in results.report("cancel", user="bob")


def test_an_arrays_id_gives_its_tasks_and_a_requeued_jobs_id_its_runs(results):
    for kind in ("array", "requeue"):
        expected = [end["job_key"] for run in results.runs(kind) for end in run.ends]
        found = [run["job_key"] for run in records(results.report(kind, "--json"))]
        assert sorted(found) == sorted(set(expected))
        assert len(found) == 2
