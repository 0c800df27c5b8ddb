import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.hostlist import contains, expand

VECTORS = json.loads((Path(__file__).parent / "data/hostlist.json").read_text())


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
