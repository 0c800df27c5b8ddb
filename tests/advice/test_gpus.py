"""What a report says of a job's GPUs."""

import pytest
from msgspec.structs import replace

from agent.advice.report import as_record
from tests.support.advice import SMALL, findings, gpu, last_part, options, run_on
from tests.support.nodes import GIB
from tests.support.records import HOUR, lines_of, run, text_of
from tests.support.running import node_agent


def advice_on(*runs):
    return [each.text for each in findings(*runs).values() if "gpu" in each.rule]


def test_a_gpu_that_was_never_used_is_named():
    ran = run_on(gpu(0, 80), gpu(2, None))
    assert advice_on(ran) == ["Ask for 1 GPU: GPU 0000:65:00.0 was never used."]
    assert as_record(last_part(ran))["advised_gpus"] == 1


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({"gpu_option": "--gpus=a100:"}, "--gpus=a100:1"),
        ({"gpu_option": "--gpus="}, "--gpus=1"),
        ({"gpu_option": "--gpus=", "mem_per_gpu_bytes": 8 * GIB}, ""),
        ({"gpu_option": "--gpus=", "cpus_per_gpu": 4}, ""),
    ],
)
def test_the_option_is_the_one_that_was_used_unless_more_goes_with_it(request_, expected):
    assert options(run_on(gpu(0, 80), gpu(2, None), request=request_))["fewer_gpus"] == expected


def test_memory_that_goes_by_the_gpu_is_not_cut_along_with_the_gpus():
    small = {"request": {"mem_per_gpu_bytes": 8 * GIB}, **SMALL}
    assert "less_memory" in findings(run_on(gpu(0, 80), gpu(2, 80), **small))
    (only,) = findings(run_on(gpu(0, 80), gpu(2, None), **small)).values()
    assert (only.rule, only.text.endswith("keep their totals.")) == ("fewer_gpus", True)


def test_gpus_that_cannot_be_named_are_counted():
    assert advice_on(run_on(gpu(None, None), gpu(None, None))) == [
        "Ask for no GPU: 2 GPUs were never used."
    ]


def test_every_node_gets_as_many_as_the_one_that_used_most():
    first = run_on(gpu(0, 80), gpu(1, None), gpu(2, None))
    second = run_on(gpu(0, 80), gpu(1, 80), gpu(2, None), host="n2")
    assert advice_on(first, second) == [
        "Ask for 2 GPUs on each node: GPU 0000:65:00.0 on n2 was never used."
    ]
    assert advice_on(first, run_on(*(gpu(index, 80) for index in range(3)), host="n2")) == []
    assert advice_on(first, run(busy=[8] * 10, gpus=3, host="n2")) == []


def test_a_gpu_is_not_starved_by_the_time_that_its_job_was_suspended():
    assert advice_on(run_on(gpu(0, 19), suspended_seconds=0.8 * HOUR, busy=[1] * 10)) == []


@pytest.mark.parametrize(
    ("unused", "doubt"),
    [
        (gpu(1, None, seen=HOUR - 100), {}),
        (gpu(1, None, opened=None), {}),
        (gpu(1, None), {"exit_code": 1}),
        (gpu(1, None), {"event": "job_sample"}),
    ],
)
def test_no_fewer_are_advised_on_too_little_evidence(unused, doubt):
    assert advice_on(run_on(gpu(0, 80), unused, **doubt)) == []


@pytest.mark.parametrize(
    ("gpus", "cpus_busy", "words"),
    [
        ([gpu(0, 80), gpu(1, 0)], 8, "GPU 0000:31:00.0 was held but idle for 1h00m: check that"),
        ([gpu(0, 12)], 1, "its busiest, was only 12% busy: it may be waiting for its input"),
        ([gpu(0, 12)], 8, "the job's CPUs were all busy, so more CPUs may feed it better"),
        ([gpu(0, 95, sm=8)], 8, "was 95% busy, but with only 8% of its SMs active"),
        ([gpu(0, 80, xids=(31,))], 8, "reported Xid 31 (the application's: an illegal memory"),
        ([gpu(0, 80, xids=(31, 79))], 8, "off the bus). That is the GPU's fault"),
    ],
)
def test_poor_use_and_errors_are_explained(gpus, cpus_busy, words):
    (text,) = advice_on(run_on(*gpus, busy=[cpus_busy] * 10))
    assert words in text


def test_the_report_has_a_summary_and_a_chart(save):
    ran = run_on(gpu(0, 50), gpu(2, None), state="COMPLETED")
    later_half = (
        replace(
            point,
            gpu_seconds=max(0, number - 4) * HOUR / 10,
            gpu_seen_seconds=max(0, number - 1) * HOUR / 10,
        )
        for number, point in enumerate(ran.timeline)
    )
    log = save("log", text_of(lines_of(replace(ran, timeline=tuple(later_half)))))
    env = {"PYTHONUTF8": "1", "COLUMNS": "80"}
    out = node_agent("report", "7", "--from", log, env=env).stdout
    assert (
        "GPUs    2 given, 25% busy on average, sampled peak 30G on one, 500 Wh; GPU\n"
        "        0000:65:00.0 was never opened\n"
    ) in out
    assert f"0 ┤{' ' * 13}{'▁' * 19}▆{'█' * 20}" in out  # not read at first, and then idle
    assert "Advice  Ask for 1 GPU: GPU 0000:65:00.0 was never used.\n" in out
