"""The rules on time, waits, the allocation and nodes, and how a site changes any rule."""

import pytest

from agent.advice.rules import RULES
from agent.config import Origin
from agent.errors import UsageError
from tests.support.advice import findings, job, last_part, options, serial, step, untold
from tests.support.nodes import GIB
from tests.support.records import HOUR, START, lines_of, text_of
from tests.support.running import node_agent
from tests.support.shared import PROJECT

DAY = 24 * HOUR


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"seconds": 85, "time_limit_seconds": 8 * HOUR}, "--time=0:30:00"),
        ({"time_limit_seconds": DAY}, "--time=2:00:00"),
        ({"seconds": 600, "time_limit_seconds": DAY}, "--time=1:15:00"),
        ({"seconds": 14 * HOUR, "time_limit_seconds": 7 * DAY}, "--time=1-04:00:00"),
        ({"time_limit_seconds": DAY, "request": {"min_time_seconds": 5 * HOUR}}, "--time=5:00:00"),
        ({"time_limit_seconds": DAY, "request": {"exclusive": True}, "nodes": 4}, "--time=2:00:00"),
        ({"time_limit_seconds": DAY, "scheduler": "pbs"}, ""),
        ({"time_limit_seconds": 3 * HOUR}, None),
        ({"seconds": 85, "time_limit_seconds": 2400}, None),
        ({"time_limit_seconds": None}, None),
        ({"time_limit_seconds": DAY, "state": "CANCELLED"}, None),
    ],
    ids=str,
)
def test_a_time_limit_that_is_far_too_long(changes, expected):
    assert options(job(**changes)).get("time_limit_too_long") == expected


def test_a_requeued_job_may_do_all_its_work_in_one_run_next_time():
    before = job(start=START - DAY, seconds=3 * HOUR, state="REQUEUED")
    last = job(time_limit_seconds=DAY, request={"restarts": 1})
    assert options(before, last) == {"time_limit_too_long": "--time=8:00:00"}


@pytest.mark.parametrize(
    ("changes", "expected", "words"),
    [
        ({}, "--time=2:00:00", "reached its time limit after 1h00m"),
        ({"request": {"max_time_seconds": 5400}}, "--time=1:30:00", "more time"),
        ({"request": {"max_time_seconds": HOUR}}, "", "the most that its partition allows"),
        ({"time_limit_seconds": None}, "", "Ask for more time: it"),
        ({"busy": [8] * 4 + [0] * 6, "interactive": True}, "", "no work in the last 36m00s"),
        ({"busy": [8] * 4 + [0] * 6, "suspended_seconds": 2000}, "--time=2:00:00", "more time"),
    ],
    ids=str,
)
def test_a_time_limit_that_was_reached(changes, expected, words):
    timed_out = {"state": "TIMEOUT", "time_limit_seconds": HOUR, "busy": [4] * 10}
    finding = findings(job(**timed_out | changes))["time_limit_reached"]
    assert (" ".join(finding.options), words in finding.text) == (expected, True)


@pytest.mark.parametrize(
    ("figures", "rule", "words"),
    [
        ({"cpu_wait_percent": 90.0}, "too_many_threads", "processes or threads than its 8 CPUs"),
        ({"cpu_wait_percent": 90.0, "cpu_seconds": HOUR}, "waited_for_cpus", "bound to too few"),
        ({"io_wait_percent": 60.0, "cpu_seconds": 60}, "slow_storage", "on I/O 60% of the time"),
        ({"mem_wait_percent": 15.0, "mem_swap_peak_bytes": GIB}, "waited_for_memory", "1G in swap"),
    ],
)
def test_what_it_waited_for_is_named(figures, rule, words):
    (finding,) = findings(job(**figures)).values()
    assert (finding.rule, words in finding.text) == (rule, True)


