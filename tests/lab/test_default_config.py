"""What the stock config learns of a job, from the controller and from sacct, and at what cost."""

import json

import slurmdbd
from guest import calls, configure, lines, sh, submit, until


def ends_of(job, count=1):
    return until(lambda: len(ends := lines("job_ended", job=job)) == count and ends, "its end")


def report(job):
    return [json.loads(line) for line in sh(f"node-agent report {job} --json", "alice").split("\n")]


def test_a_job_of_two_nodes_costs_two_calls_and_a_short_one_none(slurm):
    slurm.change(nodes=("n1", "n2"))
    configure("")
    before = calls()
    ends_of(submit("alice", "--mem=50", "sleep 5"))
    assert calls() == before
    job = submit("alice", "-J 'two nodes' -N2 -c2 --mem-per-cpu=30 -t 20", "srun sleep 100; exit 3")
    (told,) = (end for end in ends_of(job, 2) if end["state"])
    assert calls() - before == {"JOB_INFO_SINGLE": 2}
    fields = ("state", "exit_code", "name", "nodes", "time_limit_seconds", "cpus_per_task")
    assert [told[field] for field in fields] == ["FAILED", 3, "two nodes", 2, 1200, 2]
    min_nodes = 2 if "ReqTRES=" in sh(f"scontrol show job {job}") else None  # since Slurm 23.02
    assert (told["mem_per_cpu_bytes"], told["request"]["min_nodes"]) == (30 << 20, min_nodes)


def test_report_learns_from_sacct_what_the_agent_did_not_ask(slurm):
    with slurmdbd.running():
        slurm.change(*slurmdbd.SETTINGS)
        configure("")
        array = submit(
            "alice", "-J short -a 1-3 --mem=50 -t 20", "sleep 3; [ $SLURM_ARRAY_TASK_ID != 2 ]"
        )
        ends_of(array)
        slurmdbd.rows([array])
        until(lambda: not any(task["running"] for task in report(array)), "every task's end")
        print(sh(f"node-agent report {array}", "alice"))
        tasks = {task["array_id"]: task for task in report(array)}
        states = [tasks[f"{array}_{index}"]["state"] for index in (1, 2, 3)]
        assert states == ["COMPLETED", "FAILED", "COMPLETED"]
        (last,) = report(f"{array}_3")
        assert (last["name"], last["nodes"], last["time_limit_seconds"]) == ("short", 1, 1200)


def test_doctor_says_what_is_lost_where_slurm_will_not_tell(slurm, may_fail):
    may_fail.add("controller")
    slurm.change("PrivateData=jobs")
    configure("interval: 5s")
    submit("alice", "--mem=50", "sleep 900")
    until(lambda: lines("source_failed", source="controller"), "the call that Slurm denies")
    findings = map(json.loads, sh("node-agent doctor --json", check=False).splitlines())
    (gap,) = (each for each in findings if each["verdict"] == "gap")
    assert "operator" in gap["found"]
    assert "state" in gap["costs"]
