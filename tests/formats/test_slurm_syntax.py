import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.errors import SourceError
from agent.formats import slurm_syntax
from agent.formats.slurm_syntax import Line, escaped, lines_of, logical_lines, pairs_of


def settings(text, others=None, **options):
    files = {"/etc/main": text} | (others or {})
    lines = lines_of("/etc/main", files.__getitem__, **options)
    return {key: value for line in lines for key, value in line.pairs.items()}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("A = x # note", "x"),
        ("a=x\na+=y", "y"),
        (r"a=x\#y#z", "x#y"),
        (r"a=x\\#y", "x\\"),
        (r"a=x\y", "xy"),
        ("a=x\\ # note\r\ny", "xy"),
        ("a=x\\\\\nb=y", "x\\"),
        ("# note \\\na=x", "x"),
        ("a=x\\", "x"),
        ('a="x y"', "x y"),
        ('a=""', ""),
        ('a="x"y', '"x"y'),
        ('a="x#y"', '"x'),
        ("a= b=c", "b=c"),
    ],
)
def test_a_value_is_what_slurms_parser_makes_of_it(text, value):
    assert settings(text)["a"] == value


@pytest.mark.parametrize(
    ("text", "value"),
    [("0", 0), ("10", 10), ("010", 8), ("0x1F", 31), ("2K", 2048), ("Unlimited", 2**32 - 1)],
)
def test_a_number_is_read_as_slurm_reads_it(text, value):
    assert Line("f", 1, {"weight": text}).integer("weight", 1) == value


@pytest.mark.parametrize("text", ["", "-1", "09", "1.5", "4294967296", "4194304k", "9" * 5000])
def test_anything_else_is_not_a_number(text):
    with pytest.raises(SourceError, match="f: line 1: weight: expected a number"):
        Line("f", 1, {"weight": text}).integer("weight", 1)


def test_an_include_is_relative_to_the_first_file_and_has_the_clusters_name_in_lower_case():
    others = {"/opt/lab/lab.conf": "a=1\ninclude more\nc=3", "/etc/more": "a=2\nc=2"}
    found = settings("ClusterName=Lab\nINCLUDE /opt/%c/%c.conf # note", others)
    assert found == {"clustername": "Lab", "a": "2", "c": "3"}


def test_a_wildcard_can_be_skipped():
    assert settings("Include conf.d/*\na=1", skip_wildcards=True) == {"a": "1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a=\\\n1\nInclude *.conf", "line 3: cannot include '*.conf': Slurm does not expand"),
        ("Include %c.conf\nClusterName=a", "line 1: cannot include '%c.conf': %c needs an earlier"),
        (f"ClusterName={'a' * 99}\nInclude {'%c' * 99}", "the path is too long"),
        ("Include main", "does a file include itself?"),
        ("Include empty\n" * 1025, "line 1025: too many Includes"),
        ("a=1".encode("utf-16-le").decode(), "has a NUL byte"),
        (" ".join(f"k{n}=1" for n in range(257)), "over the limit of 256 keys"),
    ],
    ids=range(7),
)
def test_a_refusal_has_the_place_and_the_cause(text, message):
    with pytest.raises(SourceError, match=f"^/etc/main: .*{re.escape(message)}"):
        settings(text, {"/etc/empty": ""})


@pytest.mark.parametrize(("limit", "value"), [("MAX_TOTAL_BYTES", 100), ("MAX_LINES", 15)])
def test_a_file_counts_against_the_limits_each_time_that_it_is_included(monkeypatch, limit, value):
    monkeypatch.setattr(slurm_syntax, limit, value)
    others = {"/etc/more": "a=1\n" * 10}
    assert settings("Include more\n", others) == {"a": "1"}
    with pytest.raises(SourceError, match="the limit of"):
        settings("Include more\n" * 2, others)


@given(st.text('aB= "\\#\n\r', max_size=30))
def test_any_line_is_pairs_or_a_reason_and_can_be_written_back(text):
    for _, line in logical_lines(text):
        assert list(logical_lines(escaped(line))) == [(1, line)]
        try:
            outcome = next(iter(pairs_of(line)))
        except ValueError as error:
            outcome = str(error)
        assert re.fullmatch(r"[ab]+|expected Key=Value, found .*", outcome)
