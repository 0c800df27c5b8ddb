"""The findings that say why a job did badly, and the healthy jobs that look alike."""

import pytest

from agent.advice.report import as_record
from agent.advice.rules import RULES
from tests.support.advice import (
    findings,
    gpu,
    job,
    last_part,
    options,
    run_on,
    serial,
    step,
    untold,
    use,
)
from tests.support.nodes import GIB, MIB
from tests.support.records import HOUR, lines_of, text_of

RUNNING = {"event": "job_sample", "state": None}


def program(name="gmx", **changes):
    return {"name": name, "running": True, "mem_peak_bytes": GIB} | changes


def working(*uses, **changes):
    cpus = sum(each["cpu_seconds"] for each in uses) / HOUR
    seen = {"thread_use": uses, "programs": [program()], "program": "gmx", "busy": [cpus] * 10}
    return job(**seen | changes)


def growing(*gibibytes, **changes):
    trend = {"seconds": HOUR, "bytes": [int(each * GIB) for each in gibibytes]}
    made = {"mem_anon_peak_bytes": trend["bytes"][-1], "mem_peak_bytes": trend["bytes"][-1] + MIB}
    made["mem_anon_bytes"] = trend["bytes"][-1]
    return job(**{"programs": [program(mem_trend=trend)]} | made | changes)


def outside(cpus):
    return {"node_conditions": {"seconds": HOUR, "outside_cpu_seconds": cpus * HOUR}}


BOUND = use(8, busy=1 / 8, wait=7 / 8, usable_cpus=1, allowed_cpus="0", allowed_cpu_count=1)
HUNG = {"busy": [8] * 4 + [0] * 6, "idle_seconds": 2160, "program": "gmx", "programs": [program()]}
KILLED = {"state": "OUT_OF_MEMORY", "oom_kills": 1, "mem_peak_bytes": 16 * GIB}
VICTIM = {"oom_victims": [{"name": "gmx", "mem_bytes": 15 * GIB, "certain": False}]}
SHORT = {"node_conditions": {"mem_short_seconds": 600, "mem_available_min_percent": 2}}
LOST_GPU = {"node_conditions": {"faults": ["lost GPU 0000:65:00.0 (H100)"]}}
SMALL = {"mem_peak_bytes": 2 * GIB, "mem_total_bytes": 80 * GIB}

