import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.node.meminfo import parse_meminfo


@given(st.lists(st.text()), st.integers(1, 2**40))
def test_no_other_line_can_fail_meminfo(noise, total):
    assert parse_meminfo("\n".join([*noise, f"MemTotal:{total} kB\r", *noise])).total_kb == total


def test_a_malformed_available_line_costs_only_itself():
    assert parse_meminfo("MemTotal: 8 kB\nMemAvailable: lots") == (8, None)


@pytest.mark.parametrize(
    "text", ["", "MemFree: 1 kB", "MemTotal: 0 kB", "MemTotal: -5 kB", "MemTotal: 8 MB"]
)
def test_meminfo_without_a_total_is_refused(text):
    with pytest.raises(ValueError, match="MemTotal"):
        parse_meminfo(text)
