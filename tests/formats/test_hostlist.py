import json
import tracemalloc
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.formats.hostlist import contains, count, expand, fold, natural, node_order
from tests.support.running import node_agent

VECTORS = json.loads((Path(__file__).parents[1] / "data/hostlist.json").read_text())


def hosts_or_none(expression):
    try:
        return expand(expression)
    except ValueError:
        return None


@pytest.mark.parametrize("case", VECTORS["expand"], ids=lambda case: case["expr"])
def test_expansion_is_slurms(case):
    assert hosts_or_none(case["expr"]) in (case["hosts"], *([None] if case.get("quirk") else []))


def test_a_huge_product_is_refused_before_it_is_expanded():
    with pytest.raises(ValueError, match="limit of 1,000,000 hosts"):
        expand("a[1-60000]b[1-60000]c[1-60000]")


@given(st.text("ab01[]-, ", max_size=12))
def test_no_host_has_a_bracket_or_a_separator(expression):
    with suppress(ValueError):
        assert not set("".join(expand(expression))) & set("[], ")


@given(
    st.sampled_from([case for case in VECTORS["expand"] if hosts_or_none(case["expr"])]), st.data()
)
def test_contains_agrees_with_expand(case, data):
    others = [host for each in VECTORS["expand"] for host in each["hosts"] or ()]
    host = data.draw(st.sampled_from(case["hosts"]) | st.sampled_from(others))
    assert contains(case["expr"], host) == (host in case["hosts"])


@pytest.mark.parametrize("case", VECTORS["fold"], ids=lambda case: case["folded"])
def test_folding_is_slurms(cli, case):
    hosts = case["hosts"] or [""]
    assert cli("hostlist", "fold", *hosts) == (0, case["folded"] + "\n", "")
    assert cli("hostlist", "fold", "--sort", *hosts).out == case["sorted_unique"] + "\n"


@given(st.lists(st.from_regex(r"[ab]?[0-2]{0,3}-?[0-9]{0,3}", fullmatch=True).filter(bool)))
def test_what_is_folded_expands_to_the_same_hosts(hosts):
    assert expand(fold(hosts)) == hosts


def test_the_command_expands_or_says_why_not(cli):
    assert cli("hostlist", "expand", "n[08-10]", "a") == (0, "n08\nn09\nn10\na\n", "")
    refusal = "node-agent: 'n[3-1]': the range 3-1 runs backwards\n"
    assert cli("hostlist", "expand", "n[3-1]") == (2, "", refusal)
    assert node_agent("hostlist", "fold", "-", input="\ufeffn1\r\nn2\r\n").stdout == "n[1-2]\n"


@pytest.mark.parametrize(
    ("start", "repeated", "end", "message"),
    [
        ("", "a", "", "more than 255 characters"),
        ("", "[1]", "", "more than 255 characters"),
        ("", "n[1-9999],", "", "limit of 1,000,000 hosts"),
        ("n[", "1,", "1]", "limit of 1,000,000 hosts"),
    ],
)
def test_a_refusal_takes_little_more_memory_than_the_text(start, repeated, end, message):
    expression = start + repeated * 10**6 + end
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            expand(expression)
        assert tracemalloc.get_traced_memory()[1] < 2 * len(expression)
    finally:
        tracemalloc.stop()


@given(st.sampled_from([case for case in VECTORS["expand"] if hosts_or_none(case["expr"])]))
def test_count_agrees_with_expand(case):
    assert count(case["expr"]) == len(case["hosts"])


def test_the_order_of_nodes_is_the_controllers():
    """As `scontrol show nodes` of Slurm 22.05 listed them."""
    table = ["N2", "n010", "n09", "n1", "n1-ib", "n9", "n10", "r1n2", "r1n10", "r2n1", "r10n1"]
    assert all(node_order(a) < node_order(b) for a, b in pairwise(table))


@given(st.integers(0, 10**30), st.integers(0, 10**30), st.integers(0, 40))
def test_the_natural_order_is_that_of_the_numbers(low, high, width):
    assert (natural(f"r{low:0{width}}n") < natural(f"r{high}n")) == (low < high)