FAULTY = {
    "bound by srun": (
        working(BOUND | {"step": "0"}, cpu_wait_percent=90.0),
        ["bad_binding"],
        "gmx ran 8 threads, all bound to 1 of its 8 CPUs. Start it with srun --cpus-per-task=8,",
    ),
    "a pool in one task": (
        working(BOUND | {"step": "0", "processes": 8}),
        ["bad_binding"],
        "Start it with srun --cpus-per-task=8,",
    ),
    "four tasks, one of them idle": (
        working(BOUND | {"step": "0", "tasks": 4, "processes": 3}),
        ["bad_binding"],
        "Start it with srun --cpus-per-task=2,",
    ),
    "hung after staging its data": (
        job(**HUNG, io_wait_percent=19.0, state="TIMEOUT", time_limit_seconds=HOUR),
        ["stopped_working"],
        "a longer one would not help",
    ),
    "slowed a little, under hidepid": (
        job(busy=[6.5] * 10, cpu_wait_percent=60.0, **outside(1.5)),
        ["busy_node"],
        "took 1.5 of its CPUs",
    ),
    "killed on a node with room": (
        job(**KILLED | {"mem_peak_bytes": 4 * GIB}, steps=[step(oom_kills=1)]),
        ["out_of_memory"],
        "may have run out",
    ),
    "waits, beside a brief shortage": (
        job(mem_wait_percent=60.0, node_conditions={"mem_short_seconds": 30}),
        ["waited_for_memory"],
        "More memory may",
    ),
    "bound, and no wait is counted": (
        working(BOUND | {"cpu_wait_seconds": None}),
        ["bad_binding"],
        "--bind-to none",
    ),
    "ranks on one CPU": (working(BOUND | {"processes": 8}), ["bad_binding"], "8 processes, all"),
    "bound, beside other work": (working(BOUND, **outside(6)), ["bad_binding"], "bound to 1"),
    "too many threads": (
        working(use(64, busy=1 / 8, wait=7 / 8, processes=4), cpu_wait_percent=99.0),
        ["too_many_threads"],
        "gmx ran 64 threads in 4 processes, which waited for one 88% of the time. Have it start 2 ",
    ),
    "too many short programs": (
        job(cpu_wait_percent=90.0, program="cc1"),
        ["too_many_threads"],
        "than its 8 CPUs, such as cc1",
    ),
    "serial": (working(use(1)), ["serial_program"], "gmx ran as a serial program"),
    "serial so far": (working(use(1), **RUNNING), ["serial_program"], "OMP_NUM_THREADS=8"),
    "MPI with no launcher": (
        working(use(1), request={"tasks": 8}, cpus_per_task=1),
        ["serial_program"],
        "If it uses MPI, start it with srun",
    ),
    "sized by its mask": (
        working(use(1, allowed_cpu_count=1)),
        ["serial_program"],
        "It was bound to 1 of its 8 CPUs",
    ),
    "too few threads": (working(use(3)), ["too_few_threads"], "gmx ran 3 threads on 8 CPUs"),
    "idle ranks": (working(use(1, ranks=8)), ["idle_ranks"], "7 of the 8 ranks or workers of gmx"),
    "idle ranks that all start up": (
        working(use(1, ranks=8), busy=[4] + [1] * 39),
        ["idle_ranks"],
        "did nothing",
    ),
    "never worked": (
        job(cpu_seconds=2, programs=[program("cat")]),
        ["no_cpu_use"],
        "It used almost no CPU in 1h00m; cat only waited",
    ),
    "hung": (
        job(**HUNG, state="TIMEOUT", time_limit_seconds=HOUR),
        ["stopped_working"],
        "no work in the last 36m00s of its 1h00m, though gmx had not ended",
    ),
    "hung, by its timeline": (job(busy=HUNG["busy"]), ["stopped_working"], "last 36m00s"),
    "hung after days": (
        job(seconds=72 * HOUR, idle_seconds=HOUR, time_limit_seconds=None, **RUNNING),
        ["stopped_working"],
        "has done no work in the last 1h00m",
    ),
    "hung on its GPUs": (
        run_on(*(gpu(n, 20, idle_seconds=2160) for n in range(4)), **HUNG | RUNNING),
        ["stopped_working"],
        "cancel it: it holds 8 CPUs and 4 GPUs",
    ),
    "lingers": (
        job(**HUNG | {"programs": [program(running=False), program("sleep")]}),
        ["stopped_working"],
        "gmx had ended, and sleep waited",
    ),
    "waits for NFS": (
        job(cpu_seconds=2, idle_seconds=HOUR, programs=[program(storage_wait_seconds=3000)]),
        ["slow_storage"],
        "waited on I/O 83% of the time",
    ),
    "killed": (
        job(**KILLED, **VICTIM),
        ["out_of_memory"],
        "The kernel probably killed gmx, which had 15G when last seen",
    ),
    "killed unseen": (
        job(**KILLED, programs=[program()]),
        ["out_of_memory"],
        "The victim was not seen; gmx was running just before",
    ),
    "leaked": (
        growing(0, 4, 8, 12, 15, **KILLED | VICTIM),
        ["out_of_memory", "memory_growing"],
        "The memory of gmx grew steadily by 250M a minute, to 15G, until the job ran out",
    ),
    "leaking": (
        growing(2, 4, 6, 8, 10, **RUNNING),
        ["memory_growing"],
        "will fill the job's 16G in another 45m00s",
    ),
    "nearly full": (
        growing(15, 15, 15, 15, 15),
        ["memory_nearly_full"],
        "15G of its 16G (94%), mostly for gmx, and a little more would get it killed. To be safe, "
        "ask for --mem=20G",
    ),
    "slowed by a service": (
        working(use(8, busy=0.5, wait=0.5), cpu_wait_percent=60.0, **outside(4)),
        ["busy_node"],
        "Work outside the job took 4 of its CPUs on average, and it lost 50%",
    ),
    "the same under hidepid": (
        job(busy=[4] * 10, cpu_wait_percent=60.0, **outside(4)),
        ["busy_node"],
        "not the job's fault",
    ),
    "swapped out": (
        job(mem_wait_percent=30.0, **SHORT),
        ["busy_node"],
        "The node ran short of memory for 10m00s",
    ),
    "killed by the node": (
        job(
            **KILLED | {"mem_peak_bytes": 4 * GIB},
            steps=[step(oom_kills=1)],
            mem_scaling=25,
            **SHORT,
        ),
        ["out_of_memory", "busy_node"],
        "was killed though it kept within its own",
    ),
    "killed on a full node, with its last counters missed": (
        job(
            **KILLED | {"mem_peak_bytes": 4 * GIB, "complete": False},
            steps=[step(oom_kills=1)],
            mem_scaling=25,
            **SHORT,
        ),
        ["out_of_memory"],
        "Run it again before you ask for more.",
    ),
    "lost its GPU": (run_on(gpu(2, 80), **LOST_GPU), ["node_fault"], "ran: lost GPU 0000:65:00.0"),
    "lost a node": (job(state="NODE_FAIL"), ["node_fault"], "One of its nodes failed"),
    "a GPU at rest": (
        run_on(gpu(0, 10, idle_seconds=2400, **SMALL), busy=[6] * 10, program="python"),
        ["gpu_idle"],
        "idle for the last 40m00s: see whether python hangs",
    ),
    "a GPU not found": (
        run_on(gpu(0, None, idle_seconds=HOUR), **RUNNING),
        ["gpu_idle"],
        "held but idle for 1h00m",
    ),
    "a large GPU": (
        run_on(gpu(0, 9, **SMALL), busy=[6] * 10),
        ["gpu_too_large"],
        "9% busy, with at most 2G of its 80G in use",
    ),
}

