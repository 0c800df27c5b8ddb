from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple

from agent.cgroups.files import COUNTERS, LIMITS, MemoryKinds

FILES = [file for figure in (LIMITS | COUNTERS).values() for file in figure.files]
NUMBERS = ["max", "-1", "9" * 30, "7", "nan"]
KEYS = ["oom_kill", "usage_usec", "some avg10=", "file", "8:0 rbytes=", " wbytes="]
WORDS = [*NUMBERS, *KEYS, "\n", " ", "\0"]


@given(st.sampled_from(FILES), st.lists(st.sampled_from(WORDS)).map("".join))
def test_any_cgroup_file_gives_a_figure_that_is_not_negative_or_a_reason(file, text):
    with suppress(ValueError):
        value = file.parse(text)
        value = astuple(value) if isinstance(value, MemoryKinds) else value
        if isinstance(value, dict):
            value = tuple(figure for disk in value.values() for figure in astuple(disk))
        figures = value if isinstance(value, tuple | frozenset) else [value]
        assert all(figure is None or 0 <= figure < 10**21 for figure in figures)
