import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.node.cpus import CpuTimes, busy_percent, format_cpu_list, parse_cpu_list, parse_cpu_mask

cpu_sets = st.frozensets(st.integers(0, 300))


@pytest.mark.parametrize(
    ("text", "cpus"),
    [("0-3,8\n", {0, 1, 2, 3, 8}), ("3-3", {3}), ("\n", set()), ("0,0-1\r\n\n", {0, 1})],
)
def test_a_cpu_list_is_read_as_the_kernel_writes_it(text, cpus):
    assert parse_cpu_list(text) == cpus


@pytest.mark.parametrize(
    "text", ["3-1", "0-", "-1", "0,,1", "0-3x", "0 1", "0-999999999", "0-60000," * 9 + "1"]
)
def test_a_malformed_or_huge_cpu_list_is_refused(text):
    with pytest.raises(ValueError, match=r"expected a CPU list|beyond the limit"):
        parse_cpu_list(text)


@given(cpu_sets)
def test_a_cpu_list_reads_back(cpus):
    assert parse_cpu_list(format_cpu_list(cpus)) == cpus


@given(cpu_sets)
def test_a_cpu_mask_reads_back(cpus):
    bits = sum(1 << cpu for cpu in cpus)
    words = [f"{bits >> shift & 0xFFFFFFFF:08x}" for shift in range(288, -1, -32)]
    assert parse_cpu_mask(",".join(words)) == cpus


def test_busy_percent_needs_two_readings_that_moved_forward():
    assert busy_percent(CpuTimes(100, 1000), CpuTimes(150, 1200)) == 25
    assert busy_percent(None, CpuTimes(1, 2)) is None
    assert busy_percent(CpuTimes(1, 2), CpuTimes(1, 2)) is None
    assert busy_percent(CpuTimes(50, 60), CpuTimes(1, 70)) is None