LOOK_ALIKES = {
    "a thread on each core": working(use(4), threads_per_core=2),
    "pinned, each to its own CPU": working(use(8, allowed_cpu_count=8)),
    "a helper beside the ranks": working(use(9, busy=0.88, wait=0.1), cpu_wait_percent=40.0),
    "bound for its first minutes": working(use(8), BOUND | {"seconds": 300, "cpu_seconds": 300}),
    "a pipeline": working(use(3, busy=0.6, programs=3)),
    "make -j": working(use(1, seconds=60), busy=[7] * 10),
    "a serial stage, and a wide one": working(use(1), busy=[1] * 9 + [8]),
    "feeds a GPU": run_on(gpu(0, 90), busy=[1] * 10, thread_use=[use(1)]),
    "has GPUs that cannot be read": job(gpus=1, cpu_seconds=1),
    "computes on a GPU alone": run_on(gpu(0, 90), busy=[0.001] * 10, idle_seconds=0),
    "holds CPUs for memory": working(use(1), mem_scaling=50, cpu_scaling=50),
    "a master that waits": working(use(7, processes=7, ranks=8, working_ranks=7)),
    "was read in part": working(use(1, partial=True)),
    "a shell": job(cpu_seconds=1, interactive=True),
    "salloc": job(cpu_seconds=1, steps=[step("interactive")]),
    "suspended": job(**HUNG | RUNNING, suspended=True),
    "a download": job(busy=[0.015] * 10, idle_seconds=HOUR - 30),
    "a reader beside a busy GPU": run_on(
        gpu(0, 97), busy=[4] * 10, programs=[program(storage_wait_seconds=1500)]
    ),
    "a little swap on a full node": job(mem_swap_peak_bytes=4096, **SHORT),
    "a small tool after a large one": growing(
        0.1, 0.2, 0.3, 0.4, 0.5, mem_anon_peak_bytes=14 * GIB, **RUNNING
    ),
    "a short tail": job(idle_seconds=600),
    "loads its data": growing(0, 13, 13.5, 13.5, 13.6),
    "grows by one step": growing(1, 1, 1, 13, 13),
    "grows, and completes with room": growing(1, 3, 5, 7, 9),
    "grows, and will end in time": growing(1, 2, 3, 4, 5, **RUNNING),
    "a full cache": job(mem_needed_peak_bytes=16 * GIB, mem_anon_peak_bytes=GIB),
    "a fixed heap": growing(15, 15, 15, 15, 15, programs=[program("java")]),
    "others on its idle CPUs": working(use(6), **outside(2)),
    "a full node that did it no harm": job(**SHORT),
    "another job's GPU": run_on(gpu(0, 80), **LOST_GPU),
    "no GPU at all": job(**LOST_GPU),
    "fills its GPU's memory": run_on(gpu(0, 35, **SMALL | {"mem_peak_bytes": 70 * GIB})),
}
ASKS_FOR_LESS = {rule.id for rule in RULES if rule.asks_for_less}


