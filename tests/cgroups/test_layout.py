import re

from hypothesis import given
from hypothesis import strategies as st

from agent.cgroups.layout import Layout, Match, any_number_of, descend, leaf_among, one


def match_of(path, *parts):
    matches, names = (Match(Layout(shown="", parts=parts)),), path.split("/")
    for depth in range(1, len(names) + 1):
        matches = descend(matches, "/".join(names[:depth]))
    return leaf_among(matches)


def test_a_repeated_part_gives_back_the_name_that_the_next_part_needs():
    parts = any_number_of(r".+\.slice"), one(r"pods\.slice"), one(r"pod(?P<job>\d+)\.slice")
    job = match_of("a.slice/pods.slice/pods.slice/pod7.slice", *parts).group("job")
    assert job.value == "7"
    assert match_of("a.slice/pods.slice/a.slice/pod7.slice", *parts) is None


patterns = st.sampled_from(["a", "b", "[ab]"])


@given(
    st.lists(st.tuples(patterns, st.booleans()), max_size=4),
    patterns,
    st.lists(st.sampled_from("ab"), min_size=1, max_size=6),
)
def test_a_layout_matches_what_one_regular_expression_would(first, last, names):
    parts = [any_number_of(text) if repeats else one(text) for text, repeats in first]
    whole = "".join(f"({text}/){'*' * repeats}" for text, repeats in first) + last
    path = "/".join(names)
    assert bool(match_of(path, *parts, one(last))) == bool(re.fullmatch(whole, path))