GREEDY = {"mem_peak_bytes": 20 * GIB, "mem_needed_peak_bytes": 20 * GIB}
UNCONSTRAINED = {"cpus": None, "mem_allocated_bytes": None}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"cpu_seconds": 12 * HOUR}, "--cpus-per-task=12"),
        (GREEDY, "--mem=24G"),
        (GREEDY | {"mem_scaling": 80}, ""),
        (
            GREEDY | {"cpu_seconds": 16 * HOUR, "mem_per_cpu_bytes": 2 * GIB},
            "--cpus-per-task=16 --mem-per-cpu=1600M",
        ),
        (
            {"cpu_seconds": 32 * HOUR, "mem_per_cpu_bytes": 2 * GIB},
            "--cpus-per-task=32 --mem-per-cpu=520M",
        ),
        ({"cpu_seconds": 10 * HOUR, "cpus_per_task": 1, "cpu_scaling": 75}, ""),
        (GREEDY | UNCONSTRAINED | {"request": {"cpus": 8, "mem_per_node_bytes": GIB}}, "--mem=24G"),
        (GREEDY | UNCONSTRAINED, None),
        ({"mem_peak_bytes": 20 * GIB}, None),  # with cached files
        ({"mem_needed_peak_bytes": 20 * GIB}, None),  # with files that others had cached
    ],
    ids=str,
)
def test_use_beyond_the_allocation(changes, expected):
    assert options(job(**changes)) == ({} if expected is None else {"over_allocation": expected})


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "--nodes=1 --ntasks=1"),
        ({"steps": [step(), step(0)]}, ""),
        ({"steps": [step(program_copies=3)]}, ""),
        ({"nodes": 4}, None),
        ({"state": "FAILED"}, None),
    ],
    ids=str,
)
def test_nodes_that_did_nothing(changes, expected):
    first = job(**{"nodes": 3, "request": {"tasks": 3}, "steps": [step()]} | changes)
    others = (untold(host=host, cpu_seconds=0.1) for host in ("n2", "n3"))
    found = findings(first, *others).get("idle_nodes")
    assert (found and " ".join(found.options)) == expected
    assert not found or "2 of its 3 nodes did nothing (n[2-3])" in found.text


def test_the_gravest_finding_comes_first():
    ran = job(io_wait_percent=50.0, oom_kills=1)
    assert [each.severity for each in findings(ran).values()] == ["error", "warning"]


def test_a_site_can_turn_a_rule_off_or_change_its_thresholds(save):
    config = save(
        "agent.yaml", "advice:\n  fewer_cpus: {enabled: no}\n  less_memory: {margin_percent: 100%}"
    )
    log = save("log", text_of(lines_of(serial())))
    out = node_agent("report", "7", "--from", log, "--config", config).stdout
    assert "Advice  Ask for --mem=2G: it used at most 1G of the 16G that it had.\nManual" in out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fewer_cpu: {enabled: no}", "advice.fewer_cpu: unknown key; did you mean fewer_cpus?"),
        ("less_memory: {margin_percent: -5}", "margin_percent: expected a percentage from 0 to"),
    ],
)
def test_a_mistake_in_the_config_is_named(save, text, message):
    with pytest.raises(UsageError) as refusal:
        Origin(str(save("agent.yaml", f"advice:\n  {text}"))).load()
    assert message in str(refusal.value)


def test_the_manual_names_every_rule_and_threshold():
    manual = (PROJECT / "docs/findings.md").read_text()
    names = {name for rule in RULES for name in (rule.id, *rule.thresholds.__struct_fields__)}
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_a_node_whose_gpus_were_not_read_is_not_called_idle():
    first = job(nodes=2, request={"tasks": 2}, steps=[step()])
    assert "idle_nodes" in findings(first, untold(host="n2", cpu_seconds=0.1))
    assert "idle_nodes" not in findings(first, untold(host="n2", cpu_seconds=0.1, gpus=1))


def test_a_lagging_nodes_wait_leaves_out_its_suspension():
    lagging = job(busy=[1] * 4, io_wait_percent=30.0, suspended_seconds=HOUR / 2)
    part = last_part(lagging, job(host="n2"), job(host="n3"))
    assert "it waited on I/O 60% of the time" in part.imbalance
