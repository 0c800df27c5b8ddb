from agent.errors import MissingError
from agent.runtime.sources import Sources


def missing():
    raise MissingError("gone")


def test_an_optional_source_fails_only_if_it_has_existed():
    lines = []
    sources = Sources(lines.append)
    readers = (missing, lambda: 1, missing, missing, lambda: 2)
    assert [sources.read("a", each, optional=True) for each in readers] == [None, 1, None, None, 2]
    assert [line.event for line in lines] == ["source_failed", "source_recovered"]


def test_an_exception_that_repeats_has_its_traceback_written_once():
    lines = []
    sources = Sources(lines.append)
    assert [sources.read("a", lambda: 1 / 0) for _ in range(3)] == [None] * 3
    assert [line.event for line in lines] == ["internal_error", "source_failed"]
    assert "ZeroDivisionError" in sources.failures["a"]