@pytest.mark.parametrize(("ran", "rules", "words"), FAULTY.values(), ids=FAULTY)
def test_a_fault_gets_its_cause_and_none_of_its_symptoms(ran, rules, words):
    found = findings(ran)
    assert [rule for rule in found if rule != "less_memory"] == rules
    assert words in found[rules[-1]].text


@pytest.mark.parametrize("ran", LOOK_ALIKES.values(), ids=LOOK_ALIKES)
def test_a_look_alike_gets_no_cause(ran):
    assert findings(ran).keys() <= ASKS_FOR_LESS


@pytest.mark.parametrize("name", ["hung", "leaked", "bound by srun", "killed by the node"])
def test_no_option_is_given_that_would_not_help(name):
    assert set(options(FAULTY[name][0]).values()) == {""}


def test_a_serial_program_gets_the_options_of_fewer_cpus_and_keeps_its_memory():
    plain, seen = serial(mem_per_cpu_bytes=2 * GIB), {"thread_use": [use(1)]}
    told = serial(mem_per_cpu_bytes=2 * GIB, **seen)
    assert "--cpus-per-task=1" in options(told)["serial_program"]
    assert list(options(told).values()) == list(options(plain).values())
    assert as_record(last_part(told))["advised_cpus"] == 1
    assert options(serial(state="FAILED", **seen)) == {"serial_program": ""}
    unsure = findings(serial(state=None, request=None, scheduler="pbs", **seen))["serial_program"]
    assert (unsure.options, "Otherwise, if it completed" in unsure.text) == ((), True)


def test_a_cause_in_one_task_or_on_one_node_holds_back_advice_for_all():
    bound = serial(host="n2", nodes=2, thread_use=[BOUND])
    assert "fewer_cpus" in findings(serial(nodes=2), serial(host="n2", nodes=2))
    assert "fewer_cpus" not in findings(serial(nodes=2), bound)


def test_ranks_on_other_nodes_or_at_rest_are_not_told_to_become_one_task():
    one_rank_a_node = working(BOUND, nodes=2)
    one_of_eight_tasks = working(BOUND | {"step": "0", "tasks": 8, "ranks": 8})
    one_of_four_ranks = working(BOUND | {"ranks": 4})
    jobs = (working(BOUND), one_rank_a_node, one_of_eight_tasks, one_of_four_ranks)
    told = ["--ntasks=1" in findings(ran)["bad_binding"].text for ran in jobs]
    assert told == [True, False, False, False]


def test_a_job_hangs_only_if_every_node_does():
    assert "stopped_working" not in findings(job(**HUNG, nodes=2), untold(host="n2"))
    assert "stopped_working" in findings(job(**HUNG, nodes=2), untold(host="n2", **HUNG))
    for part in (job(**HUNG | RUNNING, nodes=2), untold(**HUNG | RUNNING, steps=[step(0)])):
        found = findings(part)["stopped_working"]
        assert (found.severity, "other nodes may be at work" in found.text) == ("warning", True)


def test_a_job_that_never_began_its_work_is_not_told_to_shrink():
    ran = serial(busy=[0] * 10, time_limit_seconds=24 * HOUR, steps=[step()])
    assert options(ran) == {"no_cpu_use": ""}


def test_a_job_that_is_stuck_on_storage_is_not_given_more_time():
    stuck = HUNG | {"programs": [program(storage_wait_seconds=2100)], "state": "TIMEOUT"}
    assert options(job(**stuck)) == {"time_limit_reached": "", "slow_storage": ""}


def test_a_hang_is_an_error_unless_the_job_got_over_it():
    states = (RUNNING, {"state": "TIMEOUT"}, {"state": "COMPLETED"})
    severities = [findings(job(**HUNG | each))["stopped_working"].severity for each in states]
    assert severities == ["error", "error", "warning"]


def test_three_findings_come_first_and_the_manual_is_named(cli, save):
    ran = working(BOUND, io_wait_percent=50.0, **KILLED, node_conditions={"faults": ["lost CPU 3"]})
    out = cli("report", 7, "--from", save("log", text_of(lines_of(ran)))).out
    first, rest = " ".join(out.split()).partition("Advice ")[2].split(" Also ")
    assert first.index("ran out") < first.index("lost CPU 3") < first.index("all bound")
    assert "Manual See out_of_memory, node_fault, bad_binding, slow_storage in /" in rest
    assert "".join(rest.split()).endswith("docs/findings.md")
