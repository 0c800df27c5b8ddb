import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.formats.units import parse_size
from tests.support.advice import SMALL, findings, job, options, step, untold
from tests.support.nodes import GIB, MIB
from tests.support.records import HOUR, START

PER_CPU = {"mem_per_cpu_bytes": 2 * GIB}
FULL = {"mem_peak_bytes": 16 * GIB, "mem_cache_bytes": 15 * GIB}


def less(*others, **changes):
    return options(job(**SMALL | changes), *others).get("less_memory")


def test_the_finding_has_its_figures_and_its_sentence():
    finding = findings(job(**SMALL))["less_memory"]
    assert finding.text == "Ask for --mem=1300M: it used at most 1G of the 16G that it had."
    assert finding.evidence["measured_bytes"] == GIB


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (PER_CPU, "--mem-per-cpu=170M"),
        ({"request": {"mem_per_gpu_bytes": 8 * GIB}}, "--mem-per-gpu=650M"),
        ({"request": None, "cpus_per_task": None}, ""),  # a wrong guess is refused by sbatch
        ({"request": {"mem_is_default": True}, **PER_CPU}, None),
        (
            {"mem_allocated_bytes": 400 * MIB, "mem_peak_bytes": MIB, "mem_needed_peak_bytes": MIB},
            None,
        ),
        ({"mem_peak_bytes": 10 * GIB}, None),
        ({"mem_swap_peak_bytes": GIB, "mem_huge_peak_bytes": 3 * GIB}, "--mem=6G"),
        ({"mem_uncharged_bytes": 4 * GIB}, "--mem=6G"),
        ({"mem_needed_peak_bytes": 100 * MIB, "mem_peak_bytes": 5 * GIB}, "--mem=6G"),
        ({"steps": [step(largest_program="java", process_peak_bytes=GIB)]}, "--mem=5000M"),
        (FULL, None),
        ({"mem_peak_sampled": True}, None),
        (FULL | {"mem_needed_bound_bytes": 3 * GIB}, "--mem=6G"),
        (FULL | {"mem_needed_bound_bytes": GIB, "mem_wait_percent": None}, None),
    ],
    ids=str,
)
def test_how_much_less_is_advised_and_in_what_form(changes, expected):
    assert less(**changes) == expected


def test_a_job_keeps_what_its_steps_ask_for_together():
    def steps(second_starts):
        own = {"mem_allocated_bytes": 3 * GIB, "srun_options": ["--mem"], "seconds": HOUR / 2}
        return [step(), step(0, **own), step(1, start=START + second_starts, **own)]

    assert less(steps=steps(HOUR / 2 + 1)) == "--mem=3G"
    assert less(steps=steps(60)) == "--mem=6G"


@pytest.mark.parametrize("own", [["--mem"], ["--mem-per-cpu"], None])
def test_an_srun_that_may_ask_for_all_of_it_leaves_nothing_to_save(own):
    assert less(steps=[step(), step(0)]) == "--mem=1300M"
    assert less(steps=[step(), step(0, srun_options=own)]) is None


def test_memory_by_the_cpu_has_to_do_for_a_step_with_few_cpus():
    small = step(0, cpus=2, mem_allocated_bytes=4 * GIB, **SMALL)
    assert less(steps=[step(), small], **PER_CPU) == "--mem-per-cpu=630M"


def test_tasks_that_lived_on_each_others_memory_are_kept_on_one_node():
    def with_largest(size):
        steps = [step(), step(0, process_peak_bytes=size)]
        return less(steps=steps, request={"tasks": 8}, cpus_per_task=1, **PER_CPU)

    assert with_largest(100 * MIB) == "--mem-per-cpu=170M"
    assert with_largest(900 * MIB) == "--mem-per-cpu=170M --nodes=1"


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({"tasks": 8, "tasks_per_node": 4}, "--mem=4G"),
        ({"tasks": 2, "min_nodes": 2}, "--mem=4G"),
        ({"tasks": 8, "min_nodes": 2}, "--mem=5400M"),
    ],
)
def test_the_hungriest_node_decides_unless_its_tasks_may_move(request_, expected):
    other = untold(host="n2", mem_peak_bytes=int(4 * GIB / 1.2), mem_needed_peak_bytes=GIB)
    assert less(other, nodes=2, request=request_) == expected


KILLED = {"state": "OUT_OF_MEMORY", "oom_kills": 1, "mem_peak_bytes": 16 * GIB}
IN_STEP = {"oom_kills": 1, "mem_allocated_bytes": 4 * GIB}


@pytest.mark.parametrize(
    ("changes", "expected", "words"),
    [
        ({"oom_kills": 2}, "--mem=32G", "it ran out of its 16G (2 OOM kills)"),
        ({"oom_kills": None, "complete": False}, "--mem=32G", "its 16G. How much"),
        (PER_CPU, "--mem-per-cpu=4G", "such as --mem-per-cpu=4G"),
        ({"mem_peak_bytes": 12 * GIB}, "", "12G of its 16G (1 OOM kill): a step's own limit, or"),
        ({"mem_scaling": 50}, "", "32G, which may take a larger node"),
        (PER_CPU | {"mem_allocated_bytes": 0}, "", "no known limit"),
        ({"request": {"mem_per_gpu_bytes": GIB, "mem_is_default": True}}, "", "such as 32G"),
        ({"mem_allocated_bytes": None}, "", "no known limit"),
        (
            {"steps": [step(0, **IN_STEP)]},
            "",
            "step 0 more memory, such as 8G, and the job 4G more",
        ),
        ({"steps": [step(0, oom_kills=1, srun_options=["--mem"])]}, "", "its own 16G"),
        (
            PER_CPU | {"steps": [step(0, **IN_STEP)], "mem_peak_bytes": 4 * GIB},
            "--mem-per-cpu=4G",
            "ran out",
        ),
    ],
    ids=str,
)
def test_after_an_oom_kill_the_limit_that_it_met_is_doubled(changes, expected, words):
    (finding,) = findings(job(**KILLED | changes)).values()
    assert (finding.rule, " ".join(finding.options)) == ("out_of_memory", expected)
    assert words in finding.text


@given(
    needed=st.integers(1, 64 * GIB),
    spike=st.integers(0, 8 * GIB),
    cache=st.integers(0, 64 * GIB),
    uncharged=st.integers(0, GIB),
    is_sampled=st.booleans(),
    is_per_cpu=st.booleans(),
)
def test_what_is_advised_would_have_been_enough(
    needed, spike, cache, uncharged, is_sampled, is_per_cpu
):
    option = less(
        mem_allocated_bytes=136 * GIB,
        mem_per_cpu_bytes=17 * GIB if is_per_cpu else None,
        mem_needed_peak_bytes=needed,
        mem_needed_bound_bytes=needed + spike,
        mem_peak_bytes=needed + spike + cache,
        mem_peak_sampled=is_sampled,
        mem_uncharged_bytes=uncharged,
    )
    if option:
        asked = parse_size(option.partition("=")[2]) * MIB * (8 if is_per_cpu else 1)
        assert 1.19 * (needed + spike) + uncharged <= asked < 136 * GIB
